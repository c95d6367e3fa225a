"""The header of a safetensors file.

The safetensors package maps the whole file, which would keep every weight in memory.
"""

from pathlib import Path
from typing import Annotated

import msgspec
import onnx_ir as ir

from zoo.plugin import ZooError
from zoo_importers._pretrained.weights.stored import MOST_AXES, StoredTensor, damaged, dense_strides

_MAX_HEADER = 100_000_000  # The format's own limit.
_DTYPES = {
    "F64": ir.DataType.DOUBLE,
    "F32": ir.DataType.FLOAT,
    "F16": ir.DataType.FLOAT16,
    "BF16": ir.DataType.BFLOAT16,
    "I64": ir.DataType.INT64,
    "I32": ir.DataType.INT32,
    "I16": ir.DataType.INT16,
    "I8": ir.DataType.INT8,
    "U8": ir.DataType.UINT8,
    "BOOL": ir.DataType.BOOL,
}

_Count = Annotated[int, msgspec.Meta(ge=0)]


class _Entry(msgspec.Struct):
    dtype: str
    shape: Annotated[tuple[_Count, ...], msgspec.Meta(max_length=MOST_AXES)]
    data_offsets: tuple[_Count, _Count]


def read_safetensors(path: Path, file: str) -> dict[str, StoredTensor]:
    size = path.stat().st_size
    with path.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        if length > _MAX_HEADER:
            raise damaged(
                file, f"it does not start with a safetensors header of up to {_MAX_HEADER:,} bytes"
            )
        if 8 + length > size:
            raise damaged(file, f"it ends inside its header, after {size} bytes")
        try:
            header = msgspec.json.decode(stream.read(length), type=dict[str, msgspec.Raw])
            header.pop("__metadata__", None)
            entries = {name: msgspec.json.decode(raw, type=_Entry) for name, raw in header.items()}
        except (ValueError, RecursionError) as error:
            raise damaged(file, f"its header cannot be read ({error})") from None

    start = 8 + length
    needed = start + max((entry.data_offsets[1] for entry in entries.values()), default=0)
    if needed > size:
        raise damaged(file, f"it has {size} of {needed} bytes")
    return {name: _tensor(path, file, start, name, entry) for name, entry in entries.items()}


def _tensor(path: Path, file: str, start: int, name: str, entry: _Entry) -> StoredTensor:
    if entry.dtype not in _DTYPES:
        raise ZooError(
            f"{name} in {file} has the type {entry.dtype}, which is not supported",
            "import the model's float32, float16 or bfloat16 weights",
        )
    begin, end = entry.data_offsets
    tensor = StoredTensor(
        path=path,
        offset=start + begin,
        dtype=_DTYPES[entry.dtype],
        shape=entry.shape,
        strides=dense_strides(entry.shape),
    )
    if tensor.span != end - begin:
        raise damaged(file, f"{name} has {end - begin} bytes, and its shape needs {tensor.span}")
    return tensor
