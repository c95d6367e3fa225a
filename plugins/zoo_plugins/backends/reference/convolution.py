"""Convolutions as one matrix product for each place in the kernel."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo_plugins.backends.reference.kernel import Node, operator, widened
from zoo_plugins.backends.reference.windows import Axis, padded, slide, split_padding, taps


def conv(
    node: Node,
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None = None,
    *,
    group: int,
    **window: Any,
) -> np.ndarray:
    batch, channels = x.shape[:2]
    filters, per_group = weight.shape[:2]
    if channels != per_group * group:
        raise ValueError(f"the input has {channels} channels, and the weight {per_group * group}")
    axes = slide(x.shape[2:], **{"kernel_shape": weight.shape[2:], **window})
    counts = [axis.count for axis in axes]
    data = padded(widened(x), axes)
    result = np.zeros((batch, group, filters // group, math.prod(counts)), data.dtype)
    for matrix, tap in zip(_matrices(weight, group), taps(data, axes), strict=True):
        columns = tap.reshape(batch, group, per_group, math.prod(counts))
        # matmul is slow on the stack of 1x1 matrices that a depthwise convolution makes.
        result += matrix * columns if per_group == 1 else matrix @ columns
    return _with_bias(result.reshape(batch, filters, *counts), bias).astype(x.dtype, copy=False)


def conv_transpose(
    node: Node,
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None = None,
    *,
    group: int,
    auto_pad: str,
    kernel_shape: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
) -> np.ndarray:
    batch, channels, *sizes = x.shape
    rank = len(sizes)
    axes, extents, crops = [], [], []
    for index, (size, kernel) in enumerate(zip(sizes, weight.shape[2:], strict=True)):
        stride = strides[index] if strides else 1
        dilation = dilations[index] if dilations else 1
        full = (size - 1) * stride + (kernel - 1) * dilation + 1
        full += output_padding[index] if output_padding else 0
        before, after = pads[index::rank] if pads else (0, 0)
        if output_shape:
            wanted = output_shape[index - rank]
            full = max(full, wanted)
            before, after = split_padding(full - wanted, auto_pad)
        elif auto_pad.startswith("SAME"):
            before, after = split_padding(max(0, full - size * stride), auto_pad)
        axes.append(Axis(kernel, stride, dilation, before, after, overhang=0, count=size))
        extents.append(full)
        crops.append(slice(before, full - after))
    columns = widened(x).reshape(batch, group, channels // group, math.prod(sizes))
    result = np.zeros((batch, weight.shape[1] * group, *extents), columns.dtype)
    for matrix, tap in zip(_matrices(weight, group), taps(result, axes), strict=True):
        tap += (matrix.swapaxes(1, 2) @ columns).reshape(tap.shape)
    return _with_bias(result[slice(None), slice(None), *crops], bias).astype(x.dtype, copy=False)


def _matrices(weight: np.ndarray, group: int) -> np.ndarray:
    """The weight as [place in the kernel, group, rows, columns]."""
    grouped = widened(weight).reshape(group, weight.shape[0] // group, weight.shape[1], -1)
    return np.ascontiguousarray(np.moveaxis(grouped, -1, 0))


def _with_bias(result: np.ndarray, bias: np.ndarray | None) -> np.ndarray:
    if bias is None:
        return result
    return np.asarray(result + widened(bias).reshape(-1, *[1] * (result.ndim - 2)))


OPERATORS = (operator("Conv", conv), operator("ConvTranspose", conv_transpose))
