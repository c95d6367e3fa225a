"""Rules for operators that pick values out of a tensor, or put others in their place."""

from collections.abc import Callable
from typing import Any

import torch

from zoo_importers._torch.rules.elementwise import floor_divide
from zoo_importers._torch.tensors import END, OpsetTooOld, Tensor

_REDUCTIONS = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}


def from_start(index: Tensor, size: Tensor) -> Tensor:
    """An index that may count from the end, as one that does not."""
    if index.is_natural:
        return index.to(size.dtype)
    index = index.to(size.dtype)
    return index.unless(index < 0, index + size)


def is_mask(index: Tensor) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


def by_axis(subscripts: list[Tensor | None]) -> list[Tensor | None]:
    """A mask stands for the places where it is true, along each of its axes."""
    found: list[Tensor | None] = []
    for index in subscripts:
        if index is None or not is_mask(index):
            found.append(index)
        else:
            places = index.op("NonZero", gives=torch.int64)
            found += [places.op("Gather", axis) for axis in range(index.rank)]
    return found


def _narrow(x: Tensor, axis: int, start: Tensor, length: Tensor) -> Tensor:
    start = from_start(start, x.size(axis))
    return x.slice(axis, start, start + length)


def _diagonal(x: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor:
    """torch's own multiplies by a mask of floats, which an infinity anywhere turns into NaN."""
    axes = [first % x.rank, second % x.rank]
    others = [axis for axis in range(x.rank) if axis not in axes]
    row, column = max(-offset, 0), max(offset, 0)
    steps = (x.size(first) - row).op("Min", x.size(second) - column).count().unsqueeze(1)
    places = steps + x.ints([row, column])
    return x.op("Transpose", perm=axes + others).op("GatherND", places).move(x.rank - 1, 0, -1)


def _one_hot(x: Tensor, classes: int = -1) -> Tensor | None:
    if classes >= 0:
        return None
    return x.unsqueeze(-1).equals((x.reduce("ReduceMax", None) + 1).count()).to(x.dtype)


def _pad(x: Tensor, pads: list[int], mode: str, _value: Tensor | None = None) -> Tensor | None:
    """A negative circular pad cuts first, and the other side then wraps what is left."""
    if mode != "circular":
        return None
    for place, (before, after) in enumerate(zip(pads[::2], pads[1::2], strict=True)):
        axis = -1 - place
        x = x.slice(axis, max(-before, 0), after if after < 0 else END)
        head, tail = (
            x.slice(axis, -before if before > 0 else END, END),
            x.slice(axis, 0, max(after, 0)),
        )
        x = head.op("Concat", x, tail, axis=axis)
    return x


def _scatter_reduce(
    x: Tensor, axis: int, index: Tensor, source: Tensor, how: str | None, own: bool = True
) -> Tensor:
    """`own` says whether a place's own value takes part, beside those that are sent to it."""
    if how in ("amax", "amin") and x.site.opset < 18:
        raise OpsetTooOld

    def scattered(into: Tensor, values: Tensor, reduction: str = "none") -> Tensor:
        return into.op("ScatterElements", index, values, axis=axis, reduction=reduction)

    if source.known_rank == 0:
        source = source.to(x.dtype).expand_as(index)
    else:  # It may be larger than the index.
        source = source.to(x.dtype).op("Slice", index.shape() * 0, index.shape())
    if how is None:
        return scattered(x, source)
    if not own:
        # Any of the values that a place gets can start its maximum or minimum.
        neutral = x.like(int(how == "prod")).expand_as(index)
        x = scattered(x, source if how in ("amax", "amin") else neutral)
    result = scattered(x, source, _REDUCTIONS[how])
    if how != "mean":
        return result
    ones = x.like(1).expand_as(index)
    counts = scattered(x.like(int(own)).expand_as(x), ones, "add").op("Max", 1)
    return result / counts if x.is_float else floor_divide(result, counts)


def _scatter(
    x: Tensor, axis: int, index: Tensor, source: Tensor, how: str | None = None
) -> Tensor | None:
    if x.known_rank == 0:
        return None
    return _scatter_reduce(x, axis, index, source, how and {"add": "sum", "multiply": "prod"}[how])


def _scatter_add(x: Tensor, axis: int, index: Tensor, source: Tensor) -> Tensor | None:
    return _scatter(x, axis, index, source, "add")


def _slice_scatter(
    x: Tensor, part: Tensor, axis: int, start: Tensor | None, end: Tensor | None, step: Tensor
) -> Tensor:
    part, start = part.to(x.dtype), start or x.ints(0)
    if step.number == 1:
        if start.number == 0 and (end is None or end.number == END):
            return part
        before = x.slice(axis, 0, start)
        after = x.slice(axis, before.size(axis) + part.size(axis), END)
        return before.op("Concat", part, after, axis=axis)
    places = x.size(axis).count()
    limits = (one.flatten() for one in (start, end or x.ints(END), x.ints(0), step))
    appended = part.size(axis).count() + x.size(axis)
    places = places.op("ScatterElements", places.op("Slice", *limits), appended)
    return x.op("Concat", part, axis=axis).op("Gather", places, axis=axis)


def _select_scatter(x: Tensor, part: Tensor, axis: int, index: Tensor) -> Tensor:
    start = from_start(index, x.size(axis))
    before, after = x.slice(axis, 0, start), x.slice(axis, start + 1, END)
    return before.op("Concat", part.to(x.dtype).unsqueeze(axis), after, axis=axis)


INDEXING: dict[str, Callable[..., Any]] = {
    "diagonal": _diagonal,
    "narrow": _narrow,
    "one_hot": _one_hot,
    "pad": _pad,
    "scatter": _scatter,
    "scatter_add": _scatter_add,
    "scatter_reduce": _scatter_reduce,
    "select_scatter": _select_scatter,
    "slice_scatter": _slice_scatter,
}
