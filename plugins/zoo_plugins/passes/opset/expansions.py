"""Operators that an older opset lacks, where ONNX has no body or one that will not do.

Its bodies for the normalisations compute their axes, which the older reductions cannot take, or
subtract two large numbers for the variance.
"""

from collections.abc import Callable

import onnx_ir as ir

from zoo_plugins.passes.opset.edit import Edit, Replacement


def _layer_normalization(edit: Edit) -> Replacement:
    op, axes = edit.op, _normalised_axes(edit)
    data, stash = _stashed(edit)
    mean = op.ReduceMean(data, axes=axes)
    centred = op.Sub(data, mean)
    deviation = _root_mean_square(edit, centred, axes, stash)
    result = op.Mul(_cast(edit, op.Div(centred, deviation), stash, edit.dtype(0, 1)), edit.input(1))
    if edit.has_input(2):
        result = op.Add(result, edit.input(2))
    return Replacement([result, mean, op.Reciprocal(deviation)])


def _rms_normalization(edit: Edit) -> Replacement:
    data, stash = _stashed(edit)
    normalised = edit.op.Div(data, _root_mean_square(edit, data, _normalised_axes(edit), stash))
    return Replacement([edit.op.Mul(_cast(edit, normalised, stash, edit.dtype(1)), edit.input(1))])


def _normalised_axes(edit: Edit) -> list[int]:
    axis = edit.get("axis", -1)
    return list(range(axis, 0 if axis < 0 else edit.rank()))


def _stashed(edit: Edit) -> tuple[ir.Value, ir.DataType]:
    """The data, in the type that its statistics are computed in."""
    stash = ir.DataType(edit.get("stash_type", ir.DataType.FLOAT))
    own = edit.dtype(0, 1) if edit.node.op_type == "LayerNormalization" else edit.input(0).dtype
    if own == ir.DataType.DOUBLE and len(edit.node.outputs) == 1:
        stash = own
    return _cast(edit, edit.input(0), own, stash), stash


def _root_mean_square(edit: Edit, data: ir.Value, axes: list[int], dtype: ir.DataType) -> ir.Value:
    op = edit.op
    # Runtimes recognise a normalisation by this Pow, and fuse it again.
    squares = op.ReduceMean(op.Pow(data, op.constant(2, dtype)), axes=axes)
    return op.Sqrt(op.Add(squares, op.constant(edit.get("epsilon", 1e-5), dtype)))


def _cast(edit: Edit, value: ir.Value, source: ir.DataType | None, to: ir.DataType) -> ir.Value:
    return value if source == to else edit.op.Cast(value, to=int(to))


def _softplus(edit: Edit) -> Replacement:
    """ONNX's body, log(exp(x) + 1), is infinite from 89 on."""
    op, x = edit.op, edit.input(0)
    small, one = op.Exp(op.Neg(op.Abs(x))), op.constant(1, edit.dtype(0))
    total = op.Add(small, one)
    # What the sum rounded away is all of the result where x is far below zero.
    rest = op.Add(op.Log(total), op.Div(op.Sub(small, op.Sub(total, one)), total))
    return Replacement([op.Add(op.Relu(x), rest)])


def _cast_like(edit: Edit) -> Replacement:
    return Replacement([edit.op.Cast(edit.input(0), to=int(edit.dtype(1)))])


def _trilu(edit: Edit) -> Replacement:
    op, data = edit.op, edit.input(0)
    zero, one, shape = op.constant(0), op.constant(1), op.Shape(data)
    rows, columns = (op.Range(zero, op.Gather(shape, op.constant(axis)), one) for axis in (-2, -1))
    diagonal = op.Sub(columns, op.Unsqueeze(rows, edit.ints(1)))
    offset = edit.input(1) if edit.has_input(1) else zero
    outside = (op.Less if edit.get("upper", 1) else op.Greater)(diagonal, offset)
    if (dtype := edit.dtype(0)) == ir.DataType.BOOL:
        return Replacement([op.And(data, op.Not(outside))])
    return Replacement([op.Where(outside, op.constant(0, dtype), data)])


EXPANSIONS: dict[str, Callable[[Edit], Replacement]] = {
    "CastLike": _cast_like,
    "LayerNormalization": _layer_normalization,
    "RMSNormalization": _rms_normalization,
    "Softplus": _softplus,
    "Trilu": _trilu,
}
