"""Turning a name or source, with the user's flags, into one thing to import."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import structs

from zoo._catalog.catalog import Catalog
from zoo._catalog.entry import Entry
from zoo._catalog.lock import Requested
from zoo._catalog.notation import check_name
from zoo._contract.specs import ImporterSpec, PassSpec
from zoo._errors import UsageError, ZooError
from zoo._hashing import value_hash
from zoo._host.discovery import discover
from zoo._host.sources import Located, locate
from zoo._host.targets import Choice, choose
from zoo._lookup import entry_from, entry_named, stored_from
from zoo._store.record import Record
from zoo._workspace import Workspace

_CHOOSE_OTHER_FILES = {"revision", "file", "task", "importer"}


@dataclass(frozen=True, kw_only=True)
class Job:
    entry: Entry
    """With the flags applied, and with sources and paths that mean the same from anywhere."""
    source: Located
    tokenizer: Located | None
    requested: Requested
    """As the lock records it, with paths as they were written."""
    spelling: str
    listed: tuple[Catalog, str] | None = None
    """The catalogue and the name under which a lock may pin it."""
    parent: str | None = None
    stored_parent: Record | None = None
    """The parent to start from, where the source need not be read again."""

    @property
    def name(self) -> str:
        return self.entry.name

    def passes(self) -> list[Choice[PassSpec]]:
        return [choose(PassSpec, text) for text in self.entry.passes]

    def pins(self) -> dict[str, int]:
        """The sizes that are fixed, by `dims` or by the pass that does the same."""
        by_pass = (choice.options for choice in self.passes() if choice.spec.name == "pin-dims")
        return self.entry.dims | {dim: int(size) for pins in by_pass for dim, size in pins.items()}


def job_for(workspace: Workspace, reference: str, flags: Mapping[str, Any]) -> Job:
    """`flags` has the keys of an entry. Only those that the user gave are in it."""
    if "name" in flags:
        check_name(flags["name"])
    if "importer" in flags:
        discover().require(ImporterSpec, flags["importer"])
    here = Path.cwd()
    found = entry_named(workspace, reference)
    stored = workspace.store.get(found[1].name if found else reference)
    if found is None and stored is not None and not Path(reference).exists():
        job = job_of_record(stored)
        return _as_variant(_with_flags(job, flags, here), flags, stored.model.name, stored)
    if found is not None:
        job = _with_flags(job_of_entry(*found), flags, here)
        if stored is not None and stored.model.source != job.entry.source:
            stored = None
        return _as_variant(job, flags, found[1].name, stored)
    return _job_of_source(workspace, reference, flags, here)


def job_of_entry(catalog: Catalog, entry: Entry) -> Job:
    return replace(_job(entry, catalog.folder), listed=(catalog, entry.name))


def job_of_record(record: Record) -> Job:
    job = _job(record.entry, Path.cwd())
    return replace(job, spelling=record.spelling, parent=record.model.parent)


def _job_of_source(
    workspace: Workspace, reference: str, flags: Mapping[str, Any], here: Path
) -> Job:
    location = locate(reference, here).location
    found = entry_from(workspace, location.source)
    if found is None:
        job = _job(Entry(name=location.name, source=reference), here)
        plain = [r for r in stored_from(workspace, location.source) if not r.model.passes]
        parent = plain[0].model.name if plain else None
    else:
        job, parent = job_of_entry(*found), found[1].name
        in_the_address = {"revision": location.revision, "file": location.file}
        flags = {key: value for key, value in in_the_address.items() if value} | dict(flags)
    job = _with_flags(job, flags, here)
    if parent is None or flags.get("name") == parent:
        return job
    return _as_variant(job, flags, parent, None)


def _job(entry: Entry, base: Path) -> Job:
    if entry.dtype not in (None, "float32"):
        raise ZooError(
            f"{entry.name} asks for dtype {entry.dtype}, and zoo builds float32 only",
            "remove `dtype` from the entry",
        )
    source = locate(entry.source, base).at(entry.revision)
    tokenizer = locate(entry.tokenizer, base) if entry.tokenizer else None
    requested = Requested(
        source=source.location.source if source.location.remote else entry.source,
        revision=source.location.revision,
        file=entry.file or (source.location.file if source.location.remote else None),
        task=entry.task,
        importer=entry.importer,
        tokenizer=_remote_spelling(tokenizer) or entry.tokenizer,
        inputs=entry.inputs,
    )
    anywhere = structs.replace(
        entry,
        source=source.location.source,
        revision=requested.revision,
        file=requested.file,
        tokenizer=tokenizer and (_remote_spelling(tokenizer) or tokenizer.location.source),
        bundle=entry.bundle and str(base / Path(entry.bundle).expanduser()),
    )
    return Job(
        entry=anywhere,
        source=source,
        tokenizer=tokenizer,
        requested=requested,
        spelling=value_hash(entry.source),
    )


def _remote_spelling(tokenizer: Located | None) -> str | None:
    return tokenizer.location.source if tokenizer and tokenizer.location.remote else None


def _with_flags(job: Job, flags: Mapping[str, Any], here: Path) -> Job:
    changes = dict(flags)
    changes["dims"] = {**job.entry.dims, **flags.get("dims", {})}
    changes["passes"] = (*job.entry.passes, *flags.get("passes", ()))
    if "bundle" in flags:
        changes["bundle"] = str(here / Path(flags["bundle"]).expanduser())
    if "tokenizer" in flags:
        job = replace(job, tokenizer=(tokenizer := locate(flags["tokenizer"], here)))
        changes["tokenizer"] = tokenizer.location.source
    if any(flags[key] != getattr(job.entry, key) for key in _CHOOSE_OTHER_FILES & flags.keys()):
        changes["expect"] = ()  # They were published for the entry as it stands.
    requested = {key: changes[key] for key in Requested.__struct_fields__ if key in changes}
    return replace(
        job,
        entry=structs.replace(job.entry, **changes),
        source=job.source.at(flags.get("revision")),
        requested=structs.replace(job.requested, **requested),
    )


def _as_variant(job: Job, flags: Mapping[str, Any], parent: str, stored: Record | None) -> Job:
    """Passes on the command line make a new model beside the one that they start from."""
    if not flags.get("passes"):
        return job
    if flags.get("name") == parent:
        raise UsageError(f"a variant cannot replace its parent {parent}", "choose another --name")
    suffix = "+".join(text.partition(":")[0] for text in flags["passes"])
    return replace(
        job,
        entry=structs.replace(job.entry, name=flags.get("name", f"{parent}:{suffix}")),
        parent=parent,
        stored_parent=stored if _continues(job, flags, stored) else None,
    )


def _continues(job: Job, flags: Mapping[str, Any], stored: Record | None) -> bool:
    """Whether the job is the stored parent's recipe with only passes and pins added."""
    return (
        stored is not None
        and flags.keys() <= {"name", "passes", "dims", "bundle", "trust"}
        and job.entry.passes == (*stored.entry.passes, *flags["passes"])
        and stored.entry.dims.items() <= job.entry.dims.items()
    )
