"""The user's own data, in any of its forms, as one stream of items."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

from zoo._base.errors import UsageError, ZooError
from zoo._base.events import listening, note
from zoo._base.scratch import scratch_folder
from zoo._runtime.datum import ARGUMENTS, SPOOL_SUFFIX, Datum, bad, read_spool, write_spool
from zoo._runtime.messages import with_pictures
from zoo._runtime.request import OWN_FILES
from zoo._runtime.tables import Line, flaw_in, lines_of, looks_like_a_name, rows_of

__all__ = ["Datum", "Source", "count_of", "read_data", "spooled"]

Source = str | os.PathLike[str] | Iterable[Any]
"""A file or folder, `-` for stdin, or the items themselves."""

_FORMS = "give a .txt, .jsonl, .csv, .tsv or .npz file, or a folder of pictures or sounds"
_AS_UTF8 = "save the file as UTF-8; in Excel that is `CSV UTF-8`"
_COLUMNS = "name the columns in the first row: text, text_pair, image or audio"
_PICTURES = "avif bmp gif heic heif jfif jp2 jpe jpeg jpg pbm pgm png pnm ppm tga tif tiff webp"
_SOUNDS = "aac aif aifc aiff amr au caf flac m4a mp3 mp4 oga ogg opus w64 wav wave webm wma"
_KINDS = {f".{suffix}": "image" for suffix in _PICTURES.split()}
_KINDS |= {f".{suffix}": "audio" for suffix in _SOUNDS.split()}
_NO_INPUTS = ("id", "idx", "index", "label", "labels", "unnamed:_0")
_MAY_NAME_FILES = (".jsonl", ".ndjson", ".csv", ".tsv", SPOOL_SUFFIX)
_WORTH_COUNTING = 16 << 20
_LITTER = ("thumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r")


def read_data(source: Source) -> Iterator[Datum]:
    """A bad item comes in its place, with a `fault`. Data that is unusable or empty raises."""
    is_empty = True
    for datum in _of_path(source) if isinstance(source, str | os.PathLike) else of_python(source):
        is_empty = False
        yield datum
    if is_empty:
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the data"
        raise ZooError(f"{'stdin' if name == '-' else name} holds no items", _FORMS)


def count_of(source: Source) -> int | None:
    """For showing progress, where the items can be counted at little cost."""
    if not isinstance(source, str | os.PathLike):
        return len(source) if isinstance(source, Sized) else None
    if source == "-" or not _can_be_reread(path := _existing(source)):
        return None
    if path.stat().st_size > _WORTH_COUNTING:
        return None
    with listening(lambda _: None):
        return sum(1 for _ in read_data(path))


def files_of(data: Path) -> list[Path]:
    """All that decides the items: the data itself, and the pictures and sounds that it names."""
    if data.is_dir():
        return list(_files_in(data))
    named: list[Path | str] = []
    if data.suffix.lower() in _MAY_NAME_FILES:
        with listening(lambda _: None), suppress(ZooError):  # Reading it in earnest will tell.
            for datum in read_data(data):
                media = [datum.arguments.get(kind) for kind in ("image", "audio")]
                with suppress(ZooError):
                    with_pictures(datum.arguments.get("messages", ()), partial(_noted, media))
                named += [datum.path_of(m) for m in media if isinstance(m, str | os.PathLike)]
    return [data, *map(Path, filter(os.path.isfile, named))]


def _noted(media: list[Any], picture: Any) -> Mapping[str, Any]:
    media.append(picture)
    return {}


@contextmanager
def spooled(source: Source | None) -> Iterator[Path | None]:
    """The data as a path that `read_data` takes in any process, and more than once."""
    if source is None:
        yield None
        return
    if (
        isinstance(source, str | os.PathLike)
        and source != "-"
        and _can_be_reread(_existing(source))
    ):
        yield _existing(source)
        return
    with scratch_folder() as folder:
        write_spool(path := folder / f"data{SPOOL_SUFFIX}", read_data(source))
        yield path


def of_python(items: Iterable[Any]) -> Iterator[Datum]:
    """Strings and dicts of `predict`'s arguments, or else paths and PIL's pictures."""
    if isinstance(items, Mapping | bytes) or not isinstance(items, Iterable):
        raise UsageError(
            f"the data is of type {type(items).__name__}", "give a path, or a list of items"
        )
    if hasattr(items, "itertuples"):  # A DataFrame would yield the names of its columns.
        raise UsageError("the data is a DataFrame", 'give frame.to_dict("records")')
    folder = Path.cwd()
    for number, item in enumerate(items, 1):
        place = f"item {number}"
        if isinstance(item, str):
            yield Datum(place, {"text": str(item)}, folder=folder)
        elif isinstance(item, Mapping):
            yield _of_fields(place, item, folder)
        elif isinstance(item, os.PathLike) and (kind := _KINDS.get(Path(item).suffix.lower())):
            yield _of_fields(place, {kind: item}, folder)
        elif hasattr(item, "getbands"):
            yield Datum(place, {"image": item})
        else:
            hint = 'give a string, or a dict such as {"image": ...} or {"audio": ...}'
            yield bad(place, f"it is of type {type(item).__name__}", hint)


def _existing(source: str | os.PathLike[str]) -> Path:
    path = Path(os.path.expanduser(source)).absolute()  # noqa: PTH111 - it never raises
    if not os.fspath(source) or not os.path.exists(path):  # noqa: PTH110 - nor does this
        raise ZooError(
            f"there is no file or folder {os.fspath(source)!r} to read data from", _FORMS
        )
    return path


def _can_be_reread(path: Path) -> bool:
    return (path.is_file() or path.is_dir()) and not str(path).startswith(OWN_FILES)


def holds_arrays(data: Path) -> bool:
    """Whether its items are rows of the graph's inputs."""
    return data.suffix.lower() == ".npz" and not data.is_dir()


