"""Folders that cross between machines, in pieces. A cluster's worker keeps them by their hashes."""

import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from zoo._base.errors import ZooError
from zoo._base.hashes import file_hash, value_hash
from zoo._jobs.station import Station
from zoo._store.integrity import contents_of
from zoo._store.record import Record, StoredFile
from zoo._types.model import GraphInfo

PIECE_BYTES = 4 << 20
_SECONDS_UNTIL_ABANDONED = 24 * 3600

Contents = Mapping[str, StoredFile]
Piece = list[tuple[str, int, int]]
"""Parts of files, each as its name, offset and size. Small files share a piece."""


def contents_to_send(folder: Path, names: Iterable[str] | None) -> Contents:
    if names is None:
        return contents_of(folder)
    return {n: StoredFile((folder / n).stat().st_size, file_hash(folder / n)) for n in names}


def pieces_of(contents: Contents) -> Iterator[Piece]:
    piece: Piece = []
    room = PIECE_BYTES
    for name, file in contents.items():
        for offset in range(0, file.size or 1, PIECE_BYTES):
            if (size := min(PIECE_BYTES, file.size - offset)) > room:
                yield piece
                piece, room = [], PIECE_BYTES
            piece.append((name, offset, size))
            room -= size
    if piece:
        yield piece


def read_piece(_: Station, folder: Path, piece: Piece) -> list[bytes]:
    parts = []
    for name, offset, size in piece:
        with (folder / name).open("rb") as file:
            file.seek(offset)
            parts.append(file.read(size))
    return parts


def write_piece(_: Station, folder: Path, piece: Piece, parts: list[bytes]) -> None:
    """Pieces come in their order."""
    for (name, _offset, _size), part in zip(piece, parts, strict=True):
        if not (path := folder / name).resolve().is_relative_to(folder.resolve()):
            raise ZooError(f"the file {name} leads outside its folder", "check the cluster")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(part)


def check_arrival(folder: Path, contents: Contents) -> None:
    found = contents_of(folder)
    for name in {**contents, **found}:
        if found.get(name) != contents.get(name):
            raise ZooError(
                f"{name} changed on its way between the machines: its SHA-256 differs",
                "run the command again",
            )


def find_parcel(station: Station, contents: Contents, token: str) -> tuple[Path, bool]:
    """The folder that has these files, or else one to write them to. True for the first."""
    if (folder := _folder_for(station, contents)).is_dir():
        if contents_of(folder) == contents:
            return folder, True
        shutil.rmtree(folder, ignore_errors=True)
    for partial in folder.parent.glob("*.partial"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > _SECONDS_UNTIL_ABANDONED:
                shutil.rmtree(partial)
    (partial := folder.with_name(f"{token}.partial")).mkdir(parents=True)
    return partial, False


def seal_parcel(station: Station, partial: Path, contents: Contents) -> Path:
    try:
        check_arrival(partial, contents)
        return keep_parcel(station, partial, contents)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def keep_parcel(station: Station, folder: Path, contents: Contents) -> Path:
    """Move a folder of this store's disk to where `find_parcel` looks."""
    kept = _folder_for(station, contents)
    if kept == folder:
        return kept
    if kept.is_dir() and contents_of(kept) != contents:
        shutil.rmtree(kept, ignore_errors=True)
    kept.parent.mkdir(parents=True, exist_ok=True)
    try:
        folder.rename(kept)
    except OSError:
        if not kept.is_dir():  # Whoever came first brought the same.
            raise
    return kept


def graphs_in(folder: Path, graphs: Iterable[GraphInfo]) -> tuple[GraphInfo, ...]:
    """With forward slashes, since the folder may be on another system."""
    return tuple(structs.replace(g, path=(folder / Path(g.path).name).as_posix()) for g in graphs)


def relocated(record: Record, folder: Path, cases: Path | None) -> Record:
    graphs = graphs_in(folder, record.model.graphs)
    model = structs.replace(record.model, path=folder.as_posix(), graphs=graphs)
    return structs.replace(record, model=model, cases=cases.as_posix() if cases else None)


def _folder_for(station: Station, contents: Contents) -> Path:
    return station.workspace.store.cache / "cluster" / value_hash(contents)
