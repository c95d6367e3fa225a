""".npz files: one array for each name."""

import itertools
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from zoo._base.errors import ZooError

_MAX_GROWTH = 200
_ALWAYS_ALLOWED_BYTES = 1 << 30


def read_npz(path: Path) -> dict[str, Any]:
    """The arrays in the file's own order. Pickled ones are refused, since loading runs code."""
    with _opened(path) as (archive, members):
        return {name: _array(archive, member) for name, member in members.items()}


def npz_rows(path: Path) -> Iterator[dict[str, Any]]:
    """Row after row, each with its first axis. An array without axes goes with every row."""
    with _opened(path) as (archive, members):
        counts = {}
        for name, member in members.items():
            with archive.open(member) as stream:
                if shape := _header(stream, member)[0]:
                    counts[name] = shape[0]
        if len({*counts.values()}) > 1:
            told = ", ".join(f"{name} has {count}" for name, count in counts.items())
            raise ZooError(
                f"the arrays of {path.name} differ in their number of rows: {told}",
                "give each array a first axis with one row for each item",
            )
        columns = {name: _rows(archive, member) for name, member in members.items()}
        for _ in range(max(counts.values(), default=int(bool(members)))):
            yield {name: next(rows) for name, rows in columns.items()}


@contextmanager
def _opened(path: Path) -> Iterator[tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]]:
    hint = "write it with numpy.savez(path, name=array, ...)"
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            limit = max(_ALWAYS_ALLOWED_BYTES, _MAX_GROWTH * path.stat().st_size)
            if sum(member.file_size for member in members) > limit:
                raise ValueError(f"it unpacks to more than {limit >> 20:,} MB, the limit")
            if any(each.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA) for each in members):
                # zipfile would unpack it whole, whatever size it declares.
                raise ValueError("it is compressed with bzip2 or LZMA, which numpy never writes")
            yield archive, {each.filename.removesuffix(".npy"): each for each in members}
    except ZooError:
        raise
    except FileNotFoundError as error:
        raise ZooError(f"there is no file {path}", hint) from error
    except Exception as error:  # zipfile and numpy raise a dozen kinds for a damaged file.
        raise ZooError(f"{path} is no usable .npz file: {error}", hint) from error


def _header(stream: IO[bytes], member: zipfile.ZipInfo) -> tuple[tuple[int, ...], bool, Any]:
    """numpy sets aside what the header declares before it reads any data."""
    npy = np.lib.format
    is_first = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(stream)
    if not dtype.hasobject and math.prod(shape) * max(dtype.itemsize, 1) > member.file_size:
        raise ValueError(
            f"{member.filename} declares {dtype}{list(shape)} in {member.file_size:,} bytes"
        )
    return shape, is_fortran, dtype


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Any:
    with archive.open(member) as stream:
        _header(stream, member)
        stream.seek(0)
        return np.lib.format.read_array(stream)


def _rows(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[Any]:
    with archive.open(member) as stream:
        shape, is_fortran, dtype = _header(stream, member)
        if not shape:
            yield from itertools.repeat(_array(archive, member))
        elif not (size := math.prod(shape[1:]) * dtype.itemsize):
            raise ValueError(f"the rows of {member.filename} are empty")
        elif is_fortran or dtype.hasobject:
            yield from (row.copy() for row in _array(archive, member)[:, None])
        else:
            for _ in range(shape[0]):
                yield np.frombuffer(bytearray(stream.read(size)), dtype).reshape(1, *shape[1:])


def write_npz(path: Path, values: Mapping[str, Any], comment: str = "") -> None:
    """numpy.savez, but for any name: it would take `file` for its own argument."""
    with zipfile.ZipFile(path, "w") as archive:
        archive.comment = comment.encode()
        for name, array in values.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array.astype(_storable(array.dtype), copy=False))


def _storable(dtype: np.dtype[Any]) -> Any:
    """The format has no name for bfloat16 and its like, so they are widened without loss."""
    if dtype.kind == "O":
        return str
    if dtype.type.__module__ == "ml_dtypes":
        return np.float32 if "float" in dtype.name else np.int8
    return dtype


def as_arrays(values: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten what is no tensor: a sequence becomes `name.0`, `name.1`, ..., and maps become
    their values, with the keys in `name.keys`."""
    arrays: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, list) and value and isinstance(value[0], Mapping):
            arrays[name] = np.array([[row[key] for key in value[0]] for row in value])
            arrays[f"{name}.keys"] = np.array(list(value[0]))
        elif isinstance(value, list):
            arrays |= as_arrays({f"{name}.{index}": item for index, item in enumerate(value)})
        elif isinstance(value, Mapping):
            arrays[name] = np.array(list(value.values()))
            arrays[f"{name}.keys"] = np.array(list(value))
        elif value is not None:
            arrays[name] = np.asarray(value)
    return arrays
