"""Which input shapes come back often enough to be worth preparing for."""

from collections import OrderedDict, deque
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")

CAPACITY = 16
_REMEMBERED = 512
_CALLS_TO_ENTER = 2
_CALLS_TO_EVICT = 8


class Repeats(Generic[T]):
    """A bounded cache that a cycle of many shapes, such as a decoder's, cannot thrash.

    Once it is full, a shape takes the place of the longest idle one only after it has come
    several times while that one has not come at all.
    """

    def __init__(self) -> None:
        self._clock = 0
        self._entries: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
        self._calls: OrderedDict[Hashable, deque[int]] = OrderedDict()

    def get(self, key: Hashable) -> T | None:
        """Counts as one call with these shapes."""
        self._clock += 1
        if (known := self._entries.pop(key, None)) is not None:
            self._entries[key] = (known[0], self._clock)
            return known[0]
        calls = self._calls[key] = self._calls.pop(key, deque(maxlen=_CALLS_TO_EVICT))
        calls.append(self._clock)
        if len(self._calls) > _REMEMBERED:
            self._calls.popitem(last=False)
        return None

    def deserves_entry(self, key: Hashable) -> bool:
        calls = self._calls[key]
        if len(self._entries) < CAPACITY:
            return len(calls) >= _CALLS_TO_ENTER
        _, last_used = next(iter(self._entries.values()))
        return len(calls) == _CALLS_TO_EVICT and calls[0] > last_used

    def put(self, key: Hashable, entry: T) -> None:
        del self._calls[key]
        self._entries[key] = (entry, self._clock)
        if len(self._entries) > CAPACITY:
            self._entries.popitem(last=False)

    def clear(self) -> None:
        self._entries.clear()
        self._calls.clear()
