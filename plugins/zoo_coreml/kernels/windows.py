"""Convolutions and pools."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from zoo_coreml.kernels.table import Array, kernel

Margins = list[tuple[int, int]]

# A convolution unfolds this many numbers at a time, or one row of its result if that needs more.
_UNFOLDED = 1 << 23


@kernel
def conv(
    x: Array,
    weight: Array,
    *,
    strides: Array,
    pad_type: str,
    dilations: Array,
    groups: int,
    pad: Array | None = None,
    bias: Array | None = None,
) -> Array:
    rank = x.ndim - 2
    extents = (np.array(weight.shape[2:]) - 1) * dilations + 1
    padded = _padded(x, _margins(x.shape[2:], extents, strides, pad_type, pad))
    taps = _windows(padded, extents, strides)[_last(_every(dilations))]
    # [batch, channel, *tap, *position], so that a group's channels and taps lie together.
    taps = np.moveaxis(taps, range(-rank, 0), range(2, 2 + rank))
    filters = weight.reshape(groups, len(weight) // groups, -1)
    pieces = min(taps.shape[-rank], math.ceil(taps.size / _UNFOLDED)) or 1
    rows = [
        filters @ piece.reshape(len(x), groups, filters.shape[-1], -1)
        for piece in np.array_split(taps, pieces, axis=-rank)
    ]
    result = np.concatenate(rows, axis=-1).reshape(len(x), len(weight), *taps.shape[-rank:])
    return _biased(result, bias)


@kernel
def conv_transpose(
    x: Array,
    weight: Array,
    *,
    strides: Array,
    pad_type: str,
    dilations: Array,
    groups: int,
    pad: Array | None = None,
    bias: Array | None = None,
    output_shape: Array | None = None,
) -> Array:
    sizes = np.array(x.shape[2:])
    reach = (sizes - 1) * strides + 1
    whole = reach + (np.array(weight.shape[2:]) - 1) * dilations
    before, after = (
        np.reshape(pad, (-1, 2)).T if pad_type == "custom" and pad is not None else (0, 0)
    )
    wanted = sizes * strides if pad_type == "same" else whole - before - after
    if output_shape is not None:
        wanted = output_shape[2:]
    if pad_type == "same":
        before = np.maximum(whole - wanted, 0) // 2
    start = before + np.zeros_like(sizes)

    channels = weight.shape[1] * groups
    canvas = np.zeros((len(x), channels, *np.maximum(whole, start + wanted)), np.float32)
    grouped = x.reshape(len(x), groups, x.shape[1] // groups, -1)
    for tap in np.ndindex(weight.shape[2:]):
        mixing = weight[(..., *tap)].reshape(groups, -1, weight.shape[1]).swapaxes(1, 2)
        first = np.array(tap) * dilations
        spots = map(slice, first, first + reach, strides)
        canvas[_last(spots)] += (mixing @ grouped).reshape(len(x), channels, *sizes)
    return _biased(canvas[_last(map(slice, start, start + wanted))], bias)


@kernel
def max_pool(
    x: Array,
    kernel_sizes: Array,
    strides: Array,
    pad_type: str,
    pad: Array | None = None,
    ceil_mode: bool = False,
) -> Array:
    margins = _margins(x.shape[2:], kernel_sizes, strides, pad_type, pad)
    padded = _padded(x, margins, -np.inf)
    return _pool(np.maximum, padded, -np.inf, margins, kernel_sizes, strides, ceil_mode)


@kernel
def l2_pool(
    x: Array,
    kernel_sizes: Array,
    strides: Array,
    pad_type: str,
    pad: Array | None = None,
    ceil_mode: bool = False,
) -> Array:
    margins = _margins(x.shape[2:], kernel_sizes, strides, pad_type, pad)
    squares = _pool(np.add, _padded(x * x, margins), 0, margins, kernel_sizes, strides, ceil_mode)
    return np.asarray(np.sqrt(squares))


@kernel
def avg_pool(
    x: Array,
    kernel_sizes: Array,
    strides: Array,
    pad_type: str,
    pad: Array | None = None,
    ceil_mode: bool = False,
    exclude_padding_from_average: bool = False,
) -> Array:
    margins = _margins(x.shape[2:], kernel_sizes, strides, pad_type, pad)
    counted = _padded(np.ones_like(x[:1, :1]), margins, 0 if exclude_padding_from_average else 1)
    total, count = (
        _pool(np.add, padded, 0, margins, kernel_sizes, strides, ceil_mode)
        for padded in (_padded(x, margins), counted)
    )
    return np.asarray(total / count)


def _pool(
    combine: np.ufunc,
    padded: Array,
    neutral: float,
    margins: Margins,
    extents: Array,
    strides: Array,
    ceil_mode: bool,
) -> Array:
    if ceil_mode:
        padded = _padded(padded, list(_overhang(padded, margins, extents, strides)), neutral)
    windows = _windows(padded, extents, strides)
    result = np.full(windows.shape[: padded.ndim], neutral, np.float32)
    for tap in np.ndindex(*extents):
        combine(result, windows[(..., *tap)], out=result)
    return result


def _overhang(
    padded: Array, margins: Margins, extents: Array, strides: Array
) -> Iterator[tuple[int, int]]:
    """Room for one more window, unless it would start in the padding."""
    for size, (before, after), extent, stride in zip(
        padded.shape[2:], margins, extents, strides, strict=True
    ):
        extra = (extent - size) % stride
        starts_in_padding = before + after > 0 and size + extra - extent >= size - after
        yield 0, 0 if starts_in_padding else extra


def _margins(
    sizes: Sequence[int], extents: Array, strides: Array, pad_type: str, pad: Array | None
) -> Margins:
    pad_type = pad_type.lower()
    if pad_type == "custom" and pad is not None:
        return [(before, after) for before, after in pad.reshape(-1, 2).tolist()]
    if pad_type not in ("same", "same_lower"):
        return [(0, 0)] * len(sizes)
    totals = np.maximum((np.array(sizes) - 1) // strides * strides + extents - sizes, 0)
    before = (totals + (pad_type == "same_lower")) // 2
    return list(zip(before.tolist(), (totals - before).tolist(), strict=True))


def _padded(x: Array, margins: Margins, value: float = 0) -> Array:
    return np.pad(x, [(0, 0), (0, 0), *margins], constant_values=value)


def _windows(x: Array, extents: Array, strides: Array) -> Array:
    """A view of `x` as [batch, channel, *position, *tap]."""
    axes: Any = tuple(range(2, x.ndim))
    return sliding_window_view(x, tuple(extents), axes)[
        (slice(None), slice(None), *_every(strides))
    ]


def _last(slices: Iterable[slice]) -> Any:
    """The index that cuts the last axes."""
    return (..., *slices)


def _every(steps: Array) -> list[slice]:
    return [slice(None, None, step) for step in steps]


def _biased(x: Array, bias: Array | None) -> Array:
    return x if bias is None else x + bias.reshape(-1, *[1] * (x.ndim - 2))
