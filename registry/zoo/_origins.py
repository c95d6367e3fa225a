"""Whether a stored model came from an entry."""

import os
from pathlib import Path

from zoo._addresses import spelling_hash
from zoo._catalog.catalog import Catalog
from zoo._catalog.entry import Entry
from zoo._store.record import Record, Summary


def is_import_of(record: Record | Summary, entry: Entry, catalog: Catalog) -> bool:
    stored = record.model.source
    if stored == entry.source:
        return True
    joined = f"{catalog.folder}{os.sep}{entry.source}"
    if ".." not in entry.source and stored == os.path.normpath(joined):
        return True  # Without asking the disk, which a thousand entries would feel.
    written = catalog.folder / entry.source
    if Path(stored).is_absolute() and all(map(os.path.exists, (stored, str(written)))):
        # Two projects may each have a ./model.onnx.
        return written.samefile(stored)
    return record.spelling == spelling_hash(entry.source) or stored == os.path.normpath(written)


def source_files(record: Record) -> list[Path]:
    """Where the files that the model was made from and checked against lie on this machine."""
    entry, recipe = record.entry, record.recipe
    found = [Path(entry.bundle)] if entry.bundle else []
    for source, names in ((entry.source, recipe.files), (entry.tokenizer, recipe.tokenizer_files)):
        if source and (path := Path(source)).is_absolute():
            found += [path, *(root_of(path) / name for name in names)]
    return found


def root_of(source: Path) -> Path:
    """Where the names of a local source's files start. To its user, a package is one file."""
    return source if source.is_dir() and source.suffix.lower() != ".mlpackage" else source.parent
