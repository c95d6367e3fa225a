"""Finding each tensor's data, in the file or in a sidecar, and checking that it is all there."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
import onnx_ir as ir

from zoo.plugin import Snapshot, ZooError, check_expansion
from zoo_importers.onnx.parsing import FETCH_AGAIN
from zoo_importers.onnx.protos import all_tensors
from zoo_importers.onnx.wiring import EXPORT_AGAIN

_MOST_AXES = 64
_VALUE_FIELDS = [f"{kind}_data" for kind in ("float", "double", "int32", "int64", "uint64")]


def find_sidecars(model: onnx.ModelProto, file: str, snapshot: Snapshot) -> dict[str, str]:
    """The snapshot's name for each location that the graph refers to."""
    locations = dict.fromkeys(
        _placement(tensor, file)[0] for tensor in all_tensors(model) if _is_external(tensor)
    )
    return {location: snapshot.referenced(location, by=file) for location in locations}


def check_tensors(model: onnx.ModelProto, file: str, sidecars: Mapping[str, Path]) -> None:
    sizes = {location: path.stat().st_size for location, path in sidecars.items()}
    external = 0
    for tensor in all_tensors(model):
        dtype = _element_type(tensor, file)
        if len(tensor.dims) > _MOST_AXES or not _is_possible(tensor.dims):
            raise _damaged(file, tensor, f"has the impossible shape {tensor.dims[:_MOST_AXES]}")
        if _is_external(tensor):
            _check_external(tensor, dtype, file, sizes)
            external += _byte_count(tensor, dtype)
        else:
            _check_embedded(tensor, dtype, file)
    # Tensors may share their bytes, and each is stored apart. A file may have several spellings.
    stored = sum({sidecars[location]: size for location, size in sizes.items()}.values())
    check_expansion(f"the external tensors of {file} take", stored, external, EXPORT_AGAIN)


def open_external(tensor: ir.ExternalTensor, sidecars: Mapping[str, Path]) -> ir.ExternalTensor:
    """The same tensor, at the path that the snapshot has vouched for.

    It has no base folder, since onnx-ir would then refuse the links that caches are made of."""
    return ir.ExternalTensor(
        sidecars[str(tensor.location)].absolute(),
        tensor.offset,
        tensor.nbytes,
        tensor.dtype,
        shape=tensor.shape,
        name=tensor.name,
    )


def lazy_external(tensor: ir.ExternalTensor, sidecars: Mapping[str, Path]) -> ir.LazyTensor:
    """A tensor that is streamed from its sidecar when saved, and never refers back to it."""
    return ir.LazyTensor(
        lambda: open_external(tensor, sidecars), tensor.dtype, tensor.shape, name=tensor.name
    )


def _is_possible(shape: Sequence[int]) -> bool:
    """numpy also refuses an empty array whose other sizes overflow."""
    return min(shape, default=0) >= 0 and math.prod(filter(None, shape)) < 2**58


def _is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


def _placement(tensor: onnx.TensorProto, file: str) -> tuple[str, int, int]:
    """The location, offset and length. A length of zero stands for one that is not given."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location")
    if not location or not isinstance(location, str):
        raise _damaged(file, tensor, "is external, and names no readable file")
    try:
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0))
    except ValueError:
        offset = length = -1
    if offset < 0 or length < 0:
        raise _damaged(file, tensor, f"has an impossible offset or length in {location}")
    return location, offset, length


def _element_type(tensor: onnx.TensorProto, file: str) -> ir.DataType:
    if not ir.DataType.UNDEFINED < tensor.data_type <= max(ir.DataType):
        raise ZooError(
            f"{file}: the tensor {tensor.name!r} has the unknown element type {tensor.data_type}",
            "upgrade onnx and onnx-ir, or export the model again",
        )
    return ir.DataType(tensor.data_type)


def _check_external(
    tensor: onnx.TensorProto, dtype: ir.DataType, file: str, sizes: Mapping[str, int]
) -> None:
    if dtype == ir.DataType.STRING:
        raise _damaged(file, tensor, "holds strings, which cannot be external")
    location, offset, length = _placement(tensor, file)
    needed = _byte_count(tensor, dtype)
    if length not in (0, needed):
        raise _wrong_size(file, tensor, dtype, f"{needed:,} bytes", length)
    if offset + needed > sizes[location]:
        raise ZooError(
            f"{location} is truncated, or belongs to another model: it has {sizes[location]:,} "
            f"bytes, and {file} reads the tensor {tensor.name!r} up to byte {offset + needed:,}",
            FETCH_AGAIN,
        )


def _check_embedded(tensor: onnx.TensorProto, dtype: ir.DataType, file: str) -> None:
    if dtype != ir.DataType.STRING and tensor.HasField("raw_data"):
        needed, found, unit = _byte_count(tensor, dtype), len(tensor.raw_data), "bytes"
    else:
        needed, unit = math.prod(tensor.dims), "values"
        field = onnx.helper.tensor_dtype_to_field(dtype)
        if any(len(getattr(tensor, other)) for other in _VALUE_FIELDS if other != field):
            raise _damaged(file, tensor, f"is {dtype.name.lower()}, and has values of another type")
        found = len(getattr(tensor, field))
        if dtype in (ir.DataType.COMPLEX64, ir.DataType.COMPLEX128):
            needed *= 2
        elif dtype != ir.DataType.STRING and dtype.bitwidth in (2, 4):
            needed = _byte_count(tensor, dtype)
    if found != needed:
        raise _wrong_size(file, tensor, dtype, f"{needed:,} {unit}", found)


def _byte_count(tensor: onnx.TensorProto, dtype: ir.DataType) -> int:
    return (math.prod(tensor.dims) * dtype.bitwidth + 7) // 8


def _wrong_size(
    file: str, tensor: onnx.TensorProto, dtype: ir.DataType, needed: str, found: int
) -> ZooError:
    declared = f"{dtype.name.lower()}{list(tensor.dims)}"
    return _damaged(file, tensor, f"is {declared}, which takes {needed}, but has {found:,}")


def _damaged(file: str, tensor: onnx.TensorProto, cause: str) -> ZooError:
    subject = f"the tensor {tensor.name!r}" if tensor.name else "a constant"
    return ZooError(f"{file}: {subject} {cause}", EXPORT_AGAIN)
