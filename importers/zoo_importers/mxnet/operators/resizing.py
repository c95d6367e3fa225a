"""Upsampling, bilinear resizing and adaptive pooling."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np
from onnx_ir import DataType, Value

from zoo_importers.mxnet.network import Network, Size, expect_rank
from zoo_importers.mxnet.operators.elementwise import add_n
from zoo_importers.mxnet.operators.shapes import concat
from zoo_importers.mxnet.operators.table import Ints, Unsupported, needed, operator
from zoo_importers.mxnet.operators.windows import deconvolution


@operator("UpSampling", ignoring="num_args workspace")
def upsampling(
    op: Network,
    x: Value,
    *others: Value,
    scale: int,
    sample_type: Literal["nearest", "bilinear"],
    num_filter: int = 0,
    multi_input_mode: Literal["concat", "sum"] = "concat",
) -> Value:
    expect_rank(x, 4)
    if sample_type == "bilinear":
        # The filter is a weight, and may have been trained.
        kernel, stride, pad = ((n, n) for n in (2 * scale - scale % 2, scale, scale // 2))
        return deconvolution(
            op,
            x,
            *others,
            kernel=kernel,
            stride=stride,
            pad=pad,
            num_filter=num_filter,
            num_group=num_filter,
        )
    nearest = partial(op.Resize, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    dims = op.dims(x)
    sides = [op.dimensions.derive(dim, partial(np.multiply, scale)) for dim in dims[2:]]
    y = op.shaped(nearest(x, None, op.constant([1.0, 1.0, scale, scale])), [*dims[:2], *sides])
    rest = [_resized(op, nearest, other, op.sizes(y)[2:]) for other in others]
    return concat(op, y, *rest) if rest and multi_input_mode == "concat" else add_n(op, y, *rest)


@operator("_contrib_BilinearResize2D")
def bilinear_resize(
    op: Network,
    x: Value,
    like: Value | None = None,
    *,
    height: int = 1,
    width: int = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    mode: Literal["size", "like"] = "size",
    align_corners: bool = True,
) -> Value:
    expect_rank(x, 4)
    sides: list[Size] = [height, width]
    if mode == "like":
        expect_rank(needed(like), 4)
        sides = op.sizes(needed(like))[2:]
    elif scale_height is not None and scale_width is not None:
        scales = (scale_height, scale_width)
        sides = [_scaled(op, *pair) for pair in zip(op.sizes(x)[2:], scales, strict=True)]
    elif scale_height is not None or scale_width is not None:
        raise Unsupported("only one of scale_height and scale_width")
    corners = "align_corners" if align_corners else "half_pixel"
    linear = partial(op.Resize, mode="linear", coordinate_transformation_mode=corners)
    return _resized(op, linear, x, sides)


@operator("_contrib_AdaptiveAvgPooling2D")
def adaptive_average(op: Network, x: Value, *, output_size: Ints = ()) -> Value:
    expect_rank(x, 4)
    rows, columns = (output_size * 2 or (1, 1))[:2]
    if rows == columns == 1:
        return op.GlobalAveragePool(x)
    height, width = op.sizes(x)[2:]
    across = op.MatMul(x, op.transpose(_averaging(op, width, columns), 1, 0))
    return op.MatMul(_averaging(op, height, rows), across)


def _averaging(op: Network, size: Size, count: int) -> Value:
    """A matrix [count, size] whose rows average the elements that each bin touches."""
    starts = op.Mul(op.unsqueeze(op.steps(count), 1), op.vector(size))
    places = op.Mul(op.steps(size), op.constant(count))
    after_start = op.Greater(op.Add(places, op.constant(count)), starts)
    before_end = op.Less(places, op.Add(starts, op.vector(size)))
    inside = op.cast(op.And(after_start, before_end), DataType.FLOAT)
    return op.Div(inside, op.ReduceSum(inside, op.vector(1)))


def _scaled(op: Network, size: Size, scale: float) -> Size:
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    exact = op.cast(op.vector(size), DataType.FLOAT)
    return op.cast(op.Mul(exact, op.scalar(scale, exact)), DataType.INT64)


def _resized(op: Network, resize: Callable[..., Value], x: Value, sides: list[Size]) -> Value:
    sizes = [*op.sizes(x)[:2], *sides]
    return op.shaped(resize(x, None, None, op.vector(*sizes)), [op.dim(size) for size in sizes])
