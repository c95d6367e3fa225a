"""Constants, and the operations that unpack compressed ones. They are computed while importing."""

import math
from collections.abc import Callable

import numpy as np

from zoo_importers.coreml.program.calls import Call
from zoo_importers.coreml.program.constants import Array, unpack_bits


def _shifted_and_scaled(data: Array, offset: Array, scale: Array) -> Array:
    """`scale` has an entry for each block of `data`, and so has `offset` unless it is a number."""
    pairs = list(zip(data.shape, scale.shape, strict=True))
    blocks = data.reshape([part for size, count in pairs for part in (count, size // count)])
    scale, offset = np.broadcast_arrays(scale, offset)
    spread = tuple(range(1, 2 * data.ndim, 2))
    dense = blocks.astype(np.float32)
    dense -= np.expand_dims(offset, spread)
    dense *= np.expand_dims(scale, spread)
    return dense.astype(scale.dtype, copy=False).reshape(data.shape)


def _shift_scale(call: Call, data: Array) -> Array:
    scale, offset = call.array("scale"), call.array("offset", 0)
    if offset.ndim and offset.shape != scale.shape:
        raise ValueError("its offset and its scale differ in shape")
    return _shifted_and_scaled(data, offset, scale)


def _affine(call: Call) -> list[Array]:
    data, axis = call.array("quantized_data"), call.axis(of="quantized_data")
    shape = [-1 if each == axis else 1 for each in range(data.ndim)]
    scale, zero = np.broadcast_arrays(call.array("scale"), call.array("zero_point"))
    return [_shifted_and_scaled(data, zero.reshape(shape), scale.reshape(shape))]


def _lut_to_dense(call: Call) -> list[Array]:
    if "shape" not in call:
        return [_looked_up(call, call.array("indices"))]
    table, shape = call.array("lut"), call.items("shape")
    indices = unpack_bits(call.array("indices"), table.size.bit_length() - 1, math.prod(shape))
    return [table[indices].reshape(shape)]


def _looked_up(call: Call, indices: Array) -> Array:
    """Each block of the indices has its own table, whose entries are vectors."""
    tables = call.array("lut")
    blocks = [
        np.arange(size) // (size // count)
        for size, count in zip(indices.shape, tables.shape[:-2], strict=True)
    ]
    vectors = tables[(*np.ix_(*blocks), indices)]
    axis = call.item("vector_axis", 0) % indices.ndim
    shape = [*indices.shape[:axis], -1, *indices.shape[axis + 1 :]]
    return np.moveaxis(vectors, -1, axis + 1).reshape(shape)


def _sparse_to_dense(call: Call) -> list[Array]:
    mask = call.array("mask")
    if "shape" in call:
        shape = call.items("shape")
        mask = unpack_bits(mask, 1, math.prod(shape)).reshape(shape)
    return [_dense(call.array("nonzero_data"), mask)]


def _dense(numbers: Array, mask: Array) -> Array:
    dense = np.zeros(mask.shape, numbers.dtype)
    dense[mask != 0] = numbers
    return dense


def _lut_to_sparse(call: Call) -> list[Array]:
    mask = call.array("indices_mask")
    dense = _looked_up(call, _dense(call.array("indices_nonzero_data"), mask))
    mask = np.repeat(mask, call.array("lut").shape[-1], call.item("vector_axis", 0))
    return [mask, dense[mask != 0]]


def _sparse_shift_scale(call: Call) -> list[Array]:
    mask = call.array("data_mask")
    return [mask, _shift_scale(call, _dense(call.array("nonzero_data"), mask))[mask != 0]]


def _cast(call: Call) -> list[Array]:
    call.choice("output_dtype", {"fp16": None, "fp32": None})
    return [call.array("source_val")]


CONSTANTS: dict[str, Callable[[Call], list[Array]]] = {
    "const": lambda call: [call.array("val")],
    "constexpr_affine_dequantize": _affine,
    "constexpr_blockwise_shift_scale": lambda call: [_shift_scale(call, call.array("data"))],
    "constexpr_cast": _cast,
    "constexpr_lut_to_dense": _lut_to_dense,
    "constexpr_lut_to_sparse": _lut_to_sparse,
    "constexpr_sparse_blockwise_shift_scale": _sparse_shift_scale,
    "constexpr_sparse_to_dense": _sparse_to_dense,
}
