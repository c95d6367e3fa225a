"""Input that a model has no room for: cutting it is reported, and windows avoid the cut."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from zoo._base.events import warn

Cut = dict[str, Any]
"""The `length` of an input and how much of it was `kept`, in some `unit`."""

_OVERLAP = 128

_cuts: ContextVar[list[Cut]] = ContextVar("cuts")


def report_cut(message: str, *, length: float, kept: float, unit: str) -> None:
    _cuts.get([]).append({"length": length, "kept": kept, "unit": unit})
    warn(message)


@contextmanager
def collected_cuts() -> Iterator[list[Cut]]:
    token = _cuts.set(cuts := list[Cut]())
    try:
        yield cuts
    finally:
        _cuts.reset(token)


def windows(length: int, width: int | None) -> list[range]:
    """Overlapping stretches of at most `width` tokens, which between them hold all."""
    if width is None or length <= width:
        return [range(length)]
    overlap = min(_OVERLAP, width // 2)
    starts = range(0, length - overlap, width - overlap)
    return [range(start, min(start + width, length)) for start in starts]
