"""Which project a name belongs to.

Projects share one store. The names of a project's entries, and of their variants, are its own.
Any other name is common to all.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from zoo._base.addresses import masked, spelling_hash
from zoo._base.hashes import value_hash
from zoo._catalog.catalog import Catalog
from zoo._catalog.entry import Entry
from zoo._store.record import Record, Summary

R = TypeVar("R", bound=Record | Summary)

BUILD_KEYS = ("revision", "file", "task", "importer", "tokenizer", "inputs", "dims", "passes")
"""With the source and the dtype, the keys of an entry that shape its model."""


def entry_behind(project: Catalog | None, name: str) -> Entry | None:
    """The entry of this name, or the one that a variant such as `NAME:int8` is named after."""
    while project is not None and name:
        if name in project.entries:
            return project.entries[name]
        name = name.rpartition(":")[0]
    return None


def entry_stamp(entry: Entry) -> str:
    written = [getattr(entry, key) for key in BUILD_KEYS if key != "tokenizer"]
    sources = [spelling_hash(text) for text in (entry.source, entry.tokenizer or "")]
    return value_hash([*sources, *written, entry.dtype])


def is_anothers(record: Record | Summary, project: Catalog | None) -> bool:
    """Whether it belongs to another project, and that has not moved or gone."""
    owner = record.project
    return owner is not None and owner != (project and project.id) and os.path.exists(owner)  # noqa: PTH110


def meant_by(project: Catalog | None, namesakes: Iterable[R]) -> R | None:
    """Of the records of one name, the one that this project means by it."""
    usable = []
    for record in namesakes:
        entry = entry_behind(project, record.model.name)
        if record.project == (project.id if project and entry else None):
            return record
        # It may be from before the entry was written, or from before the project moved.
        must_match = entry and (entry.name == record.model.name or record.model.parent)
        if not is_anothers(record, project) and (
            not (project and entry and must_match) or is_import_of(record, entry, project)
        ):
            usable.append(record)
    return min(usable, key=lambda record: record.project or "", default=None)


def is_import_of(record: Record | Summary, entry: Entry, catalog: Catalog) -> bool:
    stored = record.model.source
    if stored == masked(entry.source):
        return True
    written = catalog.folder / os.path.expanduser(entry.source)  # noqa: PTH111
    if stored == os.path.normpath(written):
        return True
    if Path(stored).is_absolute() and os.path.exists(stored):  # noqa: PTH110
        # Two projects may each have a ./model.onnx.
        return os.path.exists(written) and written.samefile(stored)  # noqa: PTH110
    if record.spelling != spelling_hash(entry.source):
        return False
    if record.project in (None, catalog.id) or not Path(stored).is_absolute():
        return True
    # Its project has moved or gone, and only files or their hashes can show that this is the one.
    pin = catalog.pins.get(entry.name)
    return os.path.exists(written) or (pin is not None and pin.files == record.recipe.files)  # noqa: PTH110
