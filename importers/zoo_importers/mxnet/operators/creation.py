"""Constants and ranges."""

import math
from functools import reduce

import numpy as np
from onnx_ir import DataType, Value

from zoo_importers.mxnet.network import (
    Network,
    Size,
    axis_of,
    dtype_of,
)
from zoo_importers.mxnet.operators.table import (
    Ints,
    TypeName,
    Unsupported,
    computed_type,
    operator,
)


@operator("_full", ignoring="ctx")
def full(op: Network, *, value: float, shape: Ints = (), dtype: TypeName = "float32") -> Value:
    # MXNet infers a size of 0, the batch of a first state. A size of 1 broadcasts to it.
    fill = op.constant(np.float64(value), computed_type(dtype))
    return op.expand(fill, *(max(size, 1) for size in shape or (1,)))


@operator("_zeros", ignoring="ctx")
@operator("_zeros_without_dtype", ignoring="ctx dtype")
def zeros(op: Network, *, shape: Ints = (), dtype: TypeName = "float32") -> Value:
    return full(op, value=0, shape=shape, dtype=dtype)


@operator("_ones", ignoring="ctx")
def ones(op: Network, *, shape: Ints = (), dtype: TypeName = "float32") -> Value:
    return full(op, value=1, shape=shape, dtype=dtype)


@operator("zeros_like")
def zeros_like(op: Network, x: Value) -> Value:
    return op.expand(op.scalar(0, x), *op.sizes(x))


@operator("ones_like")
def ones_like(op: Network, x: Value) -> Value:
    return op.expand(op.scalar(1, x), *op.sizes(x))


@operator("shape_array")
def shape_array(op: Network, x: Value) -> Value:
    return op.Shape(x)


@operator("size_array")
def size_array(op: Network, x: Value) -> Value:
    return op.unsqueeze(op.Size(x), 0)


@operator("_arange", ignoring="ctx")
def arange(
    op: Network,
    like: Value | None = None,
    *,
    start: float,
    stop: float | None = None,
    step: float = 1,
    repeat: int = 1,
    infer_range: bool = False,
    dtype: TypeName = "float32",
) -> Value:
    if infer_range and stop is None:
        if like is None:
            raise Unsupported("infer_range=True, other than added to a tensor")
        steps = arange_like(op, like, start=start, step=step, repeat=repeat)
        return op.cast(steps, computed_type(dtype))
    start, stop = (0, start) if stop is None else (start, stop)
    count = math.ceil((stop - start) / step) * repeat
    return op.cast(_counted(op, count, start, step, repeat), computed_type(dtype))


@operator("_contrib_arange_like", ignoring="ctx")
def arange_like(
    op: Network,
    x: Value,
    *,
    start: float = 0,
    step: float = 1,
    repeat: int = 1,
    axis: int | None = None,
) -> Value:
    sizes = op.sizes(x) if axis is None else [op.sizes(x)[axis_of(x, axis)]]
    steps = op.cast(_counted(op, reduce(op.times, sizes), start, step, repeat), dtype_of(x))
    if len(sizes) > 1:
        return op.reshape(steps, *sizes)
    if (start, step, repeat) == (0, 1, 1):
        op.counts[steps] = op.dim(sizes[0])
    return steps


def _counted(op: Network, count: Size, start: float, step: float, repeat: int) -> Value:
    steps = op.steps(count)
    steps = op.cast(op.Div(steps, op.constant(repeat)) if repeat > 1 else steps, DataType.FLOAT)
    if (start, step) == (0, 1):
        return steps
    return op.Add(op.Mul(steps, op.scalar(step, steps)), op.scalar(start, steps))
