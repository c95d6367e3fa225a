"""Folders for work under way. What a killed process leaves is removed by the next one.

Each holds `lock`, which its process keeps locked, and `work/`, which is made once it has the lock.
"""

import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_NAME = re.compile(r"\.?zoo-[0-9a-f]{16}")
_SECONDS_TO_TAKE_THE_LOCK = 60


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """An empty folder, hidden in `parent` or else private in the system's temporary folder."""
    place = parent or Path(tempfile.gettempdir())
    sweep(place)
    owner = os.getpid()

    def remove(path: Path) -> None:
        if os.getpid() == owner:  # A fork of this process leaves it alone when it exits.
            shutil.rmtree(path, ignore_errors=True)

    folder = place / f"{'.' if parent else ''}zoo-{os.urandom(8).hex()}"
    try:
        folder.mkdir(mode=0o777 if parent else 0o700)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(place)) from None
    try:
        with (folder / "lock").open("wb") as lock:
            if sys.platform != "win32":
                import fcntl

                with suppress(OSError):  # Where nothing can be locked, nothing is swept either.
                    fcntl.flock(lock, fcntl.LOCK_EX)
            (folder / "work").mkdir()
            try:
                yield folder / "work"
            finally:
                remove(folder / "work")
    finally:
        remove(folder)


def sweep(parent: Path, names: re.Pattern[str] = _NAME) -> int:
    """Remove the scratch folders whose processes are gone. Gives the bytes that were freed."""
    freed = 0
    with suppress(OSError):
        for name in filter(names.fullmatch, os.listdir(parent)):  # noqa: PTH208 - it may be large
            with suppress(OSError):
                freed += _delete_if_abandoned(parent / name)
    return freed


def copy_folder(source: Path | str, target: Path) -> Path:
    """Unlike copytree, it stops at the first error, and a read-only folder's copy is writable."""
    target.mkdir(parents=True, exist_ok=True)
    for path in Path(source).iterdir():
        (copy_folder if path.is_dir() else shutil.copyfile)(path, target / path.name)
    return target


def delete(path: Path) -> int:
    """Remove a file or folder as far as that is allowed. Gives the bytes that were freed."""
    before = _size(path)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            path.unlink()
    return before - _size(path)


def _delete_if_abandoned(folder: Path) -> int:
    if folder.is_symlink():
        return 0
    is_new = time.time() - folder.stat().st_mtime < _SECONDS_TO_TAKE_THE_LOCK
    if is_new and all(path.name == "lock" for path in folder.iterdir()):
        return 0
    if not (folder / "lock").exists():
        return delete(folder)
    if sys.platform == "win32":
        (folder / "lock").unlink()  # Fails while its process has it open.
        return delete(folder)
    import fcntl

    with (folder / "lock").open("r+b", buffering=0) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return delete(folder)


def _size(path: Path) -> int:
    size = 0
    with suppress(OSError):
        for file in path.rglob("*") if path.is_dir() else [path]:
            size += file.lstat().st_size if file.is_file() else 0
    return size
