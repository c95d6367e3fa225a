"""`zoo import`: one model or many, each failure by itself, and `--save`."""

import difflib
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import structs

from zoo._base.addresses import masked
from zoo._base.errors import UsageError, ZooError, from_os_error
from zoo._base.events import listening, note
from zoo._base.scratch import scratch_folder
from zoo._build.build import Executor, make
from zoo._build.flags import Flags, checked_flags, job_for
from zoo._build.job import Job, Policy, on_its_device
from zoo._build.parents import build_with_parent
from zoo._catalog.catalog import MANIFEST_NAME, Catalog
from zoo._catalog.entry import Entry
from zoo._catalog.notation import PRECISIONS, check_name
from zoo._catalog.sources import tokenizer_spelling, with_dtype
from zoo._jobs.station import Station
from zoo._jobs.team import Task, team_for
from zoo._plugins.choice import Choice
from zoo._plugins.discovery import discover
from zoo._plugins.sources import canonical_source, locate
from zoo._runtime.datum import SPOOL_SUFFIX
from zoo._store.names import where_it_belongs
from zoo._store.workspace import Workspace
from zoo._types.model import Model
from zoo._types.specs import ImporterSpec

OnResult = Callable[[str, Model | ZooError], object]


@dataclass(frozen=True)
class Imported:
    model: Model
    manifest: Path
    entry: Entry | None
    """What `--save` has still to write there."""

    def saved(self) -> Model:
        if self.entry is not None:
            from zoo._catalog.save import save_entry

            save_entry(self.manifest, self.entry)
            note(f"saved {self.entry.name} in {self.manifest}")
        return self.model


def import_one(
    workspace: Workspace, reference: str, flags: Mapping[str, Any], policy: Policy, save: bool
) -> Model:
    given, policy = checked_flags(flags, policy, 1), on_its_device(workspace, policy)
    return import_unsaved(workspace, reference, given, policy, save, make).saved()


def import_object(
    workspace: Workspace,
    value: object,
    example: object,
    flags: Mapping[str, Any],
    policy: Policy,
    save: bool,
) -> Model:
    """An object of the caller's reaches the worker as a file, which lasts as long as the import."""
    kind = type(value).__name__
    classes = {f"{one.__module__.partition('.')[0]}.{one.__name__}" for one in type(value).__mro__}
    takers = (spec for spec in discover().specs(ImporterSpec) if classes & {*spec.objects})
    if (spec := next(takers, None)) is None:
        raise UsageError(
            f"no importer takes an object of the type {kind}",
            "give a name, a path, an address, or an instance of torch.nn.Module",
        )
    if save:
        raise UsageError(
            f"zoo.yaml cannot name this {kind}, which lives only in this process",
            "make it in a Python file, and import FILE.py:NAME",
        )
    check_name(name := flags["name"] or kind.lower())
    with scratch_folder() as folder:
        file = Choice(spec).create().capture(value, example, folder)
        reference = f"object:{name}\n{file}"
        return import_one(workspace, reference, {**flags, "name": None}, policy, save)


def import_unsaved(
    workspace: Workspace,
    reference: str,
    flags: Flags,
    policy: Policy,
    save: bool,
    executor: Executor,
) -> Imported:
    target = workspace.project or Catalog(Path(MANIFEST_NAME))
    if save and not target.path.exists():
        workspace = replace(workspace, project=None)
    elif not save:
        workspace = where_it_belongs(workspace, reference)
    job = job_for(workspace, reference, flags)
    _check_data_and_floor(workspace, job, flags, save)
    if save and workspace.data is not None:
        job = replace(job, entry=structs.replace(job.entry, data=str(workspace.data)))
    entry = entry_to_save(target, job, policy.force) if save else None
    if entry is not None:
        workspace = replace(workspace, project=target.including(entry))
    elif not policy.force:
        _check_no_entry_has_the_name(workspace, job)
    try:
        model = build_with_parent(workspace, job, policy, executor).model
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


def _check_data_and_floor(workspace: Workspace, job: Job, flags: Flags, save: bool) -> None:
    if "floor" in flags and job.floors() is None:
        raise UsageError(
            "--floor is for a model in lower precision, and this one has to match exactly",
            "add --dtype, or leave out --floor",
        )
    data = workspace.data_for(job.entry)
    if data is not None and job.listed and not data.exists():
        raise ZooError(f"{job.name}'s data, {data}, does not exist", "mend `data` in zoo.yaml")
    if save and data is not None and data.suffix == SPOOL_SUFFIX:
        raise UsageError("--save needs the data as a file or folder", "give --data its path")


