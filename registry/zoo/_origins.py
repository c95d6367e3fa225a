"""Whether a stored model came from an entry, and a source's spelling without its secrets."""

import os
import re
from pathlib import Path

from zoo._catalog.catalog import Catalog
from zoo._catalog.entry import Entry
from zoo._hashing import value_hash
from zoo._store.record import Record, Summary

# In `hf://gpt2@v2` the @ starts a revision.
_USER_INFO = re.compile(r"(?<=://)(?<!hf://)[^/?#]*@")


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


def spelling_hash(source: str) -> str:
    """A password is left out, since a short one could be guessed from its hash."""
    return value_hash(_USER_INFO.sub("", source))


def without_credentials(source: str) -> str:
    """A web address without its user, password and query. Other sources have none."""
    return re.sub(r"\?[^#]*", "", _USER_INFO.sub("", source)) if "://" in source else source
