"""Each trial as the user sees it: how it compares with the winner, and why it lost."""

import math
from collections.abc import Sequence

from zoo._results import TuneOutcome, TuneTrial
from zoo._tuning.choosing import Tie, roughly_tied, tied_in_a_race
from zoo._tuning.trial import Trial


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
    if trial.fault is not None:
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
        detail=trial.detail,
    )
