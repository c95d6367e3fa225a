"""How long each contender is timed, in which order, and when a difference is noise."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

_FEWEST_ROUNDS = 3
_WINDOW_CALLS = 3
_STILL_IMPROVING = 0.95
# Beside a call this long, the cost of caches that another contender emptied is nothing.
_LONG_CALL = 0.25

# Each contender is one process, and two processes of one program differ by about this much for
# as long as they live. No number of rounds can see that.
_LEAST_RATIO = 1.02
_TRIMMED_SHARE = 0.2
# Student's t for 99%, two-sided, from 1 degree of freedom up. The last is safe for any more.
_T = (63.657, 9.925, 5.841, 4.604, 4.032, 3.707, 3.499, 3.355, 3.250, 3.169, 3.106, 3.055)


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
    hopeless: float = math.inf
    """One whose calls take longer than this, even when warm, gets no rounds."""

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


def is_faster(times: Sequence[float], others: Sequence[float]) -> bool:
    """Each has one figure a round. Calls within a round are not independent, so rounds count."""
    low, _ = ratio_interval(others, times)
    return low > _LEAST_RATIO


def ratio_interval(times: Sequence[float], others: Sequence[float]) -> tuple[float, float]:
    """The 99% interval of `times / others`, over the rounds that both ran.

    Pairing by round cancels a machine that drifts. The trimmed mean of the logarithms, with Tukey
    and McLaughlin's standard error, is not swayed by the rounds that another program disturbed.
    """
    logs = sorted(math.log(a / b) for a, b in zip(times, others, strict=False))
    if len(logs) < 2:
        return 0.0, math.inf
    cut = int(_TRIMMED_SHARE * len(logs))
    kept = logs[cut : len(logs) - cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    squares = statistics.variance(winsorised) * (len(logs) - 1)
    error = math.sqrt(squares / (len(kept) * (len(kept) - 1)))
    margin = _T[min(len(kept) - 1, len(_T)) - 1] * error
    middle = statistics.fmean(kept)
    return math.exp(middle - margin), math.exp(middle + margin)


def percentile(times: Sequence[float], percent: int) -> float:
    """By nearest rank, so that it is always a time that was measured."""
    return sorted(times)[math.ceil(len(times) * percent / 100) - 1]
