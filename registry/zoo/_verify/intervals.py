"""Where a figure lies, with 95% confidence, for all items like those that it was measured on."""

import math
from collections.abc import Callable

import numpy as np

from zoo._types.measures import Figure

Interval = tuple[float, float]

_Z = 1.959964
_RESAMPLES = 1000


def wilson(share: float, count: float) -> Interval:
    """Unlike a resampling, it still doubts a share of 1."""
    spread = _Z**2 / count
    centre = (share + spread / 2) / (1 + spread)
    half = math.sqrt(share * (1 - share) * spread + spread**2 / 4) / (1 + spread)
    return max(min(centre - half, share), 0.0), min(max(centre + half, share), 1.0)


def bootstrap(statistic: Callable[[np.ndarray], float], count: int) -> Interval:
    """`statistic` is given the numbers of the items that were drawn."""
    random = np.random.default_rng(0)
    drawn = [statistic(random.integers(count, size=count)) for _ in range(_RESAMPLES)]
    low, high = np.percentile(drawn, [2.5, 97.5])
    return float(low), float(high)


def estimate(figure: Figure) -> tuple[float, Interval] | None:
    """Its mean and interval. None if no item counts towards it."""
    values = np.asarray(figure.values, np.float64)
    weights = np.ones(len(values)) if figure.weights is None else np.asarray(figure.weights, float)
    values, weights = values[weights > 0], weights[weights > 0]
    if not len(values):
        return None

    def mean(items: np.ndarray) -> float:
        return float(np.average(values[items], weights=weights[items]))

    whole = mean(np.arange(len(values)))
    if figure.is_share and (weights == 1).all() and np.isin(values, (0, 1)).all():
        return whole, wilson(whole, len(values))
    # Whole items are drawn, since the words of one sentence go wrong together.
    low, high = bootstrap(mean, len(values))
    if figure.is_share and whole <= 1:
        least, most = wilson(whole, max(float(weights.sum()), 1.0))
        low, high = min(low, least), max(high, most)
    return whole, (min(low, whole), max(high, whole))
