"""The recipe of a job, and the stored build that already follows it."""

from msgspec import structs
from zoo._types.specs import ImporterSpec
from zoo._types.specs import PassSpec
from zoo._build.resolved import Resolved
from zoo._plugins.discovery import discover
from zoo._plugins.choice import name_of
from zoo._build.job import Job
from zoo._build.job import job_of_record
from zoo._store.integrity import changed_file
from zoo._store.record import Recipe
from zoo._store.record import Record
from zoo._store.store import Store





def recipe_of(job: Job, resolved: Resolved) -> Recipe:
    plugins = discover()
    passes = [name_of(text) for text in job.entry.passes]
    passes += ["pin-dims"] * bool(job.entry.dims)
    revisions = {
        f"pass {spec.name}": spec.revision
        for spec in plugins.specs(PassSpec)
        if spec.kind == "repair" or spec.name in passes
    }
    if importer := plugins.get(ImporterSpec, name_of(resolved.importer)):
        revisions[f"importer {importer.name}"] = importer.revision
    if job.stored_parent is not None:
        revisions |= job.stored_parent.recipe.revisions
    return Recipe(
        files=resolved.files,
        tokenizer_files=resolved.tokenizer_files,
        importer=resolved.importer,
        task=resolved.task,
        inputs=job.entry.inputs,
        dims=job.entry.dims,
        passes=job.entry.passes,
        revisions=revisions,
    )


def stored_build(store: Store, name: str, recipe: Recipe) -> Record | None:
    """A whole build of this recipe, under this name if possible."""
    own = store.readable(name)
    if own is not None and _follows(own, recipe):
        return own
    alike = store.records(mentioning=next(iter(recipe.files.values()), ""))
    return next((record for record in alike if _follows(record, recipe)), None)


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


def _follows(record: Record, recipe: Recipe) -> bool:
    # A plugin that is not installed here does not spoil what it built elsewhere.
    revisions = record.recipe.revisions | recipe.revisions
    same = record.recipe == structs.replace(recipe, revisions=revisions)
    return same and changed_file(record) is None
