"""`zoo import` for one model, and its `--save`."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from zoo._catalog.catalog import MANIFEST_NAME, Catalog
from zoo._catalog.entry import Entry
from zoo._errors import ZooError, from_os_error
from zoo._events import note
from zoo._host.sources import canonical_source
from zoo._importing.flags import Flags, checked_flags
from zoo._importing.job import Job
from zoo._importing.parents import Importing, import_with_parent
from zoo._importing.pipeline import import_job
from zoo._importing.policy import Policy, on_its_device
from zoo._importing.requested_job import job_for
from zoo._importing.saved_entry import entry_to_save
from zoo._lookup import where_it_belongs
from zoo._model import Model
from zoo._workspace import Workspace


@dataclass(frozen=True)
class Imported:
    model: Model
    manifest: Path
    entry: Entry | None
    """What `--save` has still to write there."""

    def saved(self) -> Model:
        if self.entry is not None:
            from zoo._catalog.saving import save_entry

            save_entry(self.manifest, self.entry)
            note(f"saved {self.entry.name} in {self.manifest}")
        return self.model


def import_one(
    workspace: Workspace, reference: str, flags: Mapping[str, Any], policy: Policy, save: bool
) -> Model:
    given, policy = checked_flags(flags, policy, 1), on_its_device(workspace, policy)
    return import_unsaved(workspace, reference, given, policy, save, import_job).saved()


def import_unsaved(
    workspace: Workspace,
    reference: str,
    flags: Flags,
    policy: Policy,
    save: bool,
    importing: Importing,
) -> Imported:
    target = workspace.project or Catalog(Path(MANIFEST_NAME))
    if save and not target.path.exists():
        workspace = replace(workspace, project=None)
    elif not save:
        workspace = where_it_belongs(workspace, reference)
    job = job_for(workspace, reference, flags)
    entry = entry_to_save(target, job, policy.force) if save else None
    if entry is not None:
        workspace = replace(workspace, project=target.including(entry))
    elif not policy.force:
        _check_no_entry_has_the_name(workspace, job)
    try:
        model = import_with_parent(workspace, job, policy, importing).model
    except OSError as error:
        raise from_os_error(error) from error
    except ZooError as error:
        # A misspelt name passes for a Hub id without an owner, which the Hub then refuses.
        if job.listed is None and job.source.location.remote and "/" not in reference:
            names = [name for catalog in workspace.catalogs for name in catalog.entries]
            for nearest in difflib.get_close_matches(reference, names, n=1, cutoff=0.75):
                raise type(error)(
                    error.message, f"did you mean {nearest}? If not, {error.hint}"
                ) from error
        raise
    return Imported(model, target.path, entry)


def _check_no_entry_has_the_name(workspace: Workspace, job: Job) -> None:
    project = workspace.project
    entry = project.entries.get(job.name) if project else None
    if project and entry and canonical_source(entry.source, project.folder) != job.entry.source:
        workspace.store.readable(job.name)  # A record of a newer zoo is the graver news.
        raise ZooError(
            f"the name {job.name} is taken by an entry of {project.path}, from another source",
            "choose another with --name, or replace that entry with --save --force",
        )