def _check_no_entry_has_the_name(workspace: Workspace, job: Job) -> None:
    project = workspace.project
    entry = project.entries.get(job.name) if project else None
    if project and entry and canonical_source(entry.source, project.folder) != job.entry.source:
        workspace.store.readable(job.name)  # A record of a newer zoo is the graver news.
        raise ZooError(
            f"the name {job.name} is taken by an entry of {project.path}, from another source",
            "choose another with --name, or replace that entry with --save --force",
        )


def import_many(
    workspace: Workspace,
    references: Sequence[str],
    flags: Mapping[str, Any],
    policy: Policy,
    *,
    save: bool,
    jobs: int | None,
    cluster: str | None,
    on_result: OnResult | None,
) -> dict[str, Model | ZooError]:
    references = list(dict.fromkeys(references))
    given = checked_flags(flags, policy, len(references))
    results: dict[str, Model | ZooError] = {}

    def finish(number: int, result: Imported | ZooError) -> None:
        # Saving comes here, so that zoo.yaml gets its entries in the order of the command.
        try:
            outcome = result if isinstance(result, ZooError) else result.saved()
        except ZooError as error:
            outcome = error
        results[references[number]] = outcome
        if on_result is not None:
            on_result(references[number], outcome)

    if cluster is None:
        policy = on_its_device(workspace, policy)
    with team_for(workspace, jobs, cluster) as team:
        side_by_side = team.jobs > 1 or team.remote  # More workers may join.
        tasks = [
            Task(
                reference,
                partial(_import, reference, given, policy, save),
                touches=_touched(workspace, reference, given) if side_by_side else (),
            )
            for reference in references
        ]
        team.run(tasks, finish)
    return results


def _import(reference: str, flags: Flags, policy: Policy, save: bool, station: Station) -> Imported:
    if not station.place:
        return import_unsaved(station.workspace, reference, flags, policy, save, make)
    from zoo._build.cluster import make_on

    policy = replace(policy, device=None) if policy.device == "cpu" else policy
    return import_unsaved(
        station.workspace, reference, flags, policy, save, partial(make_on, station)
    )


def _touched(workspace: Workspace, reference: str, flags: Flags) -> set[Hashable]:
    """The names that it may write, and its source, which a variant shares with its parent."""
    try:
        with listening(lambda _: None):  # The import will say it again.
            job = job_for(workspace, reference, flags)
    except (ZooError, OSError):
        return {reference, reference.partition(":")[0]}  # An earlier import may make that name.
    return {reference, job.name, job.parent or job.name, (job.entry.source, job.entry.file)}


def entry_to_save(target: Catalog, job: Job, force: bool) -> Entry:
    """The job's entry with paths from the zoo.yaml, keeping the spelling of what is there."""
    old = target.entries.get(job.name) if target.path.exists() else None
    entry = job.entry
    if old and canonical_source(old.source, target.folder) != entry.source:
        if not force:
            raise ZooError(
                f"{target.path} already has a {job.name}, from another source",
                "choose another --name, or replace that entry with --force",
            )
        old = None
    changes: dict[str, Any] = {}
    addresses = {
        key: address
        for key, located in (("source", job.source), ("tokenizer", job.tokenizer))
        if located and (address := located.location.address) and masked(address) != address
    }
    for key in ("source", "tokenizer", "bundle", "data"):
        value, written = getattr(entry, key), getattr(old, key, None)
        if written and value and _means(key, written, target) == _means(key, value, target):
            changes[key] = written
        elif address := addresses.get(key):
            changes[key] = address  # Only this would work, so saving refuses it for its secrets.
        elif value and Path(value).is_absolute():
            relative = Path(os.path.relpath(value, target.folder)).as_posix()
            changes[key] = relative if relative.split("/")[0] in (".", "..") else f"./{relative}"
    last = entry.passes[-1] if entry.passes else None
    if last in PRECISIONS and not (old and old.passes == entry.passes):
        changes |= {"passes": entry.passes[:-1], "dtype": last}
    elif old is not None and with_dtype(entry.passes, old.dtype) == entry.passes:
        changes["dtype"] = old.dtype
    if old is not None:
        # A page URL can carry the revision and the file, which then need no keys of their own.
        location = locate(old.source, target.folder).location
        for key in ("revision", "file"):
            if getattr(entry, key) == getattr(location, key):
                changes[key] = getattr(old, key)
    return structs.replace(entry, **changes)


def _means(key: str, text: str, target: Catalog) -> str:
    if (source := canonical_source(text, target.folder)) is None:
        return text
    # The revision of a source has a key of its own, and that of a tokenizer has none.
    return tokenizer_spelling(text, target.folder) if key == "tokenizer" else source
