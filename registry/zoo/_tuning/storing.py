"""The model that a tuning starts from, and the variant that it leaves in the store."""

from dataclasses import replace
from pathlib import Path

from msgspec import structs

from zoo._catalog.notation import check_name
from zoo._errors import UsageError, ZooError
from zoo._events import note
from zoo._importing.job import job_of_record
from zoo._importing.pipeline import import_job
from zoo._importing.policy import Policy
from zoo._model import Model
from zoo._store.integrity import intact_model
from zoo._store.record import Record
from zoo._tuning.trial import Trial
from zoo._workspace import Workspace


def parent_to_tune(workspace: Workspace, record: Record) -> Record:
    """Whatever would stop the result from being stored is found here, before the search."""
    model = record.model
    if model.parent is not None and model.name == _tuned_name(model.parent) and model.backend:
        parent = workspace.store.get(model.parent)
        if parent is None:
            raise ZooError(
                f"{model.name} is tuned from {model.parent}, which is no longer imported",
                f"run `zoo import {model.parent}`, or import {model.source} under that name",
            )
        note(f"{model.name} is tuned already, so this starts again from {model.parent}")
        record, model = parent, parent.model
    if model.verification.status == "approximate":
        raise UsageError(
            f"{model.name} is approximate already, and the losses of a tuning would add to its own",
            f"run `zoo tune {model.parent or 'NAME'}` on the model in full precision; "
            "a lower --floor admits more",
        )
    intact_model(record)
    check_name(name := _tuned_name(model.name))
    if (old := workspace.store.readable(name)) is not None and old.model.backend is None:
        raise ZooError(
            f"the name {name} is taken by a model that is no tuning",
            f"free it with `zoo remove {name}`",
        )
    return record


def store_tuned(workspace: Workspace, parent: Record, winner: Trial, floor: float) -> Model:
    """As any variant is imported, so that it has a recipe and a proof like any other."""
    job = job_of_record(parent)
    bundle = job.entry.bundle
    entry = structs.replace(
        job.entry,
        name=_tuned_name(parent.model.name),
        passes=(*job.entry.passes, *winner.passes),
        # One that has gone lives on among the parent's cases.
        bundle=bundle if bundle and Path(bundle).exists() else None,
    )
    job = replace(job, entry=entry, parent=parent.model.name, stored_parent=parent)
    return import_job(workspace, job, Policy(force=True, floor=floor, backend=winner.backend)).model


def _tuned_name(name: str) -> str:
    return f"{name}:tuned"
