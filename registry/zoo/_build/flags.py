"""Turning a name or a source, with the flags of `zoo import`, into a job."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import structs

from zoo._base.addresses import is_address, masked
from zoo._base.errors import UsageError
from zoo._base.events import note
from zoo._build.job import Job, Policy, job_of, job_of_entry, job_of_record
from zoo._catalog.catalog import Catalog
from zoo._catalog.entry import Entry
from zoo._catalog.lock import Requested
from zoo._catalog.notation import PRECISIONS, canonical_dtype, check_name, parse_dim, parse_input
from zoo._catalog.sources import tokenizer_spelling, with_dtype
from zoo._plugins.choice import choose, name_of
from zoo._plugins.sources import canonical_source, locate
from zoo._store.currency import change_since_import, out_of_date
from zoo._store.names import entry_from, entry_named, stored_from
from zoo._store.record import Record
from zoo._store.workspace import Workspace
from zoo._types.specs import ImporterSpec, PassSpec
from zoo._verify.floors import check_floor

_CHOOSE_OTHER_FILES = {"revision", "file", "task", "importer"}


Flags = Mapping[str, Any]
"""The keys of an entry. Only those that the user gave are there."""


def checked_flags(flags: Mapping[str, Any], policy: Policy, models: int) -> Flags:
    """Raises for what is wrong whichever model it is applied to."""
    if policy.locked and not policy.verify:
        raise UsageError("--locked requires a verified import", "leave out --no-verify")
    check_floor(flags.get("floor"))
    given = _given(flags)
    for flag in ("name", "revision", "file", "bundle"):
        if flag in given and models != 1:
            raise UsageError(f"--{flag} suits one model only", "import them one at a time")
    check_bundle(given.get("bundle"))
    if "importer" in given:
        choose(ImporterSpec, given["importer"])
    for text in given.get("passes", ()):
        choose(PassSpec, text)
    return given


def check_bundle(bundle: str | None) -> None:
    if bundle and is_address(bundle):
        raise UsageError(
            f"a bundle is a file or folder on this machine, and {masked(bundle)} is an address",
            "download it, and give its path",
        )


def _given(flags: Mapping[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in flags.items() if value}
    for key in {"bundle", "tokenizer"} & given.keys():
        given[key] = os.fspath(given[key])
    for key in {"inputs", "passes"} & given.keys():
        given[key] = (given[key],) if isinstance(given[key], str) else tuple(given[key])
    if "inputs" in given:
        given["inputs"] = tuple(map(parse_input, given["inputs"]))
    if "dtype" in given:
        given["dtype"] = canonical_dtype(str(given["dtype"]))
        if given["dtype"] not in PRECISIONS:
            raise UsageError(
                f"the dtype cannot be {given['dtype']}", "choose float16, int8 or int4"
            )
    if "dims" in given:
        given["dims"] = dict(parse_dim(f"{dim}={size}") for dim, size in given["dims"].items())
    return given


def job_for(workspace: Workspace, reference: str, flags: Flags) -> Job:
    """An entry's name comes first, then a path that exists, a stored name, and any other source."""
    if "name" in flags:
        check_name(flags["name"])
    if "importer" in flags:
        choose(ImporterSpec, flags["importer"])
    on_disk = os.path.lexists(reference)
    if (found := entry_named(workspace, reference)) is not None:
        if on_disk:
            _note_the_namesake(reference, *found)
        job = job_of_entry(*found)
        stored = workspace.store.readable(job.name)
        is_variant = "passes" in flags or "dtype" in flags
        is_outdated = stored and is_variant and change_since_import(workspace, stored)
        return _from_a_name(job, flags, None if is_outdated else stored)
    if not on_disk and (stored := workspace.store.readable(reference)) is not None:
        change = change_since_import(workspace, stored)
        if change and change.in_the_project:
            raise out_of_date(workspace, stored, change)
        return _from_a_name(job_of_record(stored), flags, None if change else stored)
    return _from_a_source(workspace, reference, flags)


