"""Rules for extremes, sums, norms, running totals and searches."""

import math
from collections.abc import Callable
from typing import Any

import torch

from zoo_importers._torch.tensors import Axes, Tensor, promoted

Rule = Callable[..., Any]


def _extreme(x: Tensor, kind: str, axes: Axes, keep: bool) -> Tensor:
    """`kind` is Max or Min. A NaN wins in torch, where runtimes mostly skip it."""
    found = x.ordered().reduce(f"Reduce{kind}", axes, keep).to(x.dtype)
    return found.unless(x.is_nan().tally(axes, keep) > 0, math.nan) if x.is_float else found


def _place(x: Tensor, kind: str, axis: int, keep: bool, *, last: bool = False) -> Tensor:
    options = {"axis": axis, "keepdims": int(keep), "select_last_index": int(last)}
    found = x.ordered().op(f"Arg{kind}", gives=torch.int64, **options)
    if not x.is_float:
        return found
    nans = x.is_nan()
    return found.unless(nans.tally(axis, keep) > 0, _place(nans, "Max", axis, keep, last=last))


def _values(kind: str) -> Rule:
    def rule(x: Tensor, axes: Axes = None, keep: bool = False) -> Tensor:
        return _extreme(x, kind, axes if x.known_rank != 0 else None, keep)

    return rule


def _places(kind: str) -> Rule:
    def rule(x: Tensor, axis: int | None = None, keep: bool = False) -> Tensor:
        if axis is not None and x.known_rank != 0:
            return _place(x, kind, axis, keep)
        found = _place(x.flatten(), kind, 0, False)
        return found.unsqueeze(*range(x.rank)) if keep else found

    return rule


def _values_and_places(kind: str) -> Rule:
    def rule(x: Tensor, other: Tensor | None = None, keep: bool | None = None) -> Any:
        if other is None:
            return _extreme(x, kind, None, False)
        if keep is None:
            x, other = promoted(x, other)
            return x.ordered().op(kind, other.ordered()).to(x.dtype)
        if other.number is None or x.known_rank == 0:
            return None
        return _extreme(x, kind, other.number, keep), _place(x, kind, other.number, keep)

    return rule


def _aminmax(x: Tensor, axis: int | None = None, keep: bool = False) -> tuple[Tensor, Tensor]:
    return _extreme(x, "Min", axis, keep), _extreme(x, "Max", axis, keep)


def _truth(*, of_all: bool) -> Rule:
    def rule(x: Tensor, axes: Axes = None, keep: bool = False) -> Tensor:
        found = x.to(torch.bool)
        if axes != [] and x.known_rank != 0:
            found = (~found).tally(axes, keep).equals(0) if of_all else found.tally(axes, keep) > 0
        return found.to(torch.uint8) if x.dtype == torch.uint8 else found

    return rule


def _widened(x: Tensor, dtype: int | None) -> Tensor:
    """In the type that torch accumulates in."""
    return x.to(x.site.dtype(dtype) or (x.dtype if x.is_float else torch.int64))


def _sum(x: Tensor, axes: Any = None, keep: bool | None = None, dtype: int | None = None) -> Any:
    if keep is None:
        axes, keep, dtype = None, False, axes
    if x.known_rank == 0:
        return _widened(x, dtype)
    return None if axes else _widened(x, dtype).reduce("ReduceSum", None, keep)


def _mean(x: Tensor, axes: Any = None, keep: bool | None = None, dtype: int | None = None) -> Any:
    if keep is None:
        axes, keep, dtype = None, False, axes
    if x.known_rank == 0:
        return _widened(x, dtype)
    mean = _widened(x, dtype).reduce("ReduceMean", axes, keep)
    # The mean of the rows that a mask picked is NaN if there are none. onnxruntime gives 0.
    if not axes:
        return mean.unless(x.flatten().size(0).equals(0), math.nan)
    # A check of every axis would keep normalisations from being fused.
    for axis in axes:
        if axis in (0, -(x.known_rank or 0)) or x.site.may_be_empty(x.value, axis):
            mean = mean.unless(x.size(axis).equals(0), math.nan)
    return mean


