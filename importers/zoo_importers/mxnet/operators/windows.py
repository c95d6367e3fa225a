"""Convolution and pooling."""

import math
from functools import partial
from typing import Literal

import numpy as np
from onnx_ir import Value

from zoo_importers.mxnet.dimensions import Dim, Misfit
from zoo_importers.mxnet.network import (
    Network,
    Size,
    expect_rank,
    rank,
)
from zoo_importers.mxnet.operators.table import (
    Ints,
    Unsupported,
    needed,
    operator,
)

Layout = Literal["NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"]

_KERNEL_CHOICE = "workspace cudnn_tune cudnn_off"
_AXIS_ROLES = {1: ["length"], 2: ["height", "width"], 3: ["depth", "height", "width"]}


@operator("Convolution Convolution_v1", ignoring=_KERNEL_CHOICE)
def convolution(
    op: Network,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    kernel: Ints,
    num_filter: int,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_group: int = 1,
    no_bias: bool = False,
    layout: Layout = "NCHW",
) -> Value:
    stride, dilate, pad = _each(kernel, stride, 1), _each(kernel, dilate, 1), _each(kernel, pad, 0)
    x, weight = _channels_first(op, x, layout), _channels_first(op, weight, layout)
    op.expect_weight(weight, num_filter, None, *kernel)
    op.expect_weight(bias, num_filter)
    batch, _, *sides = _picture(op, x, len(kernel), op.times(op.sizes(weight)[1], num_group))
    y = op.Conv(
        x,
        weight,
        *([] if no_bias else [needed(bias)]),
        kernel_shape=kernel,
        strides=stride,
        dilations=dilate,
        pads=pad * 2,
        group=num_group,
    )
    spans = [(k - 1) * d + 1 - 2 * p for k, d, p in zip(kernel, dilate, pad, strict=True)]
    op.shaped(y, [batch, num_filter, *_windowed(op, sides, spans, stride)])
    return _as_laid_out(op, y, layout)


