"""`zoo import` for one model, with its flags and `--save`."""

import difflib
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import structs

from zoo._catalog.catalog import MANIFEST_NAME, Catalog
from zoo._catalog.entry import Entry
from zoo._catalog.notation import PRECISIONS, canonical_dtype, parse_dim, parse_input
from zoo._contract.specs import ImporterSpec, PassSpec
from zoo._errors import UsageError, ZooError, from_os_error
from zoo._events import note
from zoo._host.sources import canonical_source, locate
from zoo._host.targets import choose
from zoo._importing.job import Job, tokenizer_spelling, with_dtype
from zoo._importing.parents import Importing, import_with_parent
from zoo._importing.pipeline import import_job
from zoo._importing.policy import Policy, on_its_device
from zoo._importing.references import Flags, job_for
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
    job = job_for(workspace, reference, flags)
    entry = _entry_to_save(target, job, policy.force) if save else None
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


def checked_flags(flags: Mapping[str, Any], policy: Policy, models: int) -> Flags:
    """Raises for what is wrong whichever model it is applied to."""
    if policy.locked and not policy.verify:
        raise UsageError("--locked requires a verified import", "leave out --no-verify")
    given = _given(flags)
    for flag in ("name", "revision", "file", "bundle"):
        if flag in given and models != 1:
            raise UsageError(f"--{flag} suits one model only", "import them one at a time")
    if "importer" in given:
        choose(ImporterSpec, given["importer"])
    for text in given.get("passes", ()):
        choose(PassSpec, text)
    return given


def _given(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that were set, in the types that an entry has."""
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
            raise UsageError(f"the dtype cannot be {given['dtype']}", "choose float16 or int8")
    if "dims" in given:
        given["dims"] = dict(parse_dim(f"{dim}={size}") for dim, size in given["dims"].items())
    return given


def _entry_to_save(target: Catalog, job: Job, force: bool) -> Entry:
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
    for key in ("source", "tokenizer", "bundle"):
        value, written = getattr(entry, key), getattr(old, key, None)
        if written and value and _means(key, written, target) == _means(key, value, target):
            changes[key] = written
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