def _variance(x: Tensor, axes: Any = None, correction: Any = None, keep: bool = False) -> Tensor:
    """`correction` is a number, or else the truth value `unbiased`, which may come alone."""
    if isinstance(axes, bool):
        axes, correction = None, axes
    centred = x - x.reduce("ReduceMean", axes, keep=True)
    count = x.shape().op("Gather", x.ints(axes)) if axes else x.shape()
    free = count.reduce("ReduceProd", None).to(x.dtype) - float(
        1 if correction is None else correction
    )
    return (centred * centred).reduce("ReduceSum", axes, keep) / free.op("Max", 0)


def _deviation(x: Tensor, axes: Any = None, correction: Any = None, keep: bool = False) -> Tensor:
    return _variance(x, axes, correction, keep).op("Sqrt")


def _cross_entropy_of_logits(
    x: Tensor, target: Tensor, weight: Tensor | None, positive: Tensor | None, reduction: int
) -> Tensor:
    """`reduction` is 0 for none, 1 for the mean and 2 for the sum."""
    target = target.to(x.dtype)
    of_ones = (-x).op("Softplus") * (target * positive if positive else target)
    loss = of_ones + x.op("Softplus") * (x.like(1) - target)
    loss = loss * weight if weight else loss
    return loss.reduce("ReduceMean" if reduction == 1 else "ReduceSum", None) if reduction else loss


def _cross_entropy(
    _x: Tensor, _target: Tensor, _weight: Tensor | None, _how: int, _ignored: int, smoothing: float
) -> None:
    if smoothing:
        raise NotImplementedError("ONNX has no `label_smoothing`")


def _logsumexp(x: Tensor, axes: Axes, keep: bool = False) -> Tensor | None:
    return None if x.is_float else x.floating().reduce("ReduceLogSumExp", axes, keep)


def _softmax(op_type: str) -> Rule:
    def rule(x: Tensor, axis: int, dtype: int | None = None) -> Tensor | None:
        wanted = x.site.dtype(dtype)
        if x.known_rank == 0:
            return x.to(wanted).flatten().op(op_type, axis=0).op("Gather", x.ints(0))
        return None if wanted in (None, x.dtype) else x.to(wanted).op(op_type, axis=axis)

    return rule


def _vector_norm(
    x: Tensor, p: float | None = 2, axes: Axes = None, keep: bool = False, dtype: int | None = None
) -> Tensor:
    x = x.to(x.site.dtype(dtype))
    if p is None or p in (1, 2):
        return x.reduce("ReduceL1" if p == 1 else "ReduceL2", axes, keep)
    if p == 0:
        return x.tally(axes, keep).to(x.dtype)
    if math.isinf(p):
        return _extreme(abs(x), "Max" if p > 0 else "Min", axes, keep)
    return abs(x).op("Pow", p).reduce("ReduceSum", axes, keep).op("Pow", 1 / p)


def _norm(
    x: Tensor,
    p: float | None = 2,
    axes: Any = None,
    keep: bool | None = None,
    dtype: int | None = None,
) -> Tensor:
    if keep is None:
        axes, keep, dtype = None, False, axes
    return _vector_norm(x, p, axes, keep, dtype)


def _cosine_similarity(x: Tensor, y: Tensor, axis: int = 1, eps: float = 1e-8) -> Tensor:
    x, y = (one.floating() for one in promoted(x, y))
    both = x.expand_as(y), y.expand_as(x)
    x, y = (one / _vector_norm(one, 2, axis, True).op("Max", eps) for one in both)
    return (x * y).reduce("ReduceSum", axis)


def _pairwise_distance(x: Tensor, y: Tensor, p: float, eps: float, keep: bool) -> Tensor:
    x, y = (one.floating() for one in promoted(x, y))
    return _vector_norm(x - y + eps, p, -1, keep)


