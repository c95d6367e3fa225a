"""Keeping a build on disk while a command uses it, whatever becomes of its name.

Each folder in `objects/` has one byte of `leases.lock`, so a thousand leases take one descriptor.
The kernel drops them when the process ends.
"""

import os
import sys
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_descriptors: dict[Path, int] | None = None
_opening = threading.Lock()


def lease_until_exit() -> None:
    """For a command. A notebook would keep, for days, the space that its user wants back."""
    global _descriptors
    _descriptors = {}


def lease(folder: Path) -> None:
    if sys.platform != "win32" and _descriptors is not None:
        import fcntl

        with suppress(OSError), _descriptor(folder) as descriptor:
            fcntl.lockf(descriptor, fcntl.LOCK_SH, 1, _byte(folder))


def delete_unless_leased(folder: Path) -> int:
    """The bytes that were freed. Only other processes' leases count."""
    from zoo._base.scratch import delete

    if sys.platform == "win32":
        return delete(folder)
    import fcntl

    with _descriptor(folder) as descriptor:
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _byte(folder))
        except (BlockingIOError, PermissionError):
            return 0
        try:
            return delete(folder)
        finally:
            fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, _byte(folder))


@contextmanager
def _descriptor(folder: Path) -> Iterator[int]:
    path = folder.parents[1] / "leases.lock"
    if _descriptors is None:
        with path.open("a+b") as file:
            yield file.fileno()
        return
    # Closing any descriptor of a file would drop all of this process's locks on it.
    with _opening:
        if path not in _descriptors:
            try:
                _descriptors[path] = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            except OSError:
                _descriptors[path] = os.open(path, os.O_RDONLY)
    yield _descriptors[path]


def _byte(folder: Path) -> int:
    return zlib.crc32(os.fsencode(folder.name)) >> 1
