"""A variant in lower precision is measured against its parent, so that is imported first."""

from dataclasses import replace

from msgspec import structs

from zoo._build.build import Executor, build, prove_parent
from zoo._build.job import Job, Policy, job_of_entry
from zoo._catalog.entry import Entry
from zoo._store.currency import change_since_import
from zoo._store.names import entry_named
from zoo._store.record import Record
from zoo._store.workspace import Workspace


def build_with_parent(workspace: Workspace, job: Job, policy: Policy, executor: Executor) -> Record:
    """If the variant fails, a parent that came only for its sake goes again."""
    if not job.rounding():
        return build(workspace, job, policy, executor)
    store = workspace.store
    if job.stored_parent is not None:
        parent = prove_parent(workspace, job.stored_parent) if policy.verify else job.stored_parent
        return build(workspace, replace(job, stored_parent=parent), policy, executor)
    job = replace(job, parent=(name := _parent_name(workspace, job)))
    stored = store.readable(name)
    is_other = stored is not None and stored.model.source != job.entry.source
    change = change_since_import(workspace, stored) if stored else None
    is_as_listed = not (is_other or (change and change.in_the_project))
    start = stored.entry if stored and is_as_listed else _listed(workspace, job, name)
    if start is not None and not job.continues(start):
        return build(workspace, job, policy, executor)  # Other flags must not replace the parent.
    entry = start or structs.replace(job.entry, name=name, passes=(), dims={})
    entry = structs.replace(entry, bundle=entry.bundle or job.entry.bundle, trust=job.entry.trust)
    older = stored.model.parent if stored and not is_other else None
    parent_job = replace(job, entry=entry, parent=older, floor=None, backend=None)
    plain = Policy(verify=policy.verify, locked=policy.locked, force=policy.force and is_other)
    # The command's data is for the variant. A parent that is proven already needs no original.
    is_proven = stored is not None and not is_other and not change and stored.cases is not None
    for_parent = replace(workspace, data=None) if is_proven else workspace
    parent = build_with_parent(for_parent, parent_job, plain, executor)
    try:
        return build(workspace, replace(job, stored_parent=parent), policy, executor)
    except Exception:
        if stored is None:
            store.remove(name)
            store.remove_unused()
        raise


def _parent_name(workspace: Workspace, job: Job) -> str:
    """An entry with a `dtype` may name none, and the usual name may be another model's."""
    own = workspace.store.readable(job.name)
    earlier = own.model.parent if own and own.model.source == job.entry.source else None
    name = job.parent or earlier or _plain_entry(job)
    if name is not None and name != job.name:
        stored = workspace.store.readable(name)
        taken = stored is not None and stored.model.source != job.entry.source
        if not taken or job.name.startswith(f"{name}:"):
            return name
    return f"{job.name}:float32"


def _plain_entry(job: Job) -> str | None:
    if job.listed is None:
        return None
    catalog = job.listed[0]
    source = catalog.entries[job.listed[1]].source
    others = (job_of_entry(catalog, e) for e in catalog.entries.values() if e.source == source)
    return next((o.name for o in others if not o.entry.passes and job.continues(o.entry)), None)


def _listed(workspace: Workspace, job: Job, name: str) -> Entry | None:
    found = entry_named(workspace, name)
    entry = job_of_entry(*found).entry if found else None
    return entry if entry and (entry.name, entry.source) == (name, job.entry.source) else None
