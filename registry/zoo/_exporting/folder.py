"""Putting an export's files in place, without harm to what else the folder holds."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from msgspec import Struct

from zoo._documents import FORMAT, read_document, write_document
from zoo._errors import ZooError, from_os_error

Kind = Literal["export", "repro"]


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


def check_free(target: Path, names: Sequence[str], kind: Kind) -> None:
    """Refuse to overwrite a file unless an earlier delivery of this kind wrote it."""
    earlier = _delivered(target, kind)
    if in_the_way := [name for name in names if (target / name).exists() and name not in earlier]:
        raise ZooError(
            f"{target} already has {', '.join(in_the_way)}, from no earlier {kind}",
            "choose another folder" + ", or overwrite with --force" * (kind == "export"),
        )


def deliver(finished: Path, target: Path, kind: Kind, *, force: bool = False) -> tuple[str, ...]:
    names, earlier = sorted(path.name for path in finished.iterdir()), _delivered(target, kind)
    if not force:
        check_free(target, names, kind)
    target.mkdir(parents=True, exist_ok=True)
    for path in list(target.iterdir()):
        if path.name in (*earlier, *names):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    write_document(_listing(target, kind), _Listing(files=names))
    for name in names:
        (finished / name).rename(target / name)
    return tuple(names)


def _delivered(target: Path, kind: Kind) -> list[str]:
    path = _listing(target, kind)
    return read_document(path, _Listing, "delete it").files if path.exists() else []


def _listing(target: Path, kind: Kind) -> Path:
    return target / f".zoo-{kind}.json"
