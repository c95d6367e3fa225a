"""Weights that are quantised in blocks: MatMulNBits and GatherBlockQuantized.

The weights stay packed in the file, and a runtime unpacks them as it folds constants.
"""

import math

import numpy as np
import onnx_ir as ir

from zoo.graph import constant_of
from zoo_plugins.passes.lowering.base import Lowering, Results
from zoo_plugins.passes.lowering.site import NotUnderstood, Site
from zoo_plugins.passes.opset_builder import OpsetBuilder

_FLOAT, _BYTES = ir.DataType.FLOAT, ir.DataType.UINT8
_NIBBLES = (ir.DataType.INT4, ir.DataType.UINT4)


class LowerBlockQuantized(Lowering):
    op_types = ("MatMulNBits", "GatherBlockQuantized")

    def expand(self, site: Site) -> Results:
        bits = site.attribute("bits", 4)
        if bits not in (2, 4, 8):
            raise NotUnderstood(f"its weights have {bits} bits")
        return [(_product if site.node.op_type == "MatMulNBits" else _rows)(site, bits)]


def _product(site: Site, bits: int) -> ir.Value:
    site.limit_inputs(6)
    op, (x, packed, scales) = site.op, map(site.required, range(3))
    width, count, block = (site.attribute(name, 0) for name in ("K", "N", "block_size"))
    site.attribute("accuracy_level", 0)  # It allows a kernel to round the input, and no more.
    if site.attribute("weight_prepacked", 0) or site.optional(4) is not None:
        raise NotUnderstood("its weights are in another order")
    if min(width, count, block) < 1:
        raise NotUnderstood("it lacks K, N or block_size")
    offsets = site.optional(3)
    if offsets is not None:
        is_packed = site.dtype(offsets) == _BYTES
        offsets = _unpacked(op, op.reshape(offsets, count, -1), bits if is_packed else 8)
    codes = _unpacked(op, op.reshape(packed, count, -1), bits)
    weights = _dequantized(
        op, codes, op.reshape(scales, count, -1), offsets, 2 ** (bits - 1), width, block
    )
    precision, bias = site.precision(x, scales), site.optional(5)
    product = op.MatMul(precision.widen(x), op.Transpose(weights, perm=[1, 0]))
    return precision.narrow(op.plus(product, None if bias is None else precision.widen(bias)))


def _rows(site: Site, bits: int) -> ir.Value:
    site.limit_inputs(4)
    op, (table, indices, scales) = site.op, map(site.required, range(3))
    axes = site.attribute("gather_axis", 0), site.attribute("quantize_axis", 1)
    block, stored = site.attribute("block_size", 128), site.fixed_size(table, 1)
    if site.rank(table) != 2 or axes not in ((0, 1), (0, -1)) or not block or stored is None:
        raise NotUnderstood("it does not take whole rows of a matrix")
    is_packed, chosen = site.dtype(table) == _BYTES, op.reshape(indices, -1)

    def numbers(value: ir.Value) -> ir.Value:
        if is_packed:
            return _unpacked(op, op.Gather(value, chosen), bits)
        if site.dtype(value) not in _NIBBLES or (tensor := constant_of(value)) is None:
            raise NotUnderstood(f"the type of {value.name} is not understood")
        # Few runtimes have tensors of four bits.
        return op.Cast(op.Gather(op.constant(tensor.numpy().astype(np.int8)), chosen), to=_FLOAT)

    offsets, width = site.optional(3), stored * 8 // bits if is_packed else stored
    rows = _dequantized(
        op,
        numbers(table),
        op.Gather(scales, chosen),
        None if offsets is None else numbers(offsets),
        2 ** (bits - 1) if is_packed else 0,
        width,
        block,
        stored_width=width,
    )
    shape = op.Concat(op.Shape(indices), op.constant([width]), axis=0)
    return op.Cast(op.Reshape(rows, shape), to=site.dtype(scales))


def _unpacked(op: OpsetBuilder, packed: ir.Value, bits: int) -> ir.Value:
    """Rows of bytes as rows of floats. In a byte, the low bits come first."""
    rest = op.Cast(packed, to=_FLOAT)
    if bits == 8:
        return rest
    rest, base, parts = op.unsqueeze(rest, 2), op.constant(2**bits, _FLOAT), []
    for _ in range(8 // bits - 1):
        higher = op.Floor(op.Div(rest, base))
        parts.append(op.Sub(rest, op.Mul(higher, base)))
        rest = higher
    return op.reshape(op.Concat(*parts, rest, axis=2), 0, -1)


def _dequantized(
    op: OpsetBuilder,
    codes: ir.Value,
    scales: ir.Value,
    offsets: ir.Value | None,
    usual_offset: int,
    width: int,
    block: int,
    stored_width: int | None = None,
) -> ir.Value:
    """Rows of `width` weights. Without `stored_width`, the codes fill their last block."""
    blocks = math.ceil(width / block)
    if stored_width is not None and stored_width % block:
        codes = op.Pad(codes, op.constant([0, 0, 0, blocks * block - stored_width]))
    offset = (
        op.constant(usual_offset, _FLOAT)
        if offsets is None
        else op.unsqueeze(op.cut(offsets, 1, 0, blocks), 2)
    )
    centred = op.Sub(op.reshape(codes, 0, blocks, block), offset)
    weights = op.reshape(op.Mul(centred, op.unsqueeze(op.Cast(scales, to=_FLOAT), 2)), 0, -1)
    return op.cut(weights, 1, 0, width) if width % block else weights
