""".npz files: one array for each name."""

import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zoo._base.errors import ZooError

_MAX_GROWTH = 200
_ALWAYS_ALLOWED_BYTES = 1 << 30


def read_npz(path: Path) -> dict[str, Any]:
    """The arrays in the file's own order. Pickled ones are refused, since loading runs code."""
    hint = "write it with numpy.savez(path, name=array, ...)"
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            limit = max(_ALWAYS_ALLOWED_BYTES, _MAX_GROWTH * path.stat().st_size)
            if sum(member.file_size for member in members) > limit:
                raise ValueError(f"it unpacks to more than {limit >> 20:,} MB, the limit")
            return {each.filename.removesuffix(".npy"): _array(archive, each) for each in members}
    except FileNotFoundError as error:
        raise ZooError(f"there is no file {path}", hint) from error
    except Exception as error:  # zipfile and numpy raise a dozen kinds for a damaged file.
        raise ZooError(f"{path} is no usable .npz file: {error}", hint) from error


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Any:
    """numpy sets aside what the header declares before it reads any data."""
    if member.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        # zipfile would unpack it whole, whatever size it declares.
        raise ValueError("it is compressed with bzip2 or LZMA, which numpy never writes")
    npy = np.lib.format
    with archive.open(member) as stream:
        is_first = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
        if not dtype.hasobject and math.prod(shape) * max(dtype.itemsize, 1) > member.file_size:
            raise ValueError(
                f"{member.filename} declares {dtype}{list(shape)} in {member.file_size:,} bytes"
            )
        stream.seek(0)
        return npy.read_array(stream)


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
