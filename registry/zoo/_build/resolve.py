"""Resolving: what a job comes to, by way of its parent, its pin, the store or the source itself."""

from dataclasses import dataclass, replace
from pathlib import Path

from zoo._build import pins
from zoo._build.convert import Reader, Resolved, read_source
from zoo._build.job import Job, Policy, job_of_record
from zoo._catalog.entry import Entry
from zoo._catalog.lock import Pin, Requested, answers_for, values_for
from zoo._plugins.choice import Choice, choose, name_of
from zoo._plugins.discovery import discover
from zoo._plugins.importers import given_bundle
from zoo._store.cases import Evidence
from zoo._store.integrity import changed_file
from zoo._store.record import Recipe, Record
from zoo._store.source_files import is_as_read
from zoo._store.store import Store
from zoo._store.workspace import Workspace
from zoo._types.sources import Base
from zoo._types.specs import BackendSpec, ImporterSpec, PassSpec
from zoo._worker.worker import Held, Worker


@dataclass(frozen=True, kw_only=True)
class Order:
    """All that decides what is built, and what it is held to."""

    job: Job
    policy: Policy
    resolved: Resolved
    evidence: Evidence
    reader: Held[Reader] | None = None
    """What read the source, if that was needed."""

    @property
    def backends(self) -> tuple[Choice[BackendSpec], ...]:
        """The job's backend, or those of its device. With none, whichever runs it will do."""
        backend = self.job.backend
        return (choose(BackendSpec, backend),) if backend else self.policy.device_backends

    def recipe(self, entry: Entry | None = None) -> Recipe:
        """The job's, or that of an earlier stage of it."""
        entry, resolved, plugins = entry or self.job.entry, self.resolved, discover()
        passes = [name_of(text) for text in entry.passes] + ["pin-dims"] * bool(entry.dims)
        revisions = {
            f"pass {spec.name}": spec.revision
            for spec in plugins.specs(PassSpec)
            if spec.kind == "repair" or spec.name in passes
        }
        if importer := plugins.get(ImporterSpec, name_of(resolved.importer)):
            revisions[f"importer {importer.name}"] = importer.revision
        if self.job.stored_parent is not None:
            revisions |= self.job.stored_parent.recipe.revisions
        return Recipe(
            files=resolved.files,
            tokenizer_files=resolved.tokenizer_files,
            base=resolved.base,
            importer=resolved.importer,
            task=resolved.task,
            inputs=entry.inputs,
            dims=entry.dims,
            passes=entry.passes,
            revisions=revisions,
        )


def recall(workspace: Workspace, job: Job, policy: Policy, pin: Pin | None) -> Order | None:
    """What a source holds, where that is known without a worker, the network or the importer."""
    if policy.force or (job.stored_parent and _usable_parent(workspace.store, job, pin)):
        return None
    job, stored = replace(job, stored_parent=None), workspace.store.readable(job.name)
    if stored is not None and _asks_the_same(job, stored) and is_as_read(workspace.store, stored):
        resolved = resolved_of(stored)
        if pin is None or pins.pins_files_of(pin, stored):
            return order_of(workspace, job, policy, pin, resolved)
    if pin is not None and pins.local_files_match(job, pin):
        return order_of(workspace, job, policy, pin, pins.resolved_by(pin))
    return None


def resolve(
    workspace: Workspace,
    job: Job,
    policy: Policy,
    pin: Pin | None,
    worker: Worker,
    base: Base | None = None,
) -> Order:
    """A variant of a stored model needs no source. For any other job, the worker reads it."""
    job.passes()  # A misspelt pass is refused before anything is downloaded.
    job = replace(job, stored_parent=_usable_parent(workspace.store, job, pin))
    if job.stored_parent is not None:
        return order_of(workspace, job, policy, pin, resolved_of(job.stored_parent))
    source, tokenizer = pins.pinned_sources(job, pin)
    reader = read_source(worker, job.entry, source, tokenizer, pin.base if pin else base)
    resolved = reader.call(f"reading {job.entry.source}", Reader.resolve)
    if pin is not None:
        pins.check_files(job, pin, resolved, locked=policy.locked)
    return replace(order_of(workspace, job, policy, pin, resolved), reader=reader)


def order_of(
    workspace: Workspace, job: Job, policy: Policy, pin: Pin | None, resolved: Resolved
) -> Order:
    bundle = tuple(given_bundle(Path(job.entry.bundle))) if job.entry.bundle else ()
    if job.stored_parent is not None and job.stored_parent.cases:
        evidence = Evidence(bundle=bundle)  # The rest is among the parent's cases.
    elif pin and pin.values and not pins.differing_files(pin, resolved.files):
        evidence = Evidence(bundle=bundle, locked=pin.values, expect=job.entry.expect)
    else:
        locked = values_for(workspace.pins(), resolved.model_hashes(), resolved.task)
        evidence = Evidence(bundle=bundle, locked=locked, expect=job.entry.expect)
    if not job.entry.tokenizer and not (job.stored_parent and job.stored_parent.cases):
        pins_at_hand = [pin, *workspace.pins()] if pin else workspace.pins()
        evidence = replace(
            evidence, answers=answers_for(pins_at_hand, resolved.files, resolved.task)
        )
    return Order(job=job, policy=policy, resolved=resolved, evidence=evidence)


def resolved_of(record: Record) -> Resolved:
    return Resolved(
        revision=record.model.revision,
        importer=record.recipe.importer,
        task=record.recipe.task,
        files=record.recipe.files,
        tokenizer_files=record.recipe.tokenizer_files,
        base=record.recipe.base,
        model_files=record.model_files,
    )


def starting_point(store: Store, job: Job) -> Record | None:
    """The stored parent, unless it is rounded and has no float32 values at the job's sizes."""
    parent, exact = job.stored_parent, len(job.exact_passes())
    while parent is not None and len(parent.entry.passes) > exact:
        if parent.cases and job_of_record(parent).pins() == job.pins():
            break
        older = store.readable(parent.model.parent) if parent.model.parent else None
        is_its_own = (
            older is not None
            and older.recipe.files == parent.recipe.files
            and len(older.entry.passes) < len(parent.entry.passes)
            and job.continues(older.entry)
        )
        parent = older if is_its_own else None
    return parent


def _usable_parent(store: Store, job: Job, pin: Pin | None) -> Record | None:
    parent = starting_point(store, job)
    if parent is None or changed_file(parent) is not None:
        return None
    return parent if pin is None or pins.pins_files_of(pin, parent) else None


def _asks_the_same(job: Job, stored: Record) -> bool:
    """Whether the importer would be asked what it was asked for the stored model."""
    keys = (*Requested.__struct_fields__, "trust")
    return all(getattr(job.entry, key) == getattr(stored.entry, key) for key in keys)
