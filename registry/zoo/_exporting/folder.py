"""Putting an export's files in place, without harm to what else the folder holds."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from msgspec import Struct

from zoo._documents import FORMAT, read_document, write_document
from zoo._errors import ZooError, from_os_error
from zoo._scratch import scratch_folder, sweep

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
        sweep(target.parent)  # An export that was killed before its folder existed worked there.
        with scratch_folder(nearest) as folder:
            yield folder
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
    old = [path.name for path in target.iterdir() if path.name in (*earlier, *names)]
    # Whenever this is killed, the next one may replace all it finds, and a graph that is in the
    # folder has its own weights and test data beside it.
    write_document(_listing(target, kind), _Listing(files=sorted({*old, *names})))
    with scratch_folder(target) as replaced:
        for name in sorted(old, key=_is_a_graph, reverse=True):
            (target / name).rename(replaced / name)
        for name in sorted(names, key=_is_a_graph):
            (finished / name).rename(target / name)
    write_document(_listing(target, kind), _Listing(files=names))
    return tuple(names)


def _is_a_graph(name: str) -> bool:
    return name.endswith((".onnx", ".mlpackage"))


def _delivered(target: Path, kind: Kind) -> list[str]:
    path = _listing(target, kind)
    return read_document(path, _Listing, "delete it").files if path.exists() else []


def _listing(target: Path, kind: Kind) -> Path:
    return target / f".zoo-{kind}.json"
