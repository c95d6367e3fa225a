"""Publishing: a build gets its name, and one that the store already has is used again."""

from collections.abc import Mapping

from msgspec import structs

from zoo._base.errors import (
    SPACE_HINT,
    Trouble,
    VerificationError,
    ZooError,
)
from zoo._base.events import note
from zoo._build.job import Job, data_digest
from zoo._build.resolve import Order
from zoo._build.transform import as_converted, draft_of
from zoo._build.verify import verify, with_proof
from zoo._plugins.choice import name_of
from zoo._plugins.discovery import discover
from zoo._plugins.tasks import task_spec
from zoo._store.integrity import changed_file
from zoo._store.ownership import entry_behind
from zoo._store.record import Recipe, Record
from zoo._store.store import Store
from zoo._store.workspace import Workspace
from zoo._types.model import proving_backend
from zoo._types.specs import BackendSpec


def publish(store: Store, order: Order, record: Record) -> Record:
    _require_a_fair_trial(store, record)
    _require_proof(order, record)
    return store.publish(record)


def stored_build(store: Store, order: Order, *, any_revision: bool = False) -> Record | None:
    """A whole build of the order's recipe, under the job's name if possible."""
    own, recipe = store.readable(order.job.name), order.recipe()
    if any_revision:
        recipe = structs.replace(recipe, revisions={})
    if own is not None and _follows(own, recipe):
        return own
    alike = store.records(mentioning=next(iter(recipe.files.values()), ""))
    return next((record for record in alike if _follows(record, recipe)), None)


def reuse(workspace: Workspace, order: Order, stored: Record) -> Record | None:
    """The stored build under the job's name. None if its proof needs more than is at hand."""
    if not _is_held_to_the_same(order, stored) or _has_other_data(workspace, order, stored):
        return None
    store, evidence = workspace.store, order.evidence
    draft = draft_of(order, order.job.entry, as_converted(stored))
    draft = structs.replace(draft, recipe=stored.recipe)
    proven = _is_settled(order.job, stored)
    met = evidence.digests() <= set(stored.evidence)
    if not order.policy.verify or (proven and met):
        # The old proof says nothing about new references.
        if met or not proven:
            draft = with_proof(draft, stored.model.verification, stored.cases, stored.evidence)
        if store.claimed(draft) != store.claimed(stored):
            return publish(store, order, draft)
        _require_proof(order, stored)
        note(f"{order.job.name} is already imported and up to date")
        is_ours = store.claimed(stored) == stored
        return stored if is_ours or not store.is_writable() else store.publish(stored)
    # Pins and passes are checked through the graph before them, which the store does not keep.
    is_rewritten = stored.recipe.dims or stored.recipe.passes or order.backends
    if is_rewritten or not (proven or evidence or order.reader):
        return None
    with store.staging() as folder:
        return publish(store, order, verify(workspace, order, draft, stored, folder / "cases"))


def check_the_name_is_free(workspace: Workspace, job: Job, files: Mapping[str, str] | None) -> None:
    """An entry's name is its own, and a local model that has only moved is still the same."""
    stored = workspace.store.get(job.name)
    if stored is None or (job.listed and entry_behind(workspace.project, job.name)):
        return
    if stored.model.source != job.entry.source and stored.recipe.files != files:
        raise ZooError(
            f"the name {job.name} is taken by a model from {stored.model.source}",
            "choose another with --name, or replace that model with --force",
        )


def _follows(record: Record, recipe: Recipe) -> bool:
    # A plugin that is not installed here does not spoil what it built elsewhere.
    revisions = record.recipe.revisions | recipe.revisions
    same = record.recipe == structs.replace(recipe, revisions=revisions)
    return same and changed_file(record) is None


def _is_held_to_the_same(order: Order, stored: Record) -> bool:
    """One build may have met another floor, on another backend."""
    model, floors, device = stored.model, order.job.floors(), order.policy.device
    accuracy = model.verification.accuracy
    if model.backend != order.job.backend:
        return False
    has_only_a_cosine = accuracy and accuracy.measure and not accuracy.items
    if has_only_a_cosine and order.job.rounding() and not model.backend and task_spec(model.task):
        return False  # An earlier release measured it.
    if accuracy and floors and accuracy.floor != floors.asked:
        is_by_default = stored.entry.floor is None and floors.asked is None
        if not is_by_default or (accuracy.measure == "cosine" and accuracy.floor != floors.cosine):
            return False
    if device is None or not order.policy.verify:
        return True
    prover = discover().get(BackendSpec, name_of(proving_backend(model)))
    return prover is not None and prover.device == device


def _has_other_data(workspace: Workspace, order: Order, stored: Record) -> bool:
    data = workspace.data_for(order.job.entry)
    if data is None or not data.exists() or not order.policy.verify:
        return False
    return data_digest(data) not in stored.evidence


def _is_settled(job: Job, stored: Record) -> bool:
    """A measured variant stays unverified for as long as its parent does, or it has no data."""
    proof, parent = stored.model.verification, job.stored_parent
    if proof.status != "unverified" or proof.accuracy is None:
        return proof.status != "unverified"
    if proof.accuracy.measure is None and proof.reference:
        return True
    return parent is None or parent.model.verification.status == "unverified"


def _require_a_fair_trial(store: Store, record: Record) -> None:
    """Trouble on this machine must not cost a name its proven model."""
    name, verification = record.model.name, record.model.verification
    if verification.status != "unverified":
        return
    message = f"{name} could not be checked: {verification.detail}"
    if record.trouble is Trouble.FULL_DISK:
        raise ZooError(message, SPACE_HINT)
    old = store.readable(name) if record.trouble is Trouble.KILLED else None
    if old is not None and old.model.verification.status != "unverified":
        raise ZooError(message, "the stored model is kept: try again, or give --no-verify")


def _require_proof(order: Order, record: Record) -> None:
    verification = record.model.verification
    if order.policy.locked and verification.status in ("unverified", "partial"):
        raise VerificationError(
            f"{order.job.name} is not verified, which --locked requires: {verification.detail}",
            verification.hint,
        )
