"""What work in progress has to say, routed to whoever started it."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Literal, NamedTuple

from zoo._base.addresses import scrubbed


class Event(NamedTuple):
    kind: Literal["progress", "note", "warning", "suspect", "text", "finished"]
    text: str
    done: int | None = None
    total: int | None = None
    job: int | None = None
    """Which of several that run side by side it is about."""
    unit: Literal["bytes", "items"] = "bytes"
    """Of `done` and `total`."""


Listener = Callable[[Event], None]


def _tell_python(event: Event) -> None:
    if event.kind == "warning":
        warnings.warn(event.text, stacklevel=_frames_to_the_caller())
    elif event.done is None:
        import logging

        logging.getLogger("zoo").info(event.text)


def _frames_to_the_caller() -> int:
    """Python shows a warning once for each line that it blames, so blame the user's."""
    frame: FrameType | None = sys._getframe(1)
    level = outermost = 1
    while frame is not None:  # A plugin's frames may lie between the host's.
        if frame.f_globals.get("__name__", "").startswith("zoo._"):
            outermost = level
        frame, level = frame.f_back, level + 1
    return outermost + 1


_listener: ContextVar[Listener] = ContextVar("listener")
_last_resort: Listener = _tell_python


def listen_to_every_thread(listener: Listener) -> None:
    """For a worker: the threads that a library starts inherit no `listening` block."""
    global _last_resort
    _last_resort = listener


def current_listener() -> Listener:
    return _listener.get(_last_resort)


def emit(event: Event) -> None:
    is_an_answer = event.kind == "text"
    current_listener()(event if is_an_answer else event._replace(text=scrubbed(event.text)))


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


def send_text(piece: str) -> None:
    """For a worker: hand a piece of generated text to the caller's `receiving_text` block."""
    emit(Event("text", piece))


@contextmanager
def receiving_text(on_text: Callable[[str], object] | None) -> Iterator[None]:
    outer = current_listener()

    def receive(event: Event) -> None:
        if event.kind != "text":
            outer(event)
        elif on_text is not None:
            on_text(event.text)

    with listening(receive):
        yield


@contextmanager
def collected_notes() -> Iterator[list[str]]:
    """Gather the notes made inside the block. Other events go on to the outer listener."""
    notes: list[str] = []
    outer = current_listener()

    def collect(event: Event) -> None:
        if event.kind != "note":
            outer(event)
        elif event.text not in notes:
            notes.append(event.text)

    with listening(collect):
        yield notes
