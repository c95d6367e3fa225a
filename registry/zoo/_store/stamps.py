"""Which large files still have the hash that they had, known without reading them again.

A stamp is a file's hash with its inode and the time of its last change. The kernel sets that time
at every write, and no program can set it back.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from zoo._documents import FORMAT, read_document, write_document
from zoo._errors import ZooError
from zoo._store.record import StoredFile

ALWAYS_READ_BELOW = 2**20


class _Stamps(Struct, kw_only=True):
    format: int = FORMAT
    stamps: set[str]


def stamp_of(stored: StoredFile, status: os.stat_result) -> str | None:
    if stored.size < ALWAYS_READ_BELOW:
        return None
    return f"{stored.sha256} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"


def known_stamps(folder: Path) -> set[str]:
    with suppress(OSError, ZooError):
        return read_document(_path(folder), _Stamps, "").stamps
    return set()


def keep_stamps(folder: Path, stamps: set[str]) -> None:
    """In a store that cannot be written, the files are read at each use."""
    with suppress(OSError):
        _path(folder).parent.mkdir(parents=True, exist_ok=True)
        write_document(_path(folder), _Stamps(stamps=stamps))


def stamp_as_intact(folder: Path, contents: Mapping[str, StoredFile]) -> None:
    stamps = (stamp_of(stored, (folder / name).stat()) for name, stored in contents.items())
    if large := set(filter(None, stamps)):
        keep_stamps(folder, large)


def _path(folder: Path) -> Path:
    return folder.parents[1] / "cache" / "intact" / f"{folder.name}.json"
