"""`zoo verify`: a stored model against its cases, and its files against their hashes."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from zoo._base.errors import Unavailable, UnusableData, UsageError, VerificationError, ZooError
from zoo._base.events import collected_notes, progress, warn
from zoo._base.scratch import scratch_folder
from zoo._build.answers import with_answers
from zoo._build.build import prove, prove_on_data
from zoo._build.job import Job, job_of_entry, job_of_record
from zoo._plugins.choice import Choice, choose
from zoo._runtime.availability import (
    backend_for,
    describe_backend,
    missing_backend,
    unavailable_error,
)
from zoo._store.cases import ANSWERS_FILE, Answered, read_answers, read_index, references_of
from zoo._store.integrity import changed_file
from zoo._store.ownership import is_import_of
from zoo._store.record import Record
from zoo._store.workspace import Workspace
from zoo._types.model import Model, Verification, proving_backend
from zoo._types.specs import BackendSpec
from zoo._verify.check import check
from zoo._verify.variants import in_its_precision


def verify_stored(workspace: Workspace, record: Record, backend: str | None) -> Model:
    """The model with this run's verdict. The store keeps only a proof that it lacked."""
    choice = choose(BackendSpec, backend) if backend else None
    if choice is not None and record.cases is None:
        _require_backend(workspace, choice)
    progress(f"hashing the files of {record.model.name}")
    if changed := changed_file(record, by_content=True):
        return _with(record, _of_changed(workspace, record, choice, changed))
    job, before = _with_current_references(workspace, record), record
    # A variant is measured anew on the data. An exact model's proof does not change by it.
    is_exact = job.floors() is None and record.cases is not None
    try:
        with collected_notes():
            record = prove(replace(workspace, data=None) if is_exact else workspace, job, record)
    except VerificationError as error:
        return _failed(record, error)
    except (UsageError, UnusableData):
        raise
    except ZooError as error:
        if record.cases is None:
            return _with(record, Verification("unverified", detail=error.message, hint=error.hint))
    with scratch_folder() as scratch:
        try:
            if is_exact and workspace.data is not None:
                with collected_notes():
                    record = prove_on_data(workspace, job, record, Path(scratch))
            if record.cases is None or (record.cases != before.cases and choice is None):
                return record.model
            return _with(record, _on_its_cases(workspace, record, choice))
        except VerificationError as error:
            return _failed(record, error)


def _failed(record: Record, error: VerificationError) -> Model:
    hint = error.hint and error.hint.partition("; --no-verify")[0]
    return _with(record, Verification("failed", detail=error.message, hint=hint))


def _require_backend(workspace: Workspace, backend: Choice[BackendSpec]) -> None:
    with workspace.worker() as worker:
        if not (info := describe_backend(worker, backend)).available:
            raise unavailable_error(backend, info.detail, info.hint)


def _with_current_references(workspace: Workspace, record: Record) -> Job:
    """zoo.yaml may have gained a bundle or published values since the import."""
    job, project = job_of_record(record), workspace.project
    bundle, expect, data = job.entry.bundle, job.entry.expect, job.entry.data
    if bundle and record.cases is not None and not Path(bundle).exists():
        bundle = None  # It lives on among the stored cases.
    entry = project.entries.get(record.model.name) if project else None
    if project and entry and is_import_of(record, entry, project):
        listed = job_of_entry(project, entry)
        bundle, expect = listed.entry.bundle or bundle, listed.entry.expect or expect
        data = listed.entry.data
        if not listed.source.location.remote:  # The project may have moved.
            moved = structs.replace(job.entry, source=listed.entry.source)
            job = replace(job, entry=moved, source=listed.source)
    return replace(job, entry=structs.replace(job.entry, bundle=bundle, expect=expect, data=data))


def _on_its_cases(
    workspace: Workspace, record: Record, backend: Choice[BackendSpec] | None
) -> Verification:
    assert record.cases is not None
    model = record.model
    if backend is None:
        backend = backend_for(model, None if model.backend else proving_backend(model))
    folder = Path(record.cases)
    cases = [
        case
        for case in read_index(folder)
        if case.origin == "parent" or not case.is_word_of(backend.spec.name)
    ]
    if not cases:
        return Verification(
            "unverified",
            detail=f"{backend} computed the expected values, and cannot vouch for itself",
            hint="verify it on another backend",
        )
    reference = references_of(cases)
    progress(f"checking {model.name} on {backend}")
    coverage = f"`zoo coverage report {model.name} --backend {backend}` finds the cause"
    data = workspace.data_for(record.entry)
    with workspace.worker() as worker:
        outcome = check(worker, backend, model.graphs, folder, cases)
        if outcome.status == "fallback":
            warn(f"{model.name} on {backend}: {outcome.detail}; {coverage}")
        if outcome.matched and outcome.precision and outcome.accuracy is None:
            return in_its_precision(worker, model, folder, backend, outcome.precision, data)
    if outcome.matched:
        proof = model.verification
        if outcome.accuracy is None and proof.status == "approximate":
            proof = Verification("verified")  # Only the backend that it was tuned for rounds.
        elif outcome.accuracy is not None:
            is_as_imported = outcome.backend == proof.backend
            theirs = f"the figures are those of the import, on {proof.backend}"
            why = proof.detail if proof.status == "unverified" else outcome.detail
            there = [why, theirs if outcome.accuracy.items else None]
            detail = proof.detail if is_as_imported else "; ".join(filter(None, there)) or None
            proof = structs.replace(proof, accuracy=outcome.accuracy, detail=detail)
        proof = structs.replace(
            proof,
            reference=reference,
            backend=outcome.backend,
            cases=len(cases),
            max_error=outcome.max_error,
        )
        if proof.covers != "answers":
            return proof
        kept = read_answers(folder / ANSWERS_FILE)
        answers = Answered(kept, kept) if kept else ZooError("the original's depend on the day")
        with workspace.worker() as worker:
            proven = structs.replace(model, verification=proof)
            return with_answers(worker, proven, answers, None, backend)
    if outcome.status == "mismatch":
        return Verification(
            "failed",
            reference,
            outcome.backend,
            len(cases),
            None,
            outcome.detail,
            coverage,
            outcome.accuracy,
        )
    if outcome.status == "unavailable" and str(backend) == model.backend:
        raise missing_backend(model, Unavailable(str(outcome.detail), outcome.hint))
    raise ZooError(
        f"{outcome.backend} gave no result for {model.name} ({outcome.status}): {outcome.detail}",
        outcome.hint or coverage,
    )


def _of_changed(
    workspace: Workspace, record: Record, backend: Choice[BackendSpec] | None, file: str
) -> Verification:
    """The cases still run, to say what the change does to the numbers."""
    verdict = Verification("failed")
    if record.cases is not None:
        with suppress(ZooError):
            verdict = _on_its_cases(workspace, record, backend)
    effect = f": {verdict.detail}" if verdict.status == "failed" and verdict.detail else ""
    return structs.replace(
        verdict,
        status="failed",
        detail=f"{file} has changed in the store since the import{effect}",
        hint=f"run `zoo import {record.model.name} --force`",
    )


def _with(record: Record, verification: Verification) -> Model:
    return structs.replace(record.model, verification=verification)
