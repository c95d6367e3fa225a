"""The cache of downloaded files and unpacked archives. A folder in it is whole, or absent."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from zoo.plugin import ZooError
from zoo_plugins.sources.archives import unpack


def cache_folder() -> Path:
    home = os.environ.get("ZOO_HOME")
    base = Path(home).expanduser().absolute() if home else user_cache_path("zoo", appauthor=False)
    return base / "downloads"


@contextmanager
def staging() -> Iterator[Path]:
    """An empty folder on the cache's disk, from which to publish.

    Its lock tells it from that of a killed process, which the store removes.
    """
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        with (
            tempfile.TemporaryDirectory(prefix=".partial-", dir=cache_folder()) as folder,
            FileLock(Path(folder, "lock")),
        ):
            (work := Path(folder, "work")).mkdir()
            yield work
    except OSError as error:
        raise ZooError(
            f"cannot write to {cache_folder()}: {error.strerror}",
            "free some disk space there, or set ZOO_HOME to another folder",
        ) from None


def publish(staged: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        staged.rename(target)
    except OSError:
        # Folders are named by their content, so whoever came first published the same.
        if not target.is_dir():
            raise


def keep_fresh(folder: Path) -> None:
    """`zoo remove --unused` frees the folders that have not been used for long."""
    with suppress(OSError):
        os.utime(folder)


def unpacked_copy(archive: Path) -> Path:
    """The folder with the files of an archive on this machine."""
    with archive.open("rb") as file:
        target = cache_folder() / "archives" / hashlib.file_digest(file, "sha256").hexdigest()
    keep_fresh(target)
    if not target.is_dir():
        with staging() as stage:
            publish(unpack(archive, stage / "unpacked"), target)
    return target
