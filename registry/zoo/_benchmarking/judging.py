"""Whether a contender that was timed is also right."""

from dataclasses import replace
from pathlib import Path

from zoo._benchmarking.timing import Timing
from zoo._contract.specs import BackendSpec
from zoo._events import progress
from zoo._host.targets import Choice
from zoo._store.record import Record
from zoo._verification.case_index import read_index
from zoo._verification.outcome import check
from zoo._workspace import Workspace

# Below this, no strangeness of the inputs explains it.
_LEAST_EXCUSABLE_COSINE = 0.8


def judged(
    workspace: Workspace, record: Record, backend: Choice[BackendSpec], timing: Timing
) -> Timing:
    if not timing.rounds:
        return timing
    if (deviation := timing.deviation) is None:
        if timing.status != "ok":
            return timing
        return replace(timing, status="unknown", detail="nothing independent checks its outputs")
    if deviation.difference is None:
        return timing
    # Random tokens and pixels cost a lower precision more than the real ones that its floor is for.
    excusable = deviation.approximate and (deviation.cosine or 0) >= _LEAST_EXCUSABLE_COSINE
    if excusable and _passes_its_cases(workspace, record, backend):
        excuse = f"it passes its stored cases, but here {deviation.difference}"
        return replace(timing, detail="; ".join(filter(None, [timing.detail, excuse])))
    return replace(timing, status="mismatch", detail=deviation.difference)


def _passes_its_cases(workspace: Workspace, record: Record, backend: Choice[BackendSpec]) -> bool:
    if record.cases is None:
        return False
    folder = Path(record.cases)
    cases = [case for case in read_index(folder) if not case.is_word_of(backend.spec.name)]
    progress(f"checking {record.model.name} on {backend} against its stored cases")
    with workspace.worker() as worker:
        return bool(cases) and check(worker, backend, record.model.graphs, folder, cases).matched
