"""Sums, extremes and orderings along axes."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from onnx_ir import Value

from zoo_importers.mxnet.network import Network, axis_of, dtype_of, rank
from zoo_importers.mxnet.operators.table import Ints, TypeName, computed_type, operator


def _reduce(
    op_type: str,
    op: Network,
    x: Value,
    *,
    axis: Ints = (),
    keepdims: bool = False,
    exclude: bool = False,
) -> Value:
    named = {axis_of(x, each) for each in axis}
    axes = [at for at in range(rank(x)) if not named or (at in named) != exclude]
    if not axes:
        return x
    # MXNet has no scalars: what is left of everything is a vector of one.
    is_all = len(axes) == rank(x) and not keepdims
    if op_type == "ReduceSum":
        y = op.ReduceSum(x, op.vector(*axes), keepdims=int(keepdims))
    else:
        y = op.node(op_type, x, axes=axes, keepdims=int(keepdims))[0]
    return op.unsqueeze(y, 0) if is_all else y


def _position(
    op_type: str, op: Network, x: Value, *, axis: int | None = None, keepdims: bool = False
) -> Value:
    searched = op.reshape(x, -1) if axis is None else x
    keeps = int(keepdims or rank(searched) == 1)
    y = op.node(op_type, searched, axis=axis_of(searched, axis or 0), keepdims=keeps)[0]
    y = op.cast(y, dtype_of(x))
    return op.reshape(y, *[1] * rank(x)) if axis is None and keepdims else y


operator("sum sum_axis")(partial(_reduce, "ReduceSum"))
operator("mean")(partial(_reduce, "ReduceMean"))
operator("prod")(partial(_reduce, "ReduceProd"))
operator("max max_axis")(partial(_reduce, "ReduceMax"))
operator("min min_axis")(partial(_reduce, "ReduceMin"))
operator("argmax")(partial(_position, "ArgMax"))
operator("argmin")(partial(_position, "ArgMin"))


@operator("argmax_channel")
def argmax_channel(op: Network, x: Value) -> Value:
    return _position("ArgMax", op, x, axis=1)


@operator("norm")
def norm(
    op: Network,
    x: Value,
    *,
    ord: Literal[1, 2] = 2,
    axis: Ints = (),
    keepdims: bool = False,
    out_dtype: TypeName = "float32",
) -> Value:
    y = _reduce(f"ReduceL{ord}", op, x, axis=axis, keepdims=keepdims)
    return op.cast(y, computed_type(out_dtype))


@operator("cumsum _np_cumsum")
def cumsum(
    op: Network, x: Value, *, axis: int | None = None, dtype: TypeName | None = None
) -> Value:
    x = op.reshape(x, -1) if axis is None else x
    x = op.cast(x, computed_type(dtype)) if dtype else x
    return op.CumSum(x, op.constant(axis_of(x, axis or 0)))


@operator("topk")
def top_k(
    op: Network,
    x: Value,
    *,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: Literal["indices", "value", "both"] = "indices",
    is_ascend: bool = False,
    dtype: TypeName = "float32",
) -> Sequence[Value]:
    x = op.reshape(x, -1) if axis is None else x
    axis, dims = axis_of(x, axis or 0), op.dims(x)
    count = k if k > 0 else op.sizes(x)[axis]
    dims[axis] = op.dim(count)
    found = op.node("TopK", x, op.vector(count), axis=axis, largest=int(not is_ascend), outputs=2)
    values, places = (op.shaped(each, dims) for each in found)
    places = op.cast(places, computed_type(dtype))
    return {"indices": [places], "value": [values], "both": [values, places]}[ret_typ]


@operator("sort")
def sort(
    op: Network, x: Value, *, axis: int | None = -1, is_ascend: bool = True
) -> Sequence[Value]:
    return top_k(op, x, axis=axis, k=0, ret_typ="value", is_ascend=is_ascend)


@operator("argsort")
def argsort(
    op: Network,
    x: Value,
    *,
    axis: int | None = -1,
    is_ascend: bool = True,
    dtype: TypeName = "float32",
) -> Sequence[Value]:
    return top_k(op, x, axis=axis, k=0, is_ascend=is_ascend, dtype=dtype)
