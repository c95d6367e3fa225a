"""The entry that `--save` writes for a job."""

import os
from pathlib import Path
from typing import Any

from msgspec import structs

from zoo._addresses import masked
from zoo._catalog.catalog import Catalog
from zoo._catalog.entry import Entry
from zoo._catalog.notation import PRECISIONS
from zoo._errors import ZooError
from zoo._host.sources import canonical_source, locate
from zoo._importing.job import Job, tokenizer_spelling, with_dtype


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
    for key in ("source", "tokenizer", "bundle"):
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