def _of_path(source: str | os.PathLike[str]) -> Iterator[Datum]:
    if source == "-":
        yield from _of_text(lines_of(sys.stdin.buffer), "stdin", Path.cwd())
        return
    path = _existing(source)
    try:
        if path.is_dir():
            yield from _of_folder(path)
        elif holds_arrays(path):
            yield from _of_arrays(path)
        elif kind := _KINDS.get(path.suffix.lower()):
            yield Datum(path.name, {kind: path})
        else:
            with path.open("rb") as file:
                yield from _of_file(file, path)
    except OSError as error:
        raise ZooError(f"cannot read {error.filename or path}: {error.strerror}", _FORMS) from error


def _of_file(file: IO[bytes], path: Path) -> Iterator[Datum]:
    suffix, name = path.suffix.lower(), path.name
    if suffix == SPOOL_SUFFIX:
        return read_spool(file)
    if suffix in (".jsonl", ".ndjson"):
        return _of_json_lines(lines_of(file), name, path.parent)
    if suffix in (".csv", ".tsv"):
        return _of_table(lines_of(file), name, path.parent, "," if suffix == ".csv" else "\t")
    if not _can_be_reread(path):  # A pipe.
        return _of_text(lines_of(file), name, Path.cwd())
    if suffix == ".txt":
        return _of_text(lines_of(file), name, path.parent)
    raise UsageError(f"{name} is no form of data that zoo reads", _FORMS)


def _of_text(lines: Iterable[Line], name: str, folder: Path) -> Iterator[Datum]:
    for number, line in lines:
        place = f"{name}, line {number}"
        if flaw := flaw_in(line):
            yield bad(place, flaw, _AS_UTF8)
        elif line.strip():
            yield Datum(place, {"text": line.removesuffix("\n")}, folder=folder)


def _of_json_lines(lines: Iterable[Line], name: str, folder: Path) -> Iterator[Datum]:
    hint = 'write one object on each line, such as {"text": "Some words."}'
    for at, datum in enumerate(_of_text(lines, name, folder)):
        if not at and datum.arguments.get("text", "").strip() in ("[", "{"):
            raise ZooError(f"{name} is one JSON value over many lines, not JSON Lines", hint)
        if datum.fault:
            yield datum
            continue
        try:
            fields = json.loads(datum.arguments["text"], strict=False)
        except (ValueError, RecursionError) as error:
            yield bad(datum.place, f"it is no JSON: {getattr(error, 'msg', error)}", hint)
            continue
        if isinstance(fields, str):
            yield replace(datum, arguments={"text": fields})
        elif isinstance(fields, dict):
            yield _of_fields(datum.place, fields, folder)
        else:
            yield bad(datum.place, "it is no JSON object", hint)


