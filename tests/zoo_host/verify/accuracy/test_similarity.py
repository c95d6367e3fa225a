"""The cosine, and the faults that it would hide."""

import numpy as np
import pytest

from zoo._verify.accuracy import Tally, cosine, flaw_of
from zoo._verify.floors import floor_of

RANDOM = np.random.default_rng(0)
VALUES, NOISE = RANDOM.normal(size=(2, 40, 100))


def changed(values, place, value):
    copy = values.copy()
    copy[place] = value
    return copy


def test_the_cosine_is_the_lowest_of_the_flattened_outputs():
    expected = {"a": np.float32([3, 4]), "b": np.float32([[1, 0], [0, 0]])}
    actual = {"a": np.float32([4, 3]), "b": np.float32([[1, 0], [0, 1]])}
    assert cosine(expected, actual) == pytest.approx(0.5**0.5)


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
def test_one_value_that_is_no_number_leaves_nothing(odd):
    assert cosine({"y": VALUES}, {"y": changed(VALUES, (3, 3), odd)}) == 0


def test_the_parents_own_infinity_may_be_a_large_number_and_no_small_one():
    masked = {"y": changed(VALUES, (0, 0), -np.inf)}
    assert flaw_of(masked, {"y": changed(VALUES, (0, 0), -65504)}, 0.999) is None
    assert "lacks an infinity" in flaw_of(masked, {"y": VALUES}, 0.999)


def test_the_noise_of_int8_passes():
    assert flaw_of({"y": VALUES}, {"y": VALUES + 0.1 * NOISE}, floor_of("int8")) is None


@pytest.mark.parametrize(
    ("expected", "actual", "flaw"),
    [
        (changed(VALUES, (0, 0), 1e6), changed(NOISE, (0, 0), 1e6), "apart from its largest"),
        (VALUES, changed(VALUES, 7, 0), "has a row"),
        (VALUES, 2 * VALUES, "times as large"),
        (VALUES - 100, NOISE - 100, "around its mean"),
    ],
)
def test_a_good_cosine_hides_no_fault(expected, actual, flaw):
    assert cosine({"y": expected}, {"y": actual}) > 0.98
    assert flaw in flaw_of({"y": expected}, {"y": actual}, 0.97)


def test_a_lone_score_near_zero_may_change_its_sign():
    tally = Tally()
    for expected, actual in ((8.0, 8.1), (0.01, -0.01), (-5.0, -5.0)):
        tally.add({"score": np.float32([expected])}, {"score": np.float32([actual])})
    assert tally.accuracy(0.999, "").flaw is None


def test_a_cache_is_guarded_and_no_part_of_the_cosine():
    expected = {"logits": VALUES, "present.0.key": VALUES}
    assert cosine(expected, expected | {"present.0.key": NOISE}) == pytest.approx(1)
    assert "present.0.key" in flaw_of(expected, expected | {"present.0.key": NOISE}, 0.97)


def test_labels_may_differ_now_and_then():
    labels = np.arange(40)
    expected = {"label": labels, "y": VALUES}
    assert flaw_of(expected, expected | {"label": changed(labels, 0, 9)}, 0.999) is None
    assert "differs in 40" in flaw_of(expected, expected | {"label": labels + 1}, 0.97)
    assert cosine({"label": labels}, {"label": changed(labels, slice(10), -1)}) == 0.75


def test_maps_are_compared_by_key():
    expected = {"p": [{"cat": 0.6, "dog": 0.8}]}
    assert cosine(expected, {"p": [{"dog": 0.6, "cat": 0.8}]}) == pytest.approx(0.96)
    assert cosine(expected, {"p": [{"cat": 0.6}]}) == 0


def test_a_backends_floor_follows_its_precision():
    assert floor_of("fp16") == floor_of("float16") > floor_of("bf16") > floor_of("int8")
    assert floor_of("4bit") == floor_of("int8")
