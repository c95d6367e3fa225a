"""Verifying: a draft is held to the original, and to whatever else knows its answers."""

from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from zoo._base.errors import UnusableData, VerificationError, ZooError
from zoo._base.scratch import copy_folder
from zoo._build.answers import with_answers
from zoo._build.convert import Reader
from zoo._build.job import data_digest
from zoo._build.resolve import Order
from zoo._store.cases import (
    ANSWERS_FILE,
    Answered,
    Evidence,
    exported_answers,
    keep_cases,
    read_answers,
    write_answers,
)
from zoo._store.record import Record
from zoo._store.workspace import Workspace
from zoo._types.model import Model, Verification
from zoo._verify.case_sets import Wanted
from zoo._worker.worker import Held


def verify(workspace: Workspace, order: Order, draft: Record, start: Record, cases: Path) -> Record:
    """`start` is the draft before its pins and passes. Raises if the draft differs."""
    from zoo._verify.verdict import Conversion, verdict_on

    evidence, original, data = order.evidence, None, workspace.data_for(order.job.entry)
    _inherit_cases(start, evidence, data, cases)
    if (reader := order.reader) is not None:
        reading = f"reading {order.job.entry.source}"
        evidence = replace(evidence, bundle=evidence.bundle or reader.call(reading, Reader.bundle))
        if not cases.exists() and reader.call(reading, Reader.has_original):
            original = _Original(reader, cases, start.model)
    conversion = Conversion(
        name=order.job.name,
        graphs=draft.model.graphs,
        base=start.model.graphs,
        cases=cases,
        pins=order.job.pins(),
        evidence=evidence,
        already_onnx=draft.already_onnx,
        model=draft.model,
        data=data,
        add_original=original.add_cases if original else None,
    )
    with workspace.worker() as worker:
        try:
            verification = verdict_on(worker, conversion)
        except VerificationError as error:
            # A bundle may feed an input whose default a repair has made a constant.
            repairs = "; ".join(draft.model.repairs)
            hint = f"{error.hint} (it was repaired: {repairs})" if repairs else error.hint
            raise VerificationError(error.message, hint) from None
        if isinstance(verification, ZooError):
            return without_proof(draft, verification)
        answers = _best_answers(original, evidence, cases, start.model)
        model = structs.replace(draft.model, verification=verification)
        verification = with_answers(worker, model, answers, data)
    if verification.covers == "answers" and isinstance(answers, Answered) and answers.lasting:
        write_answers(cases / ANSWERS_FILE, answers.lasting)
    met = order.evidence.digests() | ({data_digest(data)} if data and data.exists() else set())
    return with_proof(draft, verification, str(cases), tuple(sorted(met)))


def with_proof(
    draft: Record,
    verification: Verification,
    cases: str | None = None,
    evidence: tuple[str, ...] = (),
) -> Record:
    model = structs.replace(draft.model, verification=verification)
    return structs.replace(draft, model=model, cases=cases, evidence=evidence, trouble=None)


def without_proof(draft: Record, obstacle: ZooError) -> Record:
    verification = Verification("unverified", detail=obstacle.message, hint=obstacle.hint)
    return structs.replace(with_proof(draft, verification), trouble=obstacle.trouble)


def _inherit_cases(start: Record, evidence: Evidence, data: Path | None, cases: Path) -> None:
    """Begin with a stored model's cases, but for those that the evidence or data bring afresh."""
    if start.cases is not None:
        fresh = {"bundle": evidence.bundle, "lock": evidence.locked, "published": evidence.expect}
        is_new = data is not None and data.exists() and data_digest(data) not in start.evidence
        keep_cases(
            copy_folder(start.cases, cases),
            lambda case: not fresh.get(case.origin) and not (is_new and case.inputs_from == "data"),
        )


@dataclass
class _Original:
    """The source in its own framework."""

    reader: Held[Reader]
    cases: Path
    model: Model
    answers: Answered | ZooError | None = None

    def add_cases(self, wanted: Wanted) -> None:
        """The last things asked of the reader, whose end frees the original's memory."""
        reader, doing = self.reader, "running the original"
        with reader.worker:
            try:
                reader.call(doing, Reader.add_original, self.cases, self.model.graphs, wanted)
            except ZooError as error:
                self.answers = error
                raise
            try:
                self.answers = reader.call(doing, Reader.answers, self.model, wanted.data)
            except UnusableData:
                raise
            except ZooError as error:
                self.answers = error


def _best_answers(
    original: _Original | None, evidence: Evidence, cases: Path, start: Model
) -> Answered | ZooError:
    """From the original itself, or as the lock, an earlier proof or an export has kept them."""
    if original and isinstance(original.answers, Answered):
        return original.answers
    kept = evidence.answers
    kept = kept and structs.replace(kept, reference=f"zoo.lock ({kept.reference})")
    if kept := kept or read_answers(cases / ANSWERS_FILE) or exported_answers(start):
        return Answered(kept, kept)
    why = start.verification.uncovered or "no original is at hand that takes the same input"
    return (original and original.answers) or ZooError(why)