def _of_table(lines: Iterable[Line], name: str, folder: Path, delimiter: str) -> Iterator[Datum]:
    rows = rows_of(lines, delimiter, lambda cell: _key(cell) in ARGUMENTS)
    if (header := next(rows, None)) is None:
        return
    if flaw := header.flaw or flaw_in("".join(header.cells)):
        raise ZooError(f"{name}, line {header.number}: {flaw}", _AS_UTF8)
    if header.number > 1:
        note(f"{name} is read from line {header.number} on")
    if len(header.cells) == 1 and not looks_like_a_name(header.cells[0]):
        note(f"the first row of {name} is no name of a column, so it is read as an item")
        columns, rows = ["text"], chain([header], rows)
    else:
        columns = _columns(header.cells, name)
    for number, cells, flaw in rows:
        place = f"{name}, line {number}"
        if flaw or any(cell.strip() for cell in cells[len(columns) :]):
            flaw = flaw or f"it has {len(cells)} cells, and the first row has {len(columns)}"
            yield bad(place, flaw, 'put quotes around the cell, and double those in it: "a ""b"""')
            continue
        fields = {key: cell for key, cell in zip(columns, cells, strict=False) if cell.strip()}
        if flaw := flaw_in("".join(fields.get(key, "") for key in ARGUMENTS)):
            yield bad(place, flaw, _AS_UTF8)
        elif not any(key in fields for key in ARGUMENTS):
            empty = next(key for key in columns if key in ARGUMENTS)
            yield bad(place, f"its {empty} is empty", "fill the cell, or remove the row")
        else:
            yield _of_fields(place, fields, folder)


def _columns(header: list[str], name: str) -> list[str]:
    columns = [_key(cell) for cell in header]
    for key in ARGUMENTS:
        if columns.count(key) > 1:
            raise ZooError(f"{name} has two columns called {key}", "rename one of them")
    if any(key in ARGUMENTS for key in columns):
        return columns
    named = [at for at, key in enumerate(columns) if key]
    wanted = named if len(named) == 1 else [at for at in named if columns[at] not in _NO_INPUTS]
    if len(wanted) != 1:
        names = ", ".join(header[at].strip() for at in named)
        raise ZooError(f"{name} has no column to read; it has {names[:200]}", _COLUMNS)
    note(f"the column {header[wanted[0]].strip()} of {name} is the text")
    return ["text" if at in wanted else key for at, key in enumerate(columns)]


def _key(name: object) -> str:
    return re.sub(r"[\s-]+", "_", str(name).strip().strip("\"'").lower())


def _of_fields(place: str, given: Mapping[Any, Any], folder: Path) -> Datum:
    fields = {_key(key): value for key, value in given.items() if value is not None}
    arguments = {key: fields.pop(key) for key in ARGUMENTS if key in fields}
    if not arguments:
        has = f"only {', '.join(fields)[:200]}" if fields else "nothing"
        return bad(place, f"it has {has}", "give it a text, an image or an audio, by that name")
    labels = fields.get("labels")  # In many data sets it is the right answer, and no setting.
    if not isinstance(labels, list | tuple) or not all(isinstance(each, str) for each in labels):
        fields.pop("labels", None)
    for kind in ("image", "audio"):
        medium = arguments.get(kind)
        if isinstance(medium, str | os.PathLike):
            arguments[kind] = Datum(place, folder=folder).path_of(medium)
        elif medium is not None and hasattr(medium, "read"):
            arguments[kind] = medium.read()
    return Datum(place, arguments, extras=fields, folder=folder)


def _of_folder(folder: Path) -> Iterator[Datum]:
    others = 0
    for path in _files_in(folder):
        if kind := _KINDS.get(path.suffix.lower()):
            yield Datum(f"{folder.name}/{path.relative_to(folder).as_posix()}", {kind: path})
        else:
            others += 1
    if others:
        note(f"passed over the files of {folder.name} that are no picture or sound: {others}")


def _files_in(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if (real := folder.resolve()) in above:  # A link that leads back up.
        return
    for name in sorted(os.listdir(folder)):  # noqa: PTH208 - names take less room than paths
        if name.startswith(".") or name.lower() in _LITTER:
            continue
        path = folder / name
        yield from _files_in(path, (*above, real)) if path.is_dir() else [path]


def _of_arrays(path: Path) -> Iterator[Datum]:
    from zoo._base.npz import npz_rows

    for number, inputs in enumerate(npz_rows(path), 1):
        yield Datum(f"{path.name}, row {number}", inputs=inputs)
