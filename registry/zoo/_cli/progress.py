"""Showing work in progress on stderr: a live line in a terminal, and plain lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from zoo._cli.terminal import plain, size, tell
from zoo._events import Event, listening

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_BETWEEN_LOG_LINES = 5


@contextmanager
def showing_progress() -> Iterator[None]:
    display = _LiveLine() if sys.stderr.isatty() else _Log()

    def listen(event: Event) -> None:
        if event.kind == "text":  # The answer is about to be written where the live line is.
            display.clear()
        elif event.kind == "progress":
            display.show(event)
        else:
            display.clear()
            tell(event.kind, event.text)

    try:
        with listening(listen):
            yield
    finally:
        display.clear()


def _amount(event: Event) -> str:
    if event.done is None:
        return ""
    return f"{size(event.done)} of {size(event.total)}" if event.total else size(event.done)


class _Log:
    def __init__(self) -> None:
        self._step, self._since = "", 0.0

    def show(self, event: Event) -> None:
        now = time.monotonic()
        if event.text != self._step:
            click.echo(
                plain(event.text) + (f" ({size(event.total)})" if event.total else ""), err=True
            )
        elif event.done is not None and now - self._since > _SECONDS_BETWEEN_LOG_LINES:
            click.echo(f"  {_amount(event)}", err=True)
        else:
            return
        self._step, self._since = event.text, now

    def clear(self) -> None:
        pass


class _LiveLine:
    def __init__(self) -> None:
        self._progress: Progress | None = None
        self._step = ""

    def show(self, event: Event) -> None:
        progress = self._progress = self._progress or _started_progress()
        if event.text != self._step or not progress.tasks:
            for task in progress.task_ids:
                progress.remove_task(task)
            progress.add_task(plain(event.text), total=event.total, amount=_amount(event))
            self._step = event.text
        progress.update(
            progress.task_ids[0],
            total=event.total,
            completed=event.done or 0,
            amount=_amount(event),
        )

    def clear(self) -> None:
        if self._progress is not None:
            self._progress.stop()
            self._progress = None


def _started_progress() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    progress = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=16),
        TextColumn("{task.fields[amount]}", markup=False),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    progress.start()
    return progress
