"""Text on stdout as a model writes it."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from zoo._cli.progress import showing_progress
from zoo._cli.terminal import plain
from zoo._events import Event, current_listener, listening


@contextmanager
def streaming() -> Iterator[Callable[[str], None]]:
    """Shows progress until the first piece is written, and keeps messages out of the text."""
    written, held = "", list[Event]()
    with showing_progress():
        outer = current_listener()

        def write(piece: str) -> None:
            nonlocal written
            outer(Event("text", piece))
            click.echo(_harmless(piece), nl=False)
            written = piece

        try:
            with listening(lambda event: held.append(event) if written else outer(event)):
                yield write
        finally:
            if written and not written.endswith("\n"):
                click.echo()
            for event in dict.fromkeys(held):
                outer(event)


def _harmless(piece: str) -> str:
    """Lines and tabs stay, and other controls are spelled out."""
    return re.sub(r"[^\n\t]+", lambda line: plain(line[0]), piece)
