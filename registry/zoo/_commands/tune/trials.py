"""One form on one backend, and which of several is best."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from zoo._plugins.choice import name_of
from zoo._timing.race import Timing, within_noise
from zoo._types.model import DEFAULT_BACKEND, Accuracy
from zoo._types.results import TuneOutcome, TuneTrial

_FASTEST_FINALISTS = 2
# Short trials are minutes apart, so only a wide gap between two of them means anything.
_SHORT_TRIAL_NOISE = 1.05
OUT_OF_REACH = 1.2
"""A candidate that takes this many times the best's time cannot win, so it is not measured."""
HOPELESS = 2.5
"""Nor will other passes make up for a backend this far behind."""


@dataclass(frozen=True)
class Trial:
    passes: tuple[str, ...]
    backend: str | None
    """None where the last pass gave no form to run."""
    timing: Timing | None = None
    cosine: float | None = None
    accuracy: Accuracy | None = None
    """On the real items, for one that is not exact."""
    lossy: bool = False
    """A pass or the backend lowers the precision."""
    fault: TuneOutcome | None = None
    """What rules it out, however the others do."""
    detail: str | None = None

    @property
    def key(self) -> tuple[tuple[str, ...], str | None]:
        return self.passes, self.backend

    @property
    def holds(self) -> bool:
        return self.fault is None

    @property
    def runs(self) -> bool:
        """Nothing is known against it but its time."""
        return self.fault in (None, "slower")

    @property
    def measured(self) -> float | None:
        """Its figure of the measure that has the floor."""
        return self.accuracy.measures.get(str(self.accuracy.measure)) if self.accuracy else None

    @property
    def seconds(self) -> float:
        return self.timing.median if self.timing and self.timing.rounds else math.inf

    def __str__(self) -> str:
        return f"{' + '.join(self.passes) or 'the model as it is'} on {self.backend}"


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
    near = [trial for trial in holding if trial.seconds <= OUT_OF_REACH * holding[0].seconds]
    exact = [trial for trial in near if not trial.lossy]
    chosen = [
        *near[:_FASTEST_FINALISTS],
        *(preferred(group) for group in (near, exact) if group),
    ]
    return list({trial.key: trial for trial in chosen}.values())


def _complexity(trial: Trial) -> tuple[bool, float, int, bool, bool, float]:
    name = name_of(backend := str(trial.backend))
    # Float noise is no reason to choose one exact form over another.
    error = round(1 - (1.0 if trial.cosine is None else trial.cosine), 5)
    other = name != DEFAULT_BACKEND
    return trial.lossy, error, len(trial.passes), other, backend != name, trial.seconds


def standings(winner: Trial, raced: Sequence[Trial], tried: Sequence[Trial]) -> list[TuneTrial]:
    """The winner first, then by time. A finalist is shown as it did in the final race."""
    early = next(trial for trial in tried if trial.key == winner.key)
    finalists = {trial.key for trial in raced}
    rows = [_row(trial, winner, tied_in_a_race) for trial in raced]
    rows += [_row(trial, early, roughly_tied) for trial in tried if trial.key not in finalists]
    return sorted(rows, key=lambda row: (row.outcome != "won", row.slowdown or math.inf))


def _row(trial: Trial, winner: Trial, tied: Tie) -> TuneTrial:
    timed = math.isfinite(trial.seconds)
    outcome: TuneOutcome
    # One that was dropped as slower lost to the best of its time, which may not be the winner.
    if trial.fault is not None and (not trial.runs or trial.seconds > winner.seconds):
        outcome = trial.fault
    elif trial.key == winner.key:
        outcome = "won"
    elif trial.seconds <= winner.seconds or tied(trial, winner):
        outcome = "within_noise"
    else:
        outcome = "slower"
    return TuneTrial(
        passes=trial.passes,
        backend=trial.backend,
        outcome=outcome,
        median_ms=1000 * trial.seconds if timed else None,
        slowdown=trial.seconds / winner.seconds if timed else None,
        cosine=trial.cosine,
        measured=trial.measured,
        detail=trial.detail,
    )
