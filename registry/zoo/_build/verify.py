"""Verifying: a draft is held to the original, and to whatever else knows its answers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from msgspec import structs

from zoo._base.errors import VerificationError, ZooError
from zoo._base.scratch import copy_folder
from zoo._build.convert import Reader
from zoo._build.resolve import Order
from zoo._store.cases import Evidence, keep_cases
from zoo._store.record import Record
from zoo._store.workspace import Workspace
from zoo._types.model import GraphInfo, Verification
from zoo._verify.case_sets import Wanted
from zoo._worker.worker import Held


def verify(workspace: Workspace, order: Order, draft: Record, start: Record, cases: Path) -> Record:
    """`start` is the draft before its pins and passes. Raises if the draft differs."""
    from zoo._verify.verdict import Conversion, verdict_on

    evidence, add_original, sizes = order.evidence, None, order.job.pins()
    _inherit_cases(start, evidence, cases)
    if (reader := order.reader) is not None:
        reading = f"reading {order.job.entry.source}"
        evidence = replace(evidence, bundle=evidence.bundle or reader.call(reading, Reader.bundle))
        if not cases.exists() and reader.call(reading, Reader.has_original):
            add_original = partial(_add_original, reader, cases, start.model.graphs)
    conversion = Conversion(
        name=order.job.name,
        graphs=draft.model.graphs,
        base=start.model.graphs,
        cases=cases,
        pins=sizes,
        evidence=evidence,
        already_onnx=draft.already_onnx,
        model=draft.model,
        data=workspace.data_for(order.job.entry),
        add_original=add_original,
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
    return with_proof(draft, verification, str(cases), tuple(sorted(order.evidence.digests())))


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


def _inherit_cases(start: Record, evidence: Evidence, cases: Path) -> None:
    """Begin with a stored model's cases, but for those that the evidence brings afresh."""
    if start.cases is not None:
        fresh = {"bundle": evidence.bundle, "lock": evidence.locked, "published": evidence.expect}
        keep_cases(copy_folder(start.cases, cases), lambda case: not fresh.get(case.origin))


def _add_original(
    reader: Held[Reader], cases: Path, graphs: Sequence[GraphInfo], wanted: Wanted
) -> None:
    """The last thing asked of the reader, whose end frees the original's memory."""
    with reader.worker:
        reader.call("running the original", Reader.add_original, cases, graphs, wanted)
