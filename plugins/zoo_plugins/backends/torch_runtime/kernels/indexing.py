"""Reading and writing at places that a tensor gives."""

import math
from typing import Literal

import torch

from zoo_plugins.backends.torch_runtime.kernels.table import Number, kernel
from zoo_plugins.backends.torch_runtime.tensors import Tensor

Reduction = Literal["none", "add", "mul", "max", "min"]
_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


def _from_start(indices: Tensor, size: int) -> Tensor:
    indices = indices.long()
    return torch.where(indices < 0, indices + size, indices)


@kernel("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = range(x.ndim)[axis]
    # torch would read an index of no dimensions on the host.
    rows = x[(slice(None),) * axis + (indices.reshape(-1),)]
    return rows.reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


@kernel("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x.gather(axis, _from_start(indices, x.shape[axis]))


@kernel("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batch, depth = math.prod(x.shape[:batch_dims]), indices.shape[-1]
    places = indices.reshape(batch, math.prod(indices.shape[batch_dims:-1]), depth)
    rows = torch.arange(batch, device=x.device).unsqueeze(1)
    found = x.reshape(batch, *x.shape[batch_dims:])[(rows, *places.unbind(-1))]
    return found.reshape(indices.shape[:-1] + x.shape[batch_dims + depth :])


@kernel("ScatterElements", "Scatter")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    indices = _from_start(indices, x.shape[axis])
    if reduction == "none":
        return x.scatter(axis, indices, updates)
    return x.scatter_reduce(axis, indices, updates, _REDUCTIONS[reduction])


@kernel("ScatterND")
def scatter_nd(
    x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none"
) -> Tensor:
    depth = indices.shape[-1]
    rows = indices.new_zeros(indices.shape[:-1])
    for size, places in zip(x.shape, indices.unbind(-1), strict=False):
        places = _from_start(places, size)
        # A place outside its own axis must not land in the next row.
        outside = (places < 0) | (places >= size)
        rows = (rows * size + places).masked_fill(outside, x.numel())
    flat = x.reshape(math.prod(x.shape[:depth]), math.prod(x.shape[depth:]))
    updates = updates.reshape(rows.numel(), flat.shape[1])
    rows = rows.reshape(-1, 1).expand_as(updates)
    return scatter_elements(flat, rows, updates, reduction=reduction).reshape(x.shape)


@kernel("OneHot")
def one_hot(indices: Tensor, depth: Number, values: Tensor, *, axis: int = -1) -> Tensor:
    classes = torch.arange(int(depth), device=indices.device)
    hot = _from_start(indices, int(depth)).unsqueeze(-1) == classes
    return torch.where(hot, values[1], values[0]).movedim(-1, axis)


@kernel("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    x = x.movedim((time_axis, batch_axis), (0, 1))
    times = torch.arange(x.shape[0], device=x.device).unsqueeze(1)
    sources = torch.where(times < lengths, lengths - 1 - times, times)
    rows = torch.arange(x.shape[1], device=x.device)
    return x[sources, rows].movedim((0, 1), (time_axis, batch_axis))


@kernel("TopK", outputs=2)
def top(
    x: Tensor, k: Number, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, ...]:
    # Of equal values ONNX takes the first, which torch.topk does not promise.
    ranked = x.sort(dim=axis, descending=bool(largest), stable=True)
    return tuple(part.narrow(axis, 0, k) for part in ranked)


@kernel("NonZero", dynamic=True)
def non_zero(x: Tensor) -> Tensor:
    return x.nonzero().T


@kernel("Compress", dynamic=True)
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    kept = condition.nonzero().reshape(-1)
    return x.reshape(-1)[kept] if axis is None else x.index_select(axis, kept)


@kernel("Unique", outputs=4, dynamic=True)
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    x, axis = (x.reshape(-1), 0) if axis is None else (x, axis)
    values, inverse, counts = x.unique(return_inverse=True, return_counts=True, dim=axis)
    places = torch.arange(len(inverse), device=x.device)
    first = torch.zeros_like(counts).scatter_reduce(0, inverse, places, "amin", include_self=False)
    if sorted:
        return values, first, inverse, counts
    order = first.argsort()
    return values.index_select(axis, order), first[order], order.argsort()[inverse], counts[order]


@kernel("NonMaxSuppression", dynamic=True)
def suppress(
    boxes: Tensor,
    scores: Tensor,
    most: Number = 0,
    overlap: Number = 0.0,
    least: Number = None,
    *,
    center_point_box: Literal[0, 1] = 0,
) -> Tensor:
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    lows, highs = torch.minimum(first, second), torch.maximum(first, second)
    chosen = []
    for row, (low, high) in enumerate(zip(lows, highs, strict=True)):
        areas = (high - low).prod(-1)
        for label, score in enumerate(scores[row]):
            left = score.argsort(descending=True, stable=True)
            left = left if least is None else left[score[left] > least]
            for _ in range(min(most or 0, len(left))):
                best, left = int(left[0]), left[1:]
                chosen.append((row, label, best))
                sides = torch.minimum(high[best], high[left]) - torch.maximum(low[best], low[left])
                shared = sides.clamp(min=0).prod(-1)
                left = left[~(shared / (areas[best] + areas[left] - shared) > (overlap or 0))]
                if not len(left):
                    break
    return torch.tensor(chosen, dtype=torch.int64, device=boxes.device).reshape(-1, 3)
