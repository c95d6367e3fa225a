"""Input that a task had to cut, since its model has no room for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from zoo._base.events import warn

Cut = dict[str, Any]
"""The `length` of an input and how much of it was `kept`, in some `unit`."""

_cuts: ContextVar[list[Cut]] = ContextVar("cuts")


def report_cut(message: str, *, length: float, kept: float, unit: str) -> None:
    """Warn the user, and list the cut in the result of `zoo run`."""
    _cuts.get([]).append({"length": length, "kept": kept, "unit": unit})
    warn(message)


@contextmanager
def collected_cuts() -> Iterator[list[Cut]]:
    token = _cuts.set(cuts := list[Cut]())
    try:
        yield cuts
    finally:
        _cuts.reset(token)
