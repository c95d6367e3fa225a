"""Whether the rounds of a race show a difference in speed."""

import math
import statistics
from collections.abc import Sequence

# Each contender is one process, and two processes of one program differ by about this much for
# as long as they live. No number of rounds can see that.
_LEAST_RATIO = 1.02
_TRIMMED_SHARE = 0.2
# Student's t for 99%, two-sided, from 1 degree of freedom up. The last is safe for any more.
_T = (63.657, 9.925, 5.841, 4.604, 4.032, 3.707, 3.499, 3.355, 3.250, 3.169, 3.106, 3.055)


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
