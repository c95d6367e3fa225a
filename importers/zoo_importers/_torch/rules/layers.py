"""Rules for convolution, pooling, normalisation, attention and sampling grids."""

import math
from collections.abc import Callable
from typing import Any

import torch

from zoo_importers._torch.tensors import END, Tensor

Rule = Callable[..., Any]


def _adaptive_average(count: int) -> Rule:
    """Windows of any size, even overlapping ones, as a matrix of shares for each axis."""

    def rule(x: Tensor, sizes: Tensor) -> Tensor | None:
        if sizes.listed is not None and set(sizes.listed) == {1}:
            if x.known_rank == count + 2:
                return x.op("GlobalAveragePool")
            return x.reduce("ReduceMean", range(-count, 0), keep=True)
        rank = x.rank
        for axis in range(-count, 0):
            old, new = x.size(axis), sizes.op("Gather", axis)
            # Scaled by both lengths, a value counts where its span overlaps the window's.
            value, window = (old.count() * new).unsqueeze(1), new.count() * old
            ones = ((value < window + old) & (window < value + new)).to(x.dtype)
            shares = ones / ones.reduce("ReduceSum", 0, keep=True)
            x = x.move(rank, axis, -1).op("MatMul", shares).move(rank, -1, axis)
        return x

    return rule


def _pooled(x: Tensor, count: int) -> Tensor:
    """ONNX pools nothing but batches."""
    if x.known_rank != count + 1:
        return Tensor(x.site, x.site.own(), x.dtype)
    batch = Tensor(x.site, x.site.own(x.unsqueeze(0).value), x.dtype)
    return batch.op("Squeeze", x.ints([0]))


def _max_pool(count: int) -> Rule:
    def rule(x: Tensor, _kernel: Any, _stride: Any, _pads: Any, _gaps: Any, _up: Any) -> Tensor:
        return _pooled(x, count)

    return rule


def _average_pool(count: int) -> Rule:
    def rule(
        x: Tensor,
        kernel: list[int],
        _stride: list[int],
        padding: list[int],
        rounds_up: bool,
        counts_padding: bool,
        divisor: int | None = None,
    ) -> Tensor:
        if divisor is None:
            return _pooled(x, count)
        if rounds_up or (any(padding) and not counts_padding):
            raise NotImplementedError("`divisor_override` is given for windows of several sizes")
        window = math.prod(kernel) if len(kernel) == count else kernel[0] ** count
        return _pooled(x, count) * (window / divisor)

    return rule


def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    _stride: list[int],
    padding: Any,
    dilation: list[int],
    groups: int,
) -> Tensor | None:
    """onnxruntime does not work out the padding of a dilated kernel itself."""
    if padding != "same" or set(dilation) == {1}:
        return None
    dilation = dilation if len(dilation) > 1 else dilation * (weight.rank - 2)
    total = (weight.shape().slice(0, 2, END) - 1) * x.ints(dilation)
    none, before = x.ints([0, 0]), total / 2
    padded = x.op("Pad", none.op("Concat", before, none, total - before, axis=0))
    return padded.op("Conv", weight, *filter(None, [bias]), dilations=dilation, group=groups)


def _normalised(
    x: Tensor, axes: list[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    """By the input's own statistics over `axes`, with a weight and a bias for each channel."""
    centred = x - x.reduce("ReduceMean", axes, keep=True)
    y = centred / ((centred * centred).reduce("ReduceMean", axes, keep=True) + eps).op("Sqrt")
    behind = range(1, x.rank - 1)
    y = y if weight is None else y * weight.unsqueeze(*behind)
    return y if bias is None else y + bias.unsqueeze(*behind)


def _statistical_norm(*, over_batch: bool) -> Rule:
    def rule(
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        mean: Tensor | None,
        variance: Tensor | None,
        by_own_statistics: bool,
        _momentum: float,
        eps: float,
        _cudnn: bool,
    ) -> Tensor:
        if by_own_statistics and over_batch:
            return _normalised(x, [0, *range(2, x.rank)], weight, bias, eps)
        channels = x.size(1).unsqueeze(0)
        weight = weight or x.like(1).op("Expand", channels)
        bias = bias or x.like(0).op("Expand", channels)
        if by_own_statistics or mean is None or variance is None:
            return x.op("InstanceNormalization", weight, bias, epsilon=eps)
        return x.op("BatchNormalization", weight, bias, mean, variance, epsilon=eps)

    return rule


def _attention(
    query: Tensor,
    _key: Tensor,
    _value: Tensor,
    mask: Tensor | None = None,
    _dropout: float = 0,
    _is_causal: bool = False,
    scale: Tensor | None = None,
    _has_groups: bool = False,
) -> Tensor | None:
    """A query that may see no key gives zeros."""
    if scale is not None and (scale.number or 0) < 0:
        raise NotImplementedError("its `scale` is negative")
    if mask is None:
        return None
    seen = mask if mask.is_bool else ~mask.equals(-math.inf)
    attended = Tensor(query.site, query.site.own(), query.dtype)
    return attended.unless(seen.tally(-1, keep=True).equals(0), 0)


def _baddbmm(_start: Tensor, x: Tensor, y: Tensor, beta: Tensor, alpha: Tensor) -> Tensor | None:
    """What is multiplied by a `beta` of zero is ignored, even a NaN."""
    return x.op("MatMul", y) * alpha.to(x.dtype) if beta.number == 0 else None


def _affine_grid(theta: Tensor, sizes: Tensor, align_corners: bool) -> Tensor:
    if sizes.length is None:
        raise NotImplementedError("the rank of its grid is not known")
    count = sizes.length - 2
    grid = theta.op("Gather", theta.ints(count), axis=2).unsqueeze(*range(1, count + 1))
    # The columns of theta are for x, y and z, which are the axes from the last to the first.
    for column in range(count):
        size = sizes.op("Gather", -1 - column)
        span = (size - 1).op("Max", 1) if align_corners else size
        line = (size.count() * 2 + 1 - size).to(theta.dtype) / span.to(theta.dtype)
        slope = theta.op("Gather", theta.ints(column), axis=2).unsqueeze(*range(1, count + 1))
        grid = grid + slope * line.unsqueeze(*range(1, column + 2))
    return grid


def _rms_norm(x: Tensor, shape: Tensor, weight: Tensor | None, eps: float | None) -> Tensor | None:
    if shape.length is None:
        return None
    mean = (x * x).reduce("ReduceMean", range(-shape.length, 0), keep=True)
    normed = x / (mean + (torch.finfo(x.dtype).eps if eps is None else eps)).op("Sqrt")
    return normed if weight is None else normed * weight


LAYERS: dict[str, Rule] = {
    **{f"adaptive_avg_pool{count}d": _adaptive_average(count) for count in (1, 2, 3)},
    **{f"avg_pool{count}d": _average_pool(count) for count in (1, 2, 3)},
    **{f"max_pool{count}d": _max_pool(count) for count in (1, 2, 3)},
    **dict.fromkeys(("conv1d", "conv2d", "conv3d", "_convolution_mode"), _convolution),
    "affine_grid_generator": _affine_grid,
    "baddbmm": _baddbmm,
    "batch_norm": _statistical_norm(over_batch=True),
    "instance_norm": _statistical_norm(over_batch=False),
    "rms_norm": _rms_norm,
    "scaled_dot_product_attention": _attention,
}
