import numpy as np
import pytest

from zoo._types.measures import Figure
from zoo._verify.intervals import estimate


@pytest.mark.parametrize(
    ("same", "count", "interval"),
    # Newcombe 1998, "Two-sided confidence intervals for the single proportion", table II
    [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611)), (1, 29, (0.0061, 0.1718))],
)
def test_a_share_has_wilsons_interval(same, count, interval):
    _, found = estimate(Figure("same", [at < same for at in range(count)]))
    assert found == pytest.approx(interval, abs=1e-4)


def test_a_mean_has_about_two_standard_errors():
    values = np.random.default_rng(0).normal(size=400)
    mean, (low, high) = estimate(Figure("mean", values, is_share=False))
    assert (mean - low, high - mean) == pytest.approx([1.96 * values.std() / 20] * 2, rel=0.15)


def test_few_flawless_items_cannot_claim_certainty():
    assert estimate(Figure("same_words", [1, 1], [6, 4]))[1][0] < 0.75


def test_words_that_go_wrong_together_widen_it():
    _, (low, high) = estimate(Figure("same_words", [0, 1, 1, 1], [1000] * 4))
    assert high - low > 0.5