def _note_the_namesake(name: str, catalog: Catalog, entry: Entry) -> None:
    path = canonical_source(f"./{name}", Path.cwd())
    source = canonical_source(entry.source, catalog.folder)
    if path and source and not Path(source).is_relative_to(path):
        note(f"{name} means the entry in {catalog.path}; for the local path, write ./{name}")


def _from_a_name(base: Job, flags: Flags, stored: Record | None) -> Job:
    job = _with_flags(base, flags)
    if job.entry.passes == base.entry.passes:
        return job
    if job.name == base.name and "name" in flags:
        raise _replaces_its_parent(job.name)
    variant = _as_variant(job, flags, base, base.name)
    continues = stored is not None and job.continues(stored.entry)
    return replace(variant, stored_parent=stored if continues else None)


def _from_a_source(workspace: Workspace, reference: str, flags: Flags) -> Job:
    location = locate(reference, Path.cwd()).location
    in_the_address = {"revision": location.revision, "file": location.file}
    asked = {key: value for key, value in in_the_address.items() if value} | dict(flags)
    found = entry_from(workspace, location.source, asked)
    # Saving an int8 variant does not make the source mean that.
    if found is not None and found[1].dtype in (None, "float32", flags.get("dtype")):
        base = job_of_entry(*found)
        # The address may carry credentials that the entry lacks.
        if location.address is not None:
            reachable = replace(base.source.location, address=location.address)
            base = replace(base, source=replace(base.source, location=reachable))
        job, parents = _with_flags(base, asked), [base.name]
    else:
        base = job_of(Entry(name=location.name, source=reference), Path.cwd())
        stored = stored_from(workspace, location.source)
        job, parents = (
            _with_flags(base, flags),
            [r.model.name for r in stored if not r.entry.passes],
        )
    if job.entry.passes == base.entry.passes:
        return job
    if job.rounding():
        if parents and flags.get("name") == parents[0]:
            raise _replaces_its_parent(parents[0])
        parents = parents or [base.name]
    if not parents or flags.get("name") == parents[0]:
        return job
    return _as_variant(job, flags, base, parents[0])


def _replaces_its_parent(name: str) -> UsageError:
    return UsageError(f"a variant cannot replace its parent {name}", "choose another --name")


def _with_flags(job: Job, flags: Flags) -> Job:
    here, entry, changes = Path.cwd(), job.entry, dict(flags)
    changes["dims"] = entry.dims | flags.get("dims", {})
    # A command that was run with --save can be run again.
    dtype, passes = changes.pop("dtype", None), flags.get("passes", ())
    is_repeated = with_dtype(passes, dtype) == entry.passes
    changes["passes"] = entry.passes if is_repeated else with_dtype((*entry.passes, *passes), dtype)
    if "bundle" in flags:
        changes["bundle"] = str(here / Path(flags["bundle"]).expanduser())
    if "tokenizer" in flags:
        job = replace(job, tokenizer=locate(flags["tokenizer"], here))
        changes["tokenizer"] = tokenizer_spelling(flags["tokenizer"], here)
    changes = {key: value for key, value in changes.items() if value != getattr(entry, key)}
    if _CHOOSE_OTHER_FILES & changes.keys():
        changes["expect"] = ()  # They were published for the entry as it stands.
    requested = {key: changes[key] for key in Requested.__struct_fields__ if key in changes}
    return replace(
        job,
        entry=structs.replace(entry, **changes),
        source=job.source.at(flags.get("revision")),
        requested=structs.replace(job.requested, **requested),
    )


def _as_variant(job: Job, flags: Flags, base: Job, parent: str) -> Job:
    """Passes on the command line make a new model beside the one that they start from."""
    added = job.entry.passes[len(base.entry.passes) :]
    suffix = "+".join(name_of(text) for text in added)
    name = flags.get("name", f"{parent}:{suffix}")
    entry = structs.replace(job.entry, name=name)
    return replace(job, entry=entry, parent=parent, floor=None, backend=None)
