"""Operators that make, rearrange, cut and join tensors."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch.nn import functional

from zoo_plugins.backends.torch_runtime.kernels.table import ElementType, Number, Numbers, kernel
from zoo_plugins.backends.torch_runtime.tensors import DTYPES, HOST, Tensor


@kernel("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return torch.tensor(x.shape[start:end], dtype=torch.int64, device=HOST)


@kernel("Size")
def size_of(x: Tensor) -> Tensor:
    return torch.tensor(x.numel(), dtype=torch.int64, device=HOST)


@kernel("ConstantOfShape")
def filled(shape: Numbers, *, value: Any = None, device: Any) -> Tensor:
    """`value` is an array of one element."""
    if value is None:
        return torch.zeros(shape, dtype=torch.float32, device=device)
    return torch.full(shape, value.item(), dtype=getattr(torch, value.dtype.name), device=device)


@kernel("Range")
def count(
    start: Number, limit: Number, delta: Number, like: Tensor, *, stash_type: int = 1, device: Any
) -> Tensor:
    """Reading adds `like`, since numbers on the host have lost their type."""
    if not like.is_floating_point():
        limit = start + delta * len(range(start, limit, delta))
        return torch.arange(start, limit, delta, dtype=like.dtype, device=device)
    steps = torch.arange(
        max(math.ceil((limit - start) / delta), 0), dtype=torch.float64, device=device
    )
    return (steps * delta + start).to(like.dtype)


@kernel("EyeLike")
def eye_like(x: Tensor, *, dtype: ElementType = 0, k: int = 0) -> Tensor:
    return torch.ones_like(x, dtype=DTYPES.get(dtype)).triu(k).tril(k)


@kernel("Reshape")
def reshape(x: Tensor, shape: Numbers, *, allowzero: int = 0) -> Tensor:
    if not allowzero and 0 in shape:
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    return x.reshape(shape)


@kernel("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@kernel("Squeeze")
def squeeze(x: Tensor, axes: Numbers = None) -> Tensor:
    if not axes:
        return x.squeeze()
    if any(x.shape[axis] != 1 for axis in axes):
        raise ValueError(f"the axes {list(axes)} of {list(x.shape)} are not all of size 1")
    return x.squeeze(tuple(axes))


@kernel("Unsqueeze")
def unsqueeze(x: Tensor, axes: Numbers) -> Tensor:
    rank = x.ndim + len(axes)
    for axis in sorted(axis + rank if axis < 0 else axis for axis in axes):
        x = x.unsqueeze(axis)
    return x


@kernel("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] = ()) -> Tensor:
    return x.permute(perm or tuple(reversed(range(x.ndim))))


@kernel("Expand")
def expand(x: Tensor, shape: Numbers) -> Tensor:
    own = [1] * (len(shape) - x.ndim) + list(x.shape)
    wanted = [1] * (x.ndim - len(shape)) + list(shape)
    return x.expand([old if new == 1 else new for old, new in zip(own, wanted, strict=True)])


@kernel("Tile")
def tile(x: Tensor, repeats: Numbers) -> Tensor:
    return x.repeat(repeats)


@kernel("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    return torch.cat(parts, axis)


@kernel("Split", outputs=None)
def split_up(
    x: Tensor, split: Numbers = None, *, axis: int = 0, num_outputs: int = 0, output_count: int
) -> tuple[Tensor, ...]:
    if not split:
        total, parts = x.shape[axis], num_outputs or output_count
        each = -(-total // parts)
        split = [max(0, min(each, total - each * index)) for index in range(parts)]
    return tuple(x.split_with_sizes(split, axis))


@kernel("Slice")
def cut(
    x: Tensor, starts: Numbers, ends: Numbers, axes: Numbers = None, steps: Numbers = None
) -> Tensor:
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        size = x.shape[axis]
        # Unlike Python, ONNX starts a backward slice at the first element at the lowest.
        taken = range(size)[max(start, -size) : end : step]
        if step < 0:  # torch has no negative strides.
            x = x.flip(axis)
            taken = range(size - 1 - taken.start, size - 1 - taken.stop, -step)
        within = slice(taken.start, taken.stop, min(taken.step, max(size, 1)))
        x = x[(slice(None),) * (axis % x.ndim) + (within,)]
    return x


@kernel("Pad")
def pad(
    x: Tensor,
    pads: Numbers,
    value: Number = 0,
    axes: Numbers = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    axes = range(x.ndim) if axes is None else [axis % x.ndim for axis in axes]
    widths = {axis: pads[index :: len(axes)] for index, axis in enumerate(axes)}
    flat = [width for axis in reversed(range(x.ndim)) for width in widths.get(axis, (0, 0))]
    cuts = [min(width, 0) for width in flat]
    if mode == "constant":
        x = functional.pad(x, [max(width, 0) for width in flat], value=value or 0)
        return functional.pad(x, cuts) if any(cuts) else x
    x = functional.pad(x, cuts)
    for axis, (before, after) in widths.items():
        if before > 0 or after > 0:
            size = x.shape[axis]
            places = torch.arange(-max(before, 0), size + max(after, 0), device=x.device)
            x = x.index_select(axis, _folded_in(places, size, mode))
    return x


def _folded_in(places: Tensor, size: int, mode: str) -> Tensor:
    if mode == "wrap":
        return places % size
    if mode == "edge" or size == 1:
        return places.clamp(0, size - 1)
    return size - 1 - (places % (2 * size - 2) - (size - 1)).abs()


@kernel("Trilu")
def triangle(x: Tensor, k: Number = 0, *, upper: int = 1) -> Tensor:
    return x.triu(k or 0) if upper else x.tril(k or 0)


@kernel("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    if mode == "DCR":
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return functional.pixel_shuffle(x, blocksize)


@kernel("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    x = functional.pixel_unshuffle(x, blocksize)
    if mode == "DCR":
        x = x.unflatten(1, (-1, blocksize**2)).transpose(1, 2).flatten(1, 2)
    return x