def _cdist(x: Tensor, y: Tensor, p: float = 2, _how: int | None = None) -> Tensor | None:
    return None if p == 2 else _vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1)


def _cumsum(x: Tensor, axis: int, dtype: int | None = None) -> Tensor:
    wide = _widened(x, dtype)
    return wide if x.known_rank == 0 else wide.op("CumSum", x.ints(axis))


def _prefixes(row: Tensor, filler: Tensor | float) -> Tensor:
    """The last axis as two: for each place, the values up to it and then `filler`."""
    places = row.size(-1).count()
    return row.unsqueeze(-2).unless(places > places.unsqueeze(1), filler)


def _cumprod(x: Tensor, axis: int, dtype: int | None = None) -> Tensor:
    row = _widened(x, dtype).move(x.rank, axis, -1)
    return _prefixes(row, 1).reduce("ReduceProd", -1).move(x.rank, -1, axis)


def _logcumsumexp(x: Tensor, axis: int) -> Tensor:
    rows = _prefixes(x.move(x.rank, axis, -1), -math.inf)
    return rows.reduce("ReduceLogSumExp", -1).move(x.rank, -1, axis)


def _running(kind: str) -> Rule:
    def rule(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        row = x.move(x.rank, axis, -1)
        last = _place(_prefixes(row, row.unsqueeze(-1)), kind, -1, False, last=True)
        places = last.op("Min", row.size(-1).count()).move(x.rank, -1, axis)
        return x.op("GatherElements", places, axis=axis), places

    return rule


def _searchsorted(
    row: Tensor,
    x: Tensor,
    narrow: bool = False,
    right: bool = False,
    side: str | None = None,
    _sorter: Tensor | None = None,
) -> Tensor:
    """The place of a value in a sorted row is the count of those not after it, in any order."""
    is_batched = row.rank > 1
    row, x = promoted(row, x)
    row, x = row.unsqueeze(-2) if is_batched else row, x.unsqueeze(-1)
    after = row > x if right or side == "right" else row >= x
    return (~after).tally(-1).to(torch.int32 if narrow else torch.int64)


def _bucketize(x: Tensor, edges: Tensor, narrow: bool = False, right: bool = False) -> Tensor:
    return _searchsorted(edges, x, narrow, right)


def _isin(x: Tensor, members: Tensor, _unique: bool = False, invert: bool = False) -> Tensor:
    x, members = promoted(x, members)
    matches = x.unsqueeze(-1).equals(members.flatten()).tally(-1)
    return matches.equals(0) if invert else matches > 0


def _count_nonzero(x: Tensor, axes: Axes = None) -> Tensor:
    return x.tally(axes)


REDUCTIONS: dict[str, Rule] = {
    **{f"a{kind.lower()}": _values(kind) for kind in ("Max", "Min")},
    **{f"arg{kind.lower()}": _places(kind) for kind in ("Max", "Min")},
    **{kind.lower(): _values_and_places(kind) for kind in ("Max", "Min")},
    **{f"cum{kind.lower()}": _running(kind) for kind in ("Max", "Min")},
    "all": _truth(of_all=True),
    "aminmax": _aminmax,
    "any": _truth(of_all=False),
    "binary_cross_entropy_with_logits": _cross_entropy_of_logits,
    "bucketize": _bucketize,
    "cdist": _cdist,
    "cosine_similarity": _cosine_similarity,
    "count_nonzero": _count_nonzero,
    "cross_entropy_loss": _cross_entropy,
    "cumprod": _cumprod,
    "cumsum": _cumsum,
    "isin": _isin,
    "linalg_vector_norm": _vector_norm,
    "log_softmax": _softmax("LogSoftmax"),
    "logcumsumexp": _logcumsumexp,
    "logsumexp": _logsumexp,
    "mean": _mean,
    "norm": _norm,
    "pairwise_distance": _pairwise_distance,
    "searchsorted": _searchsorted,
    "softmax": _softmax("Softmax"),
    "std": _deviation,
    "sum": _sum,
    "var": _variance,
}
