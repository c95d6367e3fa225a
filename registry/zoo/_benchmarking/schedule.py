"""How long each contender runs, and in what order."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

_FEWEST_ROUNDS = 3
_WINDOW_CALLS = 3
_STILL_IMPROVING = 0.95
# Beside a call this long, the cost of caches that another contender emptied is nothing.
_LONG_CALL = 0.25


@dataclass(frozen=True)
class Schedule:
    """Times are seconds, for each contender."""

    rounds: int = 20
    turn: float = 0.1
    """How long it runs in one round: one call, if that takes longer."""
    warm_up: float = 3.0
    """When the warm-up ends, steady or not."""
    budget: float = 10.0
    """When a slow one drops out of the later rounds."""

    def has_another_turn(self, turns: int, spent: float) -> bool:
        return turns < self.rounds and (turns < _FEWEST_ROUNDS or spent < self.budget)


def running_order(count: int, round_number: int) -> list[int]:
    """Rotated and mirrored, so that none always runs first, or always after the same other."""
    order = [(round_number // 2 + place) % count for place in range(count)]
    return order[::-1] if round_number % 2 else order


def warm_up(call: Callable[[], object], first: float, schedule: Schedule) -> float:
    """Call until two windows in a row bring no gain. Gives the time that a call then takes."""
    deadline = time.perf_counter() + schedule.warm_up
    best, steady = first, 0
    while True:
        window = _timed(call, schedule.turn)
        while len(window) < _WINDOW_CALLS and time.perf_counter() < deadline:
            window += _timed(call, 0)
        latest = statistics.median(window)
        steady = 0 if latest < _STILL_IMPROVING * best else steady + 1
        best = min(best, latest)
        if steady == 2 or time.perf_counter() >= deadline:
            return latest


def take_turn(call: Callable[[], object], usual: float, schedule: Schedule) -> list[float]:
    """The time of each call in one round."""
    if usual < _LONG_CALL:
        call()
    return _timed(call, schedule.turn)


def _timed(call: Callable[[], object], seconds: float) -> list[float]:
    times = []
    deadline = time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        call()
        times.append((end := time.perf_counter()) - start)
        if end >= deadline:
            return times
