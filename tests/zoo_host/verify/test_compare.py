import ml_dtypes
import numpy as np
import pytest

from zoo._catalog.lock import Sample
from zoo._verify.tolerance import compare, compare_sample, sample_of


def normal(*shape, size=1.0):
    return (np.random.default_rng(0).standard_normal(shape) * size).astype(np.float32)


def differences(expected, actual):
    """Of the whole tensor, and of the lock's sample of it."""
    return [
        compare("y", expected, actual).difference,
        compare_sample("y", sample_of(expected), actual).difference,
    ]


@pytest.mark.parametrize(
    "logits", [normal(40, 10, size=3), normal(2, 7, 3000, size=3)], ids=["classes", "tokens"]
)
def test_the_noise_of_a_deep_network_leaves_nothing_to_measure(logits):
    logits = np.asarray(logits, np.float32)
    found = compare("y", logits, logits + np.float32(1e-4))
    assert (found.difference, found.doubts) == (None, ())
    assert differences(logits, logits + np.float32(1e-4)) == [None, None]
    assert all(differences(logits, logits + np.float32(5e-3)))


def test_what_underflows_in_float16_is_no_difference():
    exact = np.float32([1.0, 1.06e-7])
    assert compare("y", exact, exact.astype(np.float16)).difference is None


def test_published_values_are_not_passed_by_a_tolerance_as_large_as_they():
    sample = Sample(shape=(2,), indices=(0, 1), values=(1e-6, 4e-6), tolerance=1e-3)
    assert compare_sample("y", sample, np.float32([9e-5, 36e-5])).difference
    assert compare_sample("y", sample, np.float32([1.04e-6, 3.97e-6])).difference is None


@pytest.mark.parametrize("count", [4, 40, 4000])
@pytest.mark.parametrize("huge", [1e4, -1e9, np.finfo(np.float32).min, -np.inf])
def test_a_huge_value_hides_no_difference(count, huge):
    expected = normal(count)
    expected[0] = huge
    assert all(differences(expected, expected + np.float32(0.01)))
    assert differences(expected, expected.copy()) == [None, None]


@pytest.mark.parametrize("count", [2, 1000])
def test_the_tolerance_shrinks_with_the_output(count):
    expected = normal(count, size=1e-6)
    assert all(differences(expected, expected * np.float32(1.01)))


def test_a_difference_has_its_output_place_and_size():
    expected = normal(2, 5, 3000, size=3)
    actual = expected.copy()
    actual[1, 4, 77] += 0.5
    difference = compare("logits", expected, actual).difference
    assert difference.startswith("logits[1, 4, 77] is ")
    assert "off by 0.5 " in difference


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_has_to_be_in_both(odd):
    plain = normal(100_000)
    marked = plain.copy()
    marked[1234] = odd
    assert "y[1234]" in compare("y", plain, marked).difference
    assert "y[1234]" in compare("y", marked, plain).difference
    assert compare("y", marked, marked.copy()).difference is None


@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_a_nan_between_the_sampled_places_fails(odd):
    plain = normal(100_000)
    sample = sample_of(plain)
    marked = plain.copy()
    marked[next(i for i in range(100) if i not in sample.indices)] = odd
    assert compare_sample("y", sample, marked).difference


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_the_tolerance_follows_the_precision(dtype):
    exact = normal(1000)
    rounded = exact.astype(dtype)
    assert compare("y", exact, rounded).difference is None
    assert compare("y", exact, rounded.astype(np.float32)).difference


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        (np.array([2**60]), np.array([2**60 + 1])),
        (np.array([True, False]), np.array([True, True])),
        (np.array(["a"], object), np.array(["b"], object)),
        (np.array([1 + 1j], np.complex64), np.array([1 - 1j], np.complex64)),
        (np.zeros((1, 3), np.float32), np.zeros(3, np.float32)),
        ([{"a": 0.25, "b": 0.75}], [{"a": 0.75, "b": 0.25}]),
        ([np.zeros(2)], [np.zeros(2), np.zeros(2)]),
    ],
)
def test_other_kinds_of_value(expected, actual):
    assert compare("y", expected, actual).difference
    assert compare("y", expected, expected).difference is None
