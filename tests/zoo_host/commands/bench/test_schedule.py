import itertools
import time
from collections import Counter

import pytest

from zoo._timing.schedule import Schedule, running_order, take_turn, warm_up


class Calls:
    """Each takes the next of the given times, on a clock that nothing else moves."""

    def __init__(self, monkeypatch, times):
        self.times, self.now, self.count = iter(times), 0.0, 0
        monkeypatch.setattr(time, "perf_counter", lambda: self.now)

    def __call__(self):
        self.now += next(self.times)
        self.count += 1


@pytest.mark.parametrize("count", [2, 3, 5])
def test_everyone_runs_once_a_round_and_equally_often_in_each_place(count):
    orders = [running_order(count, number) for number in range(2 * count)]
    assert all(sorted(order) == list(range(count)) for order in orders)
    places = Counter(pair for order in orders for pair in enumerate(order))
    assert set(places.values()) == {2}


def test_warming_up_outlasts_a_runtime_that_keeps_getting_faster(monkeypatch):
    falling = [0.05 * 0.9**step for step in range(30)]
    calls = Calls(monkeypatch, itertools.chain(falling, itertools.repeat(0.002)))
    assert warm_up(calls, 0.06, Schedule()) == pytest.approx(0.002)
    assert calls.now < 1


def test_a_slow_model_is_not_warmed_up_for_long(monkeypatch):
    calls = Calls(monkeypatch, itertools.repeat(20))
    assert (warm_up(calls, 60, Schedule()), calls.count) == (20, 1)


def test_a_turn_leaves_out_the_call_that_finds_cold_caches(monkeypatch):
    calls = Calls(monkeypatch, [0.09, 0.04, 0.04, 0.04])
    assert take_turn(calls, 0.04, Schedule()) == pytest.approx([0.04] * 3)


def test_a_long_call_is_a_whole_turn(monkeypatch):
    assert take_turn(Calls(monkeypatch, [5]), 5, Schedule()) == [5]


@pytest.mark.parametrize(("seconds", "turns"), [(0.1, 20), (2, 5), (60, 3)])
def test_slow_contenders_take_fewer_turns(seconds, turns):
    more = (Schedule().has_another_turn(n, n * seconds) for n in itertools.count())
    assert len(list(itertools.takewhile(bool, more))) == turns
