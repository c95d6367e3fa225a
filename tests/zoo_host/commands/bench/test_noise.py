import math

import numpy as np
import pytest

from zoo._timing.race import Timing, within_noise
from zoo._timing.schedule import percentile, ratio_interval


def timing(medians):
    return Timing("", rounds=tuple([float(median)] for median in medians))


def test_without_trimming_the_interval_is_students():
    # Logarithms 1, 2 and 3: the mean is 2, the deviation 1, and t(0.995, 2) is 9.925.
    low, high = ratio_interval([math.e, math.e**2, math.e**3], [1, 1, 1])
    assert [math.log(low), math.log(high)] == pytest.approx([-3.730, 7.730], abs=1e-3)


def test_equal_contenders_are_seldom_told_apart_and_unequal_ones_nearly_always():
    random = np.random.default_rng(0)

    def told_apart(ratio):
        a, b = random.lognormal(0, 0.05, (2, 20))
        return not within_noise(timing(a), timing(ratio * b))

    assert sum(told_apart(1) for _ in range(300)) <= 3
    assert sum(told_apart(1.15) for _ in range(300)) >= 295


def test_a_machine_that_slows_down_hides_no_difference():
    drift = np.linspace(1, 3, 20)
    assert not within_noise(timing(drift), timing(1.1 * drift))


def test_a_few_disturbed_rounds_neither_hide_a_difference_nor_make_one():
    assert not within_noise(timing([1] * 17 + [9] * 3), timing([1.1] * 20))
    assert within_noise(timing([1] * 17 + [9] * 3), timing([1] * 20))


def test_one_percent_is_noise_however_steady():
    assert within_noise(timing([1] * 20), timing([1.01] * 20))


def test_three_rounds_show_a_large_difference_and_one_shows_none():
    assert not within_noise(timing([1] * 20), timing([50, 55, 48]))
    assert within_noise(timing([1]), timing([50]))


def test_a_percentile_is_by_nearest_rank():
    assert percentile(range(100, 0, -1), 95) == 95
    assert percentile([3, 1, 2], 95) == 3
