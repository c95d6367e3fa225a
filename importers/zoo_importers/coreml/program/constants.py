"""The types and constants of an ML Program, which lie in the program or in its weight files."""

import math
import posixpath
import struct
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from zoo.plugin import ZooError
from zoo_importers.coreml.features import Message, enum_name

Array: TypeAlias = npt.NDArray[Any]
Shape: TypeAlias = tuple[int | None, ...]
WeightFiles: TypeAlias = Mapping[str, npt.NDArray[np.uint8]]
"""The bytes of each file, by the name that the program has for it."""

_PACKED_BITS = {"UINT1": 1, "UINT2": 2, "UINT3": 3, "UINT4": 4, "UINT6": 6, "INT4": 4}
# What stands before each blob: a mark, its type, its size, and where its data starts.
_BLOB = struct.Struct("<IIQQ")
_BLOB_MARK = 0xDEADBEEF


def stored_dtype(tensor_type: Message) -> np.dtype[Any]:
    name = enum_name(tensor_type, "dataType")
    if name in _PACKED_BITS:
        return np.dtype(np.int8 if name == "INT4" else np.uint8)
    if name.startswith(("FLOAT8", "BFLOAT", "UNUSED")) or not name.isidentifier():
        raise ZooError(f"the type {name} is not supported", "convert the model again in float16")
    return np.dtype("str" if name == "STRING" else name.lower())


def computed_dtype(stored: np.dtype[Any]) -> np.dtype[Any]:
    """Few runtimes have the narrow types, which Core ML uses only to save memory."""
    if stored.kind == "f":
        return np.dtype(np.float32)
    return np.dtype(np.int32) if stored.name in ("int16", "uint16", "uint32") else stored


def shape_of(tensor_type: Message) -> Shape:
    return tuple(
        dim.constant.size if dim.HasField("constant") else None for dim in tensor_type.dimensions
    )


def read_constant(value: Message, weights: WeightFiles) -> Array:
    immediate = value.immediateValue
    if immediate.HasField("list"):
        return np.hstack([read_constant(each, weights) for each in immediate.list.values])
    tensor_type = value.type.tensorType
    dtype = stored_dtype(tensor_type)
    shape = [-1 if size is None else size for size in shape_of(tensor_type)]
    if value.HasField("blobFileValue"):
        data = _blob(value.blobFileValue, weights)
    elif (field := immediate.tensor.WhichOneof("value")) == "bytes":
        data = np.frombuffer(immediate.tensor.bytes.values, np.uint8)
    else:
        listed = getattr(immediate.tensor, field).values if field else []
        return np.array(list(listed), dtype).reshape(shape)
    if bits := _PACKED_BITS.get(enum_name(tensor_type, "dataType")):
        numbers = unpack_bits(data, bits, math.prod(shape)).reshape(shape)
        return (numbers.astype(np.int8) ^ 8) - 8 if dtype.kind == "i" else numbers
    return data.view(dtype).reshape(shape)


def unpack_bits(data: Array, bits: int, count: int) -> Array:
    """The first `count` numbers of `bits` bits each, packed from the lowest bit upwards."""
    if data.size * 8 < count * bits:
        raise ValueError(f"{data.size} bytes cannot hold {count} numbers of {bits} bits")
    if bits == 8:
        return data.ravel()[:count]
    rows = np.unpackbits(data, count=count * bits, bitorder="little").reshape(count, bits)
    numbers = np.zeros(count, np.uint8)
    for place in range(bits):
        numbers |= rows[:, place] << place
    return numbers


def operations_under(block: Message) -> Iterator[Message]:
    for operation in block.operations:
        yield operation
        for inner in operation.blocks:
            yield from operations_under(inner)


def stored_values(block: Message) -> list[Message]:
    """The constants that lie in weight files."""
    values = []
    for operation in operations_under(block):
        values += operation.attributes.values()
        values += [each.value for given in operation.inputs.values() for each in given.arguments]
    return [value for value in values if value.HasField("blobFileValue")]


def _blob(place: Message, weights: WeightFiles) -> Array:
    content = weights[place.fileName]
    header = content[place.offset : place.offset + _BLOB.size].tobytes()
    if len(header) == _BLOB.size:
        mark, _, size, start = _BLOB.unpack(header)
        if mark == _BLOB_MARK and start + size <= content.size:
            return content[start : start + size]
    raise ZooError(
        f"{posixpath.basename(place.fileName)} is truncated or damaged, or is another model's:"
        f" it has no whole weight at byte {place.offset}",
        "copy or download the whole package again",
    )
