"""The status that measured figures earn."""

from collections.abc import Sequence

from zoo._model import Verification
from zoo._verification.case_index import CaseInfo, references_of
from zoo._verification.outcome import Outcome


def verdict_by_accuracy(outcome: Outcome, cases: Sequence[CaseInfo]) -> Verification:
    """Being near a parent that nothing has checked proves nothing."""
    kept = [case for case in cases if not case.transient]
    reference = references_of(kept)
    return Verification(
        "failed" if not outcome.matched else "approximate" if reference else "unverified",
        reference=reference,
        backend=outcome.backend,
        cases=len(kept),
        max_error=outcome.max_error,
        detail=outcome.detail,
        accuracy=outcome.accuracy,
    )
