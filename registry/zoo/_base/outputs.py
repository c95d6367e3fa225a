"""Files and folders that a command writes for the user. It replaces only what it wrote itself."""

import os
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from zoo._base.documents import FORMAT, read_document, replace_file, write_document
from zoo._base.errors import UsageError, ZooError, from_os_error
from zoo._base.hashes import file_hash, value_hash
from zoo._base.scratch import scratch_folder, sweep

Kind = Literal["export", "repro"]


def check_not_an_input(output: Path, inputs: Iterable[Path]) -> None:
    """Not even --force allows that."""
    for path in inputs:
        with suppress(OSError):
            if output.samefile(path):
                raise UsageError(
                    f"{output} is an input of this command, and would be overwritten",
                    "choose another path",
                )


def check_replaceable(home: Path, output: Path) -> None:
    """A pipe, a device and an empty file hold nothing to lose."""
    if not output.is_file() or not output.stat().st_size:
        return
    why = "zoo has no record of writing it"
    with suppress(OSError):
        written = _receipt(home, output).read_bytes()
        if written == file_hash(output).encode():
            return
        why = "it has changed since zoo wrote it"
    raise ZooError(
        f"{output} exists, and {why}", "give -o another path, or replace it with --force"
    )


def remember_output(home: Path, output: Path) -> None:
    """With a store that cannot be written, replacing the file will take --force."""
    with suppress(OSError):
        if output.is_file():
            receipt = _receipt(home, output)
            receipt.parent.mkdir(parents=True, exist_ok=True)
            replace_file(receipt, file_hash(output).encode())


def _receipt(home: Path, output: Path) -> Path:
    return home / "written" / value_hash(bytes(output.resolve()))


class _Listing(Struct, kw_only=True):
    """The files of the last export, which the next one may replace while they are unchanged."""

    format: int = FORMAT
    files: list[str]
    hashes: dict[str, list[str]] = {}
    """While an export is moving in, a name may have its old content or its new."""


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
    """Refuse to overwrite a file unless an earlier delivery of this kind left it as it is."""
    _check_free(target, names, kind, _unchanged(target, kind))


def deliver(
    finished: Path, target: Path, kind: Kind, *, force: bool = False, inputs: Iterable[Path] = ()
) -> tuple[str, ...]:
    """`inputs` are what the files were made from, which not even `force` replaces."""
    new = {path.name: _hash_of(path) for path in sorted(finished.iterdir())}
    earlier = _unchanged(target, kind)
    old = [name for name in earlier | new if os.path.lexists(target / name)]
    for path in inputs:
        for name in old:
            if path.resolve().is_relative_to((target / name).resolve()):
                raise UsageError(
                    f"the {kind} is made from {path}, and would replace it", "choose another folder"
                )
    if not force:
        _check_free(target, list(new), kind, earlier)
    target.mkdir(parents=True, exist_ok=True)
    # Whenever this is killed, the next one may replace all it finds, and a graph that is in the
    # folder has its own weights and test data beside it.
    _write_listing(target, kind, earlier, new)
    with scratch_folder(target) as replaced:
        for name in sorted(old, key=_is_a_graph, reverse=True):
            (target / name).rename(replaced / name)
        for name in sorted(new, key=_is_a_graph):
            (finished / name).rename(target / name)
    _write_listing(target, kind, new)
    return tuple(new)


def _check_free(target: Path, names: Sequence[str], kind: Kind, ours: Container[str]) -> None:
    if in_the_way := [n for n in names if os.path.lexists(target / n) and n not in ours]:
        is_edited = set(in_the_way) <= set(_read_listing(target, kind).files)
        why = f"changed since the last {kind}" if is_edited else f"from no earlier {kind}"
        raise ZooError(
            f"{target} already has {', '.join(in_the_way)}, {why}",
            "choose another folder" + ", or overwrite with --force" * (kind == "export"),
        )


def _is_a_graph(name: str) -> bool:
    return name.endswith((".onnx", ".mlpackage"))


def _unchanged(target: Path, kind: Kind) -> dict[str, str]:
    """The hashes of the last delivery's files that are as it left them."""
    listing, found = _read_listing(target, kind), {}
    for path in target.iterdir() if listing.files else ():
        if path.name in listing.files and path.exists() and not path.is_symlink():
            digest = _hash_of(path)
            if listing.hashes:
                is_unchanged = digest in listing.hashes.get(path.name, ())
            else:  # The first release kept no hashes, but wrote its listing last.
                last = max(each.stat().st_mtime_ns for each in _files_in(path) or [path])
                is_unchanged = last <= _listing(target, kind).stat().st_mtime_ns
            if is_unchanged:
                found[path.name] = digest
    return found


def _hash_of(path: Path) -> str:
    if path.is_file():
        return file_hash(path)
    return value_hash({ascii(f.relative_to(path).parts): file_hash(f) for f in _files_in(path)})


def _files_in(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def _read_listing(target: Path, kind: Kind) -> _Listing:
    path = _listing(target, kind)
    return read_document(path, _Listing, "delete it") if path.exists() else _Listing(files=[])


def _write_listing(target: Path, kind: Kind, *states: Mapping[str, str]) -> None:
    names = sorted({name for state in states for name in state})
    hashes = {name: [state[name] for state in states if name in state] for name in names}
    write_document(_listing(target, kind), _Listing(files=names, hashes=hashes))


def _listing(target: Path, kind: Kind) -> Path:
    return target / f".zoo-{kind}.json"
