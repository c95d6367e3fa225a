"""Operations that only move elements."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from zoo_coreml.kernels.table import Array, kernel


@kernel
def concat(values: Sequence[Array], axis: int, interleave: bool = False) -> Array:
    # coremltools ignores `interleave`.
    parts = [np.atleast_1d(value) for value in values]
    if not interleave:
        return np.concatenate(parts, axis=axis)
    axis %= parts[0].ndim
    shape = list(parts[0].shape)
    shape[axis] *= len(parts)
    return np.stack(parts, axis + 1).reshape(shape)


@kernel
def squeeze(x: Array, axes: Array | None = None) -> Array:
    # Core ML skips an axis whose size is not 1, where coremltools fails.
    if axes is None:
        return np.squeeze(x)
    return np.squeeze(x, tuple(axis for axis in axes.tolist() if x.shape[axis] == 1))


@kernel
def flatten2d(x: Array, axis: int = 1) -> Array:
    # coremltools fails at either end of the shape.
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@kernel
def reshape_like(
    x: Array,
    ref_tensors: Sequence[Array],
    begins: Sequence[int],
    ends: Sequence[int],
    end_masks: Sequence[bool],
) -> Array:
    parts = zip(ref_tensors, begins, ends, end_masks, strict=True)
    return x.reshape(
        [
            size
            for ref, begin, end, rest in parts
            for size in ref.shape[begin : None if rest else end]
        ]
    )


@kernel
def reverse_sequence(x: Array, lengths: Array, seq_axis: int = 0, batch_axis: int = 0) -> Array:
    result = x.copy()
    for row, length in zip(
        np.moveaxis(result, (batch_axis, seq_axis), (0, 1)), lengths, strict=True
    ):
        row[:length] = row[:length][::-1]
    return result


@kernel
def sliding_windows(x: Array, axis: int, size: int, stride: int = 1) -> Array:
    axis = int(axis) % x.ndim
    windows = np.moveaxis(sliding_window_view(x, int(size), axis), -1, axis + 1)
    return windows.take(np.arange(0, windows.shape[axis], stride), axis)


@kernel
def crop(x: Array, crop_height: Array, crop_width: Array) -> Array:
    (top, bottom), (left, right) = crop_height, crop_width
    return x[..., top : x.shape[-2] - bottom, left : x.shape[-1] - right]


@kernel
def depth_to_space(x: Array, block_size: int) -> Array:
    batch, _, height, width = x.shape
    blocks = x.reshape(batch, block_size, block_size, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
    return blocks.reshape(batch, -1, height * block_size, width * block_size)


@kernel
def pixel_shuffle(x: Array, upscale_factor: int) -> Array:
    batch, _, height, width = x.shape
    blocks = x.reshape(batch, -1, upscale_factor**2, height, width).swapaxes(1, 2)
    return depth_to_space(blocks.reshape(x.shape), upscale_factor)


@kernel
def space_to_depth(x: Array, block_size: int) -> Array:
    blocks = _blocks(x, block_size, block_size).transpose(0, 3, 5, 1, 2, 4)
    return blocks.reshape(len(x), -1, *blocks.shape[-2:])


@kernel
def pixel_unshuffle(x: Array, downscale_factor: int) -> Array:
    blocks = _blocks(x, downscale_factor, downscale_factor).transpose(0, 1, 3, 5, 2, 4)
    return blocks.reshape(len(x), -1, *blocks.shape[-2:])


@kernel
def space_to_batch(x: Array, block_shape: Array, paddings: Array) -> Array:
    padded = np.pad(x, [(0, 0), (0, 0), *paddings.tolist()])
    blocks = _blocks(padded, *block_shape).transpose(3, 5, 0, 1, 2, 4)
    return blocks.reshape(-1, *blocks.shape[-3:])


@kernel
def batch_to_space(x: Array, block_shape: Array, crops: Array) -> Array:
    blocks = x.reshape(*block_shape, -1, *x.shape[1:]).transpose(2, 3, 4, 0, 5, 1)
    return crop(blocks.reshape(*blocks.shape[:2], *(block_shape * x.shape[2:])), *crops)


def _blocks(x: Array, rows: int, columns: int) -> Array:
    """`x` as [batch, channel, block row, row, block column, column]."""
    batch, channels, height, width = x.shape
    return x.reshape(batch, channels, height // int(rows), rows, width // int(columns), columns)
