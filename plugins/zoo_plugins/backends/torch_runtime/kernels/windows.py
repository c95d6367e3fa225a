"""Convolution and pooling."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, Literal

import numpy as np
import torch
from torch.nn import functional

from zoo_plugins.backends.reference.windows import Axis, slide, split_padding, taps
from zoo_plugins.backends.torch_runtime.kernels.table import kernel
from zoo_plugins.backends.torch_runtime.tensors import Tensor, widened

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Sizes = Sequence[int]


def _of_rank(name: str, x: Tensor) -> Any:
    if not 3 <= x.ndim <= 5:
        raise ValueError(f"torch has no windows over {x.ndim - 2} axes")
    return getattr(functional, f"{name}{x.ndim - 2}d")


def _padded(x: Tensor, axes: Sequence[Axis], fill: float = 0) -> Tensor:
    widths = [w for axis in reversed(axes) for w in (axis.before, axis.after + axis.overhang)]
    return functional.pad(x, widths, value=fill)


def _is_even(axes: Sequence[Axis]) -> bool:
    return all(axis.before == axis.after and not axis.overhang for axis in axes)


def _torch_can_pool(x: Tensor, axes: Sequence[Axis]) -> bool:
    plain = all(axis.dilation == 1 and 2 * axis.before <= axis.kernel for axis in axes)
    return plain and _is_even(axes) and len(axes) <= 2 and bool(x.is_floating_point())


def _window(axes: Sequence[Axis]) -> list[list[int]]:
    return [[a.kernel for a in axes], [a.stride for a in axes], [a.before for a in axes]]


@kernel("Conv")
def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    axes = slide(
        x.shape[2:],
        kernel_shape=weight.shape[2:],
        strides=strides,
        dilations=dilations,
        pads=pads,
        auto_pad=auto_pad,
    )
    x, padding = (x, [axis.before for axis in axes]) if _is_even(axes) else (_padded(x, axes), 0)
    return _of_rank("conv", x)(x, weight, bias, strides or 1, padding, dilations or 1, group)


@kernel("ConvInteger")
def convolve_integers(
    x: Tensor, weight: Tensor, x_zero: Tensor = None, weight_zero: Tensor = None, **window: Any
) -> Tensor:
    x, weight = x.double(), weight.double()
    if weight_zero is not None:
        weight = weight - weight_zero.reshape(-1, *[1] * (weight.ndim - 1))
    return convolve(x if x_zero is None else x - x_zero, weight, **window).round().to(torch.int32)


@kernel("ConvTranspose")
def convolve_transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    output_padding: Sizes = (),
    output_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    rank = x.ndim - 2
    strides = strides or [1] * rank
    full = _of_rank("conv_transpose", x)(x, weight, None, strides, 0, 0, group, dilations or 1)
    widths: list[int] = []
    for axis in reversed(range(rank)):
        extra = output_padding[axis] if output_padding else 0
        before, after = pads[axis::rank] if pads and auto_pad == "NOTSET" else (0, 0)
        if output_shape or auto_pad.startswith("SAME"):
            size = output_shape[axis - rank] if output_shape else x.shape[2 + axis] * strides[axis]
            excess = full.shape[2 + axis] + extra - size
            before, after = split_padding(excess, auto_pad) if excess > 0 else (0, excess)
        widths += [-before, extra - after]
    y = functional.pad(full, widths)
    return y if bias is None else y + bias.reshape(-1, *[1] * rank)


@kernel("MaxPool")
def max_pool(x: Tensor, *, storage_order: int = 0, **window: Any) -> Tensor:
    axes = slide(x.shape[2:], **window)
    if _torch_can_pool(x, axes):
        return _of_rank("max_pool", x)(x, *_window(axes))
    lowest = -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min
    return reduce(torch.maximum, taps(_padded(x, axes, lowest), axes))


def _window_sums(padded: Tensor, axes: Sequence[Axis]) -> Tensor:
    return reduce(torch.add, taps(padded, axes))


@kernel("AveragePool")
def average_pool(x: Tensor, *, count_include_pad: int = 0, **window: Any) -> Tensor:
    axes = slide(x.shape[2:], **window)
    if _torch_can_pool(x, axes):
        return _of_rank("avg_pool", x)(x, *_window(axes), False, bool(count_include_pad))
    counted = torch.ones(x.shape[2:], dtype=torch.float32, device=x.device)
    widths = [width for axis in reversed(axes) for width in (axis.before, axis.after)]
    counted = functional.pad(counted, widths, value=count_include_pad)
    counted = functional.pad(counted, [w for axis in reversed(axes) for w in (0, axis.overhang)])
    return (_window_sums(_padded(widened(x), axes), axes) / _window_sums(counted, axes)).to(x.dtype)


@kernel("LpPool")
def lp_pool(x: Tensor, *, p: int = 2, **window: Any) -> Tensor:
    axes = slide(x.shape[2:], **window)
    return (_window_sums(_padded(widened(x).abs() ** p, axes), axes) ** (1 / p)).to(x.dtype)


@kernel("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(tuple(range(2, x.ndim)), keepdim=True) if x.ndim > 2 else x


@kernel("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.amax(tuple(range(2, x.ndim)), keepdim=True) if x.ndim > 2 else x


@kernel("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return torch.linalg.vector_norm(x, p, tuple(range(2, x.ndim)), keepdim=True)


@kernel("MaxRoiPool", dynamic=True)
def max_region_pool(
    x: Tensor, regions: Tensor, *, pooled_shape: Sizes, spatial_scale: float = 1.0
) -> Tensor:
    pooled = x.new_zeros(len(regions), x.shape[1], *pooled_shape)
    corners = regions[:, 1:].float() * spatial_scale
    corners = (corners + corners.sign() / 2).long().tolist()
    for out, row, box in zip(pooled, regions[:, 0].long().tolist(), corners, strict=True):
        for i, rows in enumerate(_bins(box[1], box[3], pooled_shape[0])):
            for j, columns in enumerate(_bins(box[0], box[2], pooled_shape[1])):
                if (cell := x[row, :, rows, columns]).numel():
                    out[:, i, j] = cell.amax((1, 2))
    return pooled


def _bins(first: int, last: int, count: int) -> Iterator[slice]:
    each = np.float32(max(last - first + 1, 1)) / np.float32(count)
    for index in range(count):
        start, end = math.floor(index * each), math.ceil((index + 1) * each)
        yield slice(max(first + start, 0), max(first + end, 0))
