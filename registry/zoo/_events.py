"""What work in progress has to say, routed to whoever started it."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple


class Event(NamedTuple):
    kind: Literal["progress", "note", "warning"]
    text: str
    done: int | None = None
    total: int | None = None


Listener = Callable[[Event], None]


def _tell_python(event: Event) -> None:
    if event.kind == "warning":
        warnings.warn(event.text, stacklevel=2)
    elif event.done is None:
        logging.getLogger("zoo").info(event.text)


_listener: ContextVar[Listener] = ContextVar("listener", default=_tell_python)


def emit(event: Event) -> None:
    _listener.get()(event)


def progress(step: str, done: int | None = None, total: int | None = None) -> None:
    """Show the step under way, with the bytes done and in total where they are known."""
    emit(Event("progress", step, done, total))


def note(text: str) -> None:
    """Tell the user of a choice or a limit. During an import, the model's record keeps it."""
    emit(Event("note", text))


def warn(text: str) -> None:
    emit(Event("warning", text))


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def collected_notes() -> Iterator[list[str]]:
    """Gather the notes made inside the block. Other events go on to the outer listener."""
    notes: list[str] = []
    outer = _listener.get()

    def collect(event: Event) -> None:
        if event.kind != "note":
            outer(event)
        elif event.text not in notes:
            notes.append(event.text)

    with listening(collect):
        yield notes
