"""Putting an export's files in place, without harm to what else the folder holds."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from zoo._documents import FORMAT, read_document, write_document
from zoo._errors import ZooError, from_os_error

_LISTING = ".zoo-export.json"


class _Listing(Struct, kw_only=True):
    """The files of the last export, which the next one may replace."""

    format: int = FORMAT
    files: list[str]


@contextmanager
def workroom(target: Path) -> Iterator[Path]:
    """A scratch folder on the target's disk, so that finished files move in by rename."""
    nearest = next(path for path in (target, *target.parents) if path.exists())
    if not nearest.is_dir():
        raise ZooError(f"{nearest} is a file, and an export is a folder", "give -o a folder")
    try:
        with tempfile.TemporaryDirectory(prefix=".zoo-", dir=nearest) as folder:
            yield Path(folder)
    except OSError as error:
        raise from_os_error(error) from error


def deliver(finished: Path, target: Path, *, force: bool) -> tuple[str, ...]:
    names = sorted(path.name for path in finished.iterdir())
    earlier: list[str] = []
    if (target / _LISTING).exists():
        earlier = read_document(target / _LISTING, _Listing, "delete it").files
    in_the_way = [name for name in names if (target / name).exists() and name not in earlier]
    if in_the_way and not force:
        raise ZooError(
            f"{target} already has {', '.join(in_the_way)}, from no earlier export",
            "choose another folder, or overwrite with --force",
        )
    target.mkdir(parents=True, exist_ok=True)
    for path in list(target.iterdir()):
        if path.name in (*earlier, *names):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    write_document(target / _LISTING, _Listing(files=names))
    for name in names:
        (finished / name).rename(target / name)
    return tuple(names)
