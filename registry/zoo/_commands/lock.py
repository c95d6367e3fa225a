"""`zoo lock`: resolve entries afresh, and keep what their originals compute."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from zoo._base.errors import Trouble, ZooError
from zoo._base.events import progress
from zoo._build.convert import Reader, read_source
from zoo._build.job import Policy, job_of_entry
from zoo._build.resolve import Order
from zoo._build.transform import draft_of
from zoo._catalog.catalog import MANIFEST_NAME, Catalog
from zoo._catalog.lock import LockedValues, Pin, answers_for, read_lock, values_for, write_lock
from zoo._catalog.notation import suggestion
from zoo._catalog.save import turn_to_write
from zoo._plugins.choice import choose
from zoo._plugins.sources import canonical_source
from zoo._store.cases import Evidence
from zoo._store.names import entry_from
from zoo._store.workspace import Workspace
from zoo._types.model import GraphInfo
from zoo._types.results import LockResult
from zoo._types.specs import ImporterSpec
from zoo._worker.worker import Worker


def lock_entries(workspace: Workspace, names: Sequence[str]) -> dict[str, LockResult | ZooError]:
    """The lock is written after each entry, and an entry that fails keeps its old pin."""
    project = workspace.project
    if project is None:
        raise ZooError(
            f"there is no {MANIFEST_NAME} here or above, so nothing to lock",
            "start one with `zoo import SOURCE --save`",
        )
    chosen = [_entry_name(workspace, project, name) for name in names] or list(project.entries)
    pins = project.pins
    results: dict[str, LockResult | ZooError] = {}
    for name in chosen:
        try:
            pin, detail = _pin(workspace, project, name)
        except ZooError as error:
            results[name] = error
            continue
        old = pins.get(name)
        changed = (
            old is None or structs.replace(old, importer_revision=pin.importer_revision) != pin
        )
        if changed:
            _change_lock(project, {name: pin})
        results[name] = LockResult(
            name=name,
            revision=pin.revision,
            changed=changed,
            reference=pin.values.reference if pin.values else None,
            detail=detail,
            answers=len(pin.answers.items) if pin.answers else 0,
        )
    # Manifests under other names may share the lock, and a failed entry may be a renamed one.
    complete = not any(isinstance(result, ZooError) for result in results.values())
    if complete and not names and project.path.name == MANIFEST_NAME:
        unused = pins.keys() - project.entries.keys()
        if unused or not project.lock_path.exists():
            _change_lock(project, {}, unused)
    return results


def _change_lock(project: Catalog, added: dict[str, Pin], dropped: Collection[str] = ()) -> None:
    """The file is read again, since another command may have pinned an entry meanwhile."""
    with turn_to_write(project.lock_path):
        pins = read_lock(project.lock_path) | added
        write_lock(project.lock_path, {name: pins[name] for name in pins if name not in dropped})


def _entry_name(workspace: Workspace, project: Catalog, reference: str) -> str:
    if reference in project.entries:
        return reference
    found = entry_from(workspace, canonical_source(reference, Path.cwd()) or reference)
    if found is None or found[0] is not project:
        raise ZooError(
            f"{project.path} has no entry called {reference}",
            suggestion(reference, project.entries),
        )
    return found[1].name


def _pin(workspace: Workspace, project: Catalog, name: str) -> tuple[Pin, str | None]:
    job = job_of_entry(project, project.entries[name])
    detail = None
    with workspace.store.staging() as staging, workspace.worker("converting") as worker:
        reader = read_source(worker, job.entry, job.source, job.tokenizer)
        resolved = reader.call(f"reading {job.entry.source}", Reader.resolve)
        own = [project.pins[name]] if name in project.pins else []
        known = [*own, *workspace.pins()]
        values = values_for(known, resolved.model_hashes(), resolved.task)
        answers = None if job.tokenizer else answers_for(known, resolved.files, resolved.task)
        may_answer = answers is None and reader.call("reading it", Reader.may_answer)
        if values is None or may_answer:
            built = reader.call(f"converting {job.entry.source}", Reader.convert, staging)
            try:
                values = values or (
                    _from_the_evaluator(worker, name, built.graphs)
                    if built.already_onnx
                    else reader.call("running the original", Reader.locked_values, built.graphs)
                )
            except ZooError as error:
                if error.trouble is Trouble.FULL_DISK:
                    raise
                detail = f"{error.message} ({error.hint})" if error.hint else error.message
            if values and may_answer:
                order = Order(job=job, policy=Policy(), resolved=resolved, evidence=Evidence())
                model = draft_of(order, job.entry, built).model
                with suppress(ZooError):  # The values still prove its graph.
                    answers = reader.call("running it", Reader.answers, model, None).lasting
    if (base := resolved.base) and not base.remote:  # Another checkout has it at another path.
        base = structs.replace(base, source=base.named)
    pin = Pin(
        entry=job.requested,
        revision=resolved.revision,
        importer=resolved.importer,
        task=resolved.task,
        files=resolved.files,
        model_files=resolved.model_files,
        tokenizer_revision=resolved.tokenizer_revision,
        tokenizer_files=resolved.tokenizer_files,
        base=base,
        values=values,
        answers=answers,
        importer_revision=choose(ImporterSpec, resolved.importer).spec.revision,
    )
    return pin, detail


def _from_the_evaluator(worker: Worker, name: str, graphs: Sequence[GraphInfo]) -> LockedValues:
    from zoo._verify.locked_values import evaluator_values

    progress(f"running {name} in the ONNX reference evaluator")
    return worker.call("computing reference values", evaluator_values, graphs)
