"""Choosing among trials: the fastest, or within its noise the most exact and then the simplest."""

from collections.abc import Callable, Sequence

from zoo._benchmarking.timing import within_noise
from zoo._defaults import DEFAULT_BACKEND
from zoo._tuning.trial import Trial

_FASTEST_FINALISTS = 2
# Short trials are minutes apart, so only a wide gap between two of them means anything.
_SHORT_TRIAL_NOISE = 1.05
_OUT_OF_REACH = 1.3

Tie = Callable[[Trial, Trial], bool]


def roughly_tied(a: Trial, b: Trial) -> bool:
    return max(a.seconds, b.seconds) <= _SHORT_TRIAL_NOISE * min(a.seconds, b.seconds)


def tied_in_a_race(a: Trial, b: Trial) -> bool:
    assert a.timing is not None and b.timing is not None
    return within_noise(a.timing, b.timing)


def preferred(trials: Sequence[Trial], tied: Tie = roughly_tied) -> Trial:
    fastest = min(trials, key=lambda trial: trial.seconds)
    return min((t for t in trials if t is fastest or tied(t, fastest)), key=_complexity)


def finalists(trials: Sequence[Trial]) -> list[Trial]:
    """The fastest few, and those that would be preferred should the race find a tie."""
    holding = sorted((trial for trial in trials if trial.holds), key=lambda trial: trial.seconds)
    near = [trial for trial in holding if trial.seconds <= _OUT_OF_REACH * holding[0].seconds]
    exact = [trial for trial in near if not trial.lossy]
    chosen = [
        *holding[:_FASTEST_FINALISTS],
        *(preferred(group) for group in (near, exact) if group),
    ]
    return list({trial.key: trial for trial in chosen}.values())


def _complexity(trial: Trial) -> tuple[bool, float, int, bool, bool, float]:
    name, _, options = str(trial.backend).partition(":")
    # Float noise is no reason to choose one exact form over another.
    error = round(1 - (1.0 if trial.cosine is None else trial.cosine), 5)
    other = name != DEFAULT_BACKEND
    return trial.lossy, error, len(trial.passes), other, bool(options), trial.seconds