@operator("Deconvolution", ignoring=_KERNEL_CHOICE)
def deconvolution(
    op: Network,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    kernel: Ints,
    num_filter: int,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    adj: Ints = (),
    target_shape: Ints = (),
    num_group: int = 1,
    no_bias: bool = True,
    layout: Literal["NCW", "NCHW", "NCDHW"] = "NCHW",
) -> Value:
    stride, dilate = _each(kernel, stride, 1), _each(kernel, dilate, 1)
    pad, adj = _each(kernel, pad, 0), _each(kernel, adj, 0)
    op.expect_weight(weight, None, num_filter // num_group, *kernel)
    op.expect_weight(bias, num_filter)
    batch, _, *sides = _picture(op, x, len(kernel), op.sizes(weight)[0])
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilate, strict=True)]
    if any(target_shape):
        known = [side for side in sides if isinstance(side, int)]
        if len(known) < len(sides):
            raise Misfit("target_shape needs an input of a fixed size")
        axes = zip(known, stride, spans, target_shape, strict=True)
        excess = [(side - 1) * step + span - target for side, step, span, target in axes]
        pad, adj = tuple((e + 1) // 2 for e in excess), tuple(e % 2 for e in excess)
    y = op.ConvTranspose(
        x,
        weight,
        *([] if no_bias else [needed(bias)]),
        kernel_shape=kernel,
        strides=stride,
        dilations=dilate,
        pads=pad * 2,
        output_padding=adj,
        group=num_group,
    )

    def grown(at: int) -> Dim:
        extra = spans[at] - 2 * pad[at] + adj[at]
        return op.dimensions.derive(sides[at], lambda size: (size - 1) * stride[at] + extra)

    return op.shaped(y, [batch, num_filter, *map(grown, range(len(kernel)))])


@operator("Pooling Pooling_v1", ignoring="cudnn_off")
def pooling(
    op: Network,
    x: Value,
    *,
    kernel: Ints = (),
    pool_type: Literal["max", "avg", "sum", "lp"] = "max",
    global_pool: bool = False,
    pooling_convention: Literal["valid", "full"] = "valid",
    stride: Ints = (),
    pad: Ints = (),
    p_value: Literal[1, 2, 3] = 2,
    count_include_pad: bool = True,
    layout: Layout = "NCHW",
) -> Value:
    x = _channels_first(op, x, layout)
    if pool_type == "lp":
        x = op.Pow(x, op.scalar(p_value, x))
    if global_pool:
        expect_rank(x, 3, 4, 5)
        _picture(op, x, rank(x) - 2)
        if pool_type in ("max", "avg"):
            y = op.GlobalMaxPool(x) if pool_type == "max" else op.GlobalAveragePool(x)
        else:
            y = op.ReduceSum(x, op.vector(*range(2, rank(x))))
    else:
        stride, pad = _each(kernel, stride, 1), _each(kernel, pad, 0)
        batch, channels, *sides = _picture(op, x, len(kernel))
        # Padding the end says what ONNX's ceil_mode does not: the last window is never dropped.
        reach = stride if pooling_convention == "full" else (1,) * len(kernel)
        end = tuple(p + extra - 1 for p, extra in zip(pad, reach, strict=True))
        if pool_type == "max":
            y = _largest(op, x, kernel, stride, pad + end)
        elif pool_type == "avg":
            y = _average(op, x, kernel, stride, pad, end, count_include_pad)
        else:
            y = op.AveragePool(_padded(op, x, pad + end, 0), kernel_shape=kernel, strides=stride)
            y = op.Mul(y, op.scalar(math.prod(kernel), y))
        spans = [k - p - e for k, p, e in zip(kernel, pad, end, strict=True)]
        op.shaped(y, [batch, channels, *_windowed(op, sides, spans, stride)])
    if pool_type == "lp":
        y = op.Mul(op.Sign(y), op.Pow(op.Abs(y), op.scalar(1 / p_value, y)))
    return _as_laid_out(op, y, layout)


@operator("ROIPooling")
def roi_pooling(
    op: Network, x: Value, rois: Value, *, pooled_size: tuple[int, int], spatial_scale: float
) -> Value:
    _picture(op, x, 2)
    op.expect(rois, None, 5)
    return op.MaxRoiPool(x, rois, pooled_shape=pooled_size, spatial_scale=spatial_scale)


def _largest(op: Network, x: Value, kernel: Ints, stride: Ints, pads: Ints) -> Value:
    if _within(pads, kernel):
        return op.MaxPool(x, kernel_shape=kernel, strides=stride, pads=pads)
    lowest = float(np.finfo(np.float32).min)
    return op.MaxPool(_padded(op, x, pads, lowest), kernel_shape=kernel, strides=stride)


def _average(
    op: Network, x: Value, kernel: Ints, stride: Ints, pad: Ints, end: Ints, counts_pad: bool
) -> Value:
    pool = partial(op.AveragePool, kernel_shape=kernel, strides=stride)
    if pad == end and _within(pad + end, kernel):
        return pool(x, pads=pad + end, count_include_pad=int(counts_pad))
    if counts_pad:
        # What reaches past the stated padding is never counted.
        x = _padded(op, x, pad * 2, 0)
        pad, end = (0,) * len(pad), tuple(e - p for e, p in zip(end, pad, strict=True))
    if _within(pad + end, kernel):
        return pool(x, pads=pad + end)
    ones = op.expand(op.scalar(1, x), 1, 1, *op.sizes(x)[2:])
    return op.Div(pool(_padded(op, x, pad + end, 0)), pool(_padded(op, ones, pad + end, 0)))


def _within(pads: Ints, kernel: Ints) -> bool:
    """onnxruntime takes no padding that a whole window fits in."""
    return all(pad < size for pad, size in zip(pads, kernel * 2, strict=True))


def _padded(op: Network, x: Value, pads: Ints, fill: float) -> Value:
    half = len(pads) // 2
    widths = (0, 0, *pads[:half], 0, 0, *pads[half:])
    return op.Pad(x, op.vector(*widths), op.scalar(fill, x)) if any(pads) else x


def _picture(op: Network, x: Value, sides: int, channels: Size | None = None) -> list[Dim]:
    op.expect(x, None, None if channels is None else op.dim(channels), *[None] * sides)
    op.dimensions.name(op.dims(x), "batch", "channels", *_AXIS_ROLES[sides])
    return op.dims(x)


def _windowed(op: Network, sides: list[Dim], spans: list[int], stride: Ints) -> list[Dim]:
    def count(at: int) -> Dim:
        return op.dimensions.derive(sides[at], lambda size: (size - spans[at]) // stride[at] + 1)

    return [count(at) for at in range(len(sides))]


def _each(kernel: Ints, given: Ints, default: int) -> Ints:
    """One for each axis of the kernel, and none below the default."""
    if len(kernel) not in _AXIS_ROLES or len(given) not in (0, len(kernel)):
        raise Unsupported(f"kernel={kernel} beside a stride, dilate or pad of {given}")
    if min(given, default=default) < default:
        raise Unsupported(f"a stride, dilate or pad of {given}")
    return given or (default,) * len(kernel)


def _channels_first(op: Network, x: Value, layout: Layout) -> Value:
    last = len(layout) - 1
    return op.transpose(x, 0, last, *range(1, last)) if layout.endswith("C") else x


def _as_laid_out(op: Network, y: Value, layout: Layout) -> Value:
    return op.transpose(y, 0, *range(2, len(layout)), 1) if layout.endswith("C") else y
