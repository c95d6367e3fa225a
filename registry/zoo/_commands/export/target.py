"""`--for BACKEND`: the passes that an export needs, as the coverage report finds them."""

from dataclasses import dataclass, replace
from pathlib import Path

from zoo._base.errors import ZooError
from zoo._base.events import warn
from zoo._base.hashes import value_hash
from zoo._plugins.choice import Choice
from zoo._probes.cache import ResultCache, installed_backend
from zoo._probes.diagnosis import Diagnosis
from zoo._probes.fixes import Fix
from zoo._probes.subject import Subject, stored_subject
from zoo._runtime.availability import unavailable_error
from zoo._store.cases import read_index
from zoo._store.record import Record
from zoo._store.workspace import Workspace
from zoo._types.specs import BackendSpec
from zoo._worker.worker import Worker


@dataclass(frozen=True)
class Asked:
    """What `--dim` and `--opset` ask for, which the search starts from, and cases that fit it."""

    rewrite: Fix
    cases: Path


def fix_for(
    workspace: Workspace,
    worker: Worker,
    record: Record,
    backend: Choice[BackendSpec],
    asked: Asked,
    room: Path,
) -> Fix:
    installed = installed_backend(worker, ResultCache(workspace.store), backend)
    if not installed.info.available:
        raise unavailable_error(backend, installed.info.detail, installed.info.hint)
    subject = stored_subject(workspace, record)
    subject = _as_asked(worker, subject, asked, room) if asked.rewrite else subject
    with Diagnosis(workspace, worker, subject, room / "search") as diagnosis:
        finding = diagnosis.on(installed)
    name = record.model.name
    if finding.result.status == "unknown":
        raise ZooError(
            f"{name} cannot be checked on {backend}: {finding.result.detail}",
            "give --data, import it with --bundle, or export it without --for",
        )
    if finding.result.status == "fallback" and (finding.fix is None or finding.fix.dims):
        # It is right as it is, which is not worth giving up its free sizes for.
        warn(f"{name} on {backend}: {finding.result.detail}")
        return Fix()
    if finding.fix is None and finding.result.status != "ok":
        raise ZooError(
            f"{name} cannot be made to run on {backend} ({finding.result.status}): "
            f"{finding.result.detail}",
            "nothing was written; `zoo diff` with --repro writes a graph for a bug report",
        )
    return finding.fix or Fix()


def _as_asked(worker: Worker, stored: Subject, asked: Asked, room: Path) -> Subject:
    from zoo._probes.rewrites import apply_fix

    has_cases = bool(read_index(asked.cases))
    return replace(
        stored,
        digest=value_hash([stored.key(), asked.rewrite]),
        graphs=worker.call("rewriting it", apply_fix, stored.graphs, asked.rewrite, room / "asked"),
        cases=asked.cases if has_cases else None,
        keep_opset=bool(asked.rewrite.passes),
    )
