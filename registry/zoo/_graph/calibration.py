"""How a running pass asks the host for real inputs of its graph."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Feeds = Sequence[Mapping[str, Any]]

_source: ContextVar[Callable[[], Feeds]] = ContextVar("calibration", default=tuple)


def calibration_inputs() -> Feeds:
    """Real inputs of the graph that a pass is rewriting, by name, for one run each.

    They come from the user's data, or else from the task's samples, and the result is judged on
    other items. There are none where the model has no real input, or outside an import or tuning.
    """
    return _source.get()()


@contextmanager
def offering(source: Callable[[], Feeds]) -> Iterator[None]:
    """`source` is called only if a pass asks."""
    token = _source.set(source)
    try:
        yield
    finally:
        _source.reset(token)
