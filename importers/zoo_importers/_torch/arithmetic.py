"""Symbolics for operators that compute: logic, elementwise functions, sums and searches."""

import math
from typing import Any

import torch
from torch.onnx._internal.torchscript_exporter import symbolic_helper as helper
from torch.onnx._internal.torchscript_exporter._type_utils import JitScalarType

from zoo_importers._torch.operands import (
    OpsetTooOld,
    Symbolic,
    cast,
    counting,
    dtype_of,
    integer,
    integers,
    ints,
    like,
    moved,
    rank_of,
    reduced,
    size_of,
    unsqueezed,
)

_END = 2**63 - 1
_REDUCTIONS = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}


def _unary(op_type: str) -> Symbolic:
    return lambda g, x: g.op(op_type, x)


def _logical(op_type: str) -> Symbolic:
    def symbolic(g: Any, *operands: Any) -> Any:
        numbers = [x for x in operands if not helper._is_bool(x)]
        if not numbers:
            return g.op(op_type, *operands)
        if g.opset < 18:
            raise OpsetTooOld
        return g.op(f"Bitwise{op_type}", *(cast(g, x, dtype_of(numbers[0])) for x in operands))

    return symbolic


def _diff(g: Any, x: Any, n: Any, dim: Any, prepend: Any, append: Any) -> Any:
    axes = ints(g, [integer(dim)])
    parts = [part for part in (prepend, x, append) if not helper._is_none(part)]
    x = g.op("Concat", *parts, axis_i=integer(dim))
    for _ in range(integer(n)):
        later = g.op("Slice", x, ints(g, [1]), ints(g, [_END]), axes)
        earlier = g.op("Slice", x, ints(g, [0]), ints(g, [-1]), axes)
        x = g.op("Xor" if helper._is_bool(x) else "Sub", later, earlier)
    return x


def _rms_norm(g: Any, x: Any, shape: Any, weight: Any, eps: Any) -> Any:
    count = len(helper._unpack_list(shape) if helper._is_packed_list(shape) else integers(shape))
    epsilon = torch.finfo(dtype_of(x)).eps if helper._is_none(eps) else helper._parse_arg(eps, "f")
    mean = reduced(g, "ReduceMean", g.op("Mul", x, x), list(range(-count, 0)), keep=True)
    normed = g.op("Div", x, g.op("Sqrt", g.op("Add", mean, like(g, x, epsilon))))
    return normed if helper._is_none(weight) else g.op("Mul", normed, weight)


def _count(g: Any, truths: Any, axes: list[int]) -> Any:
    return reduced(g, "ReduceSum", cast(g, truths, torch.int64), axes)


def _isin(g: Any, x: Any, members: Any, _assume_unique: Any, invert: Any) -> Any:
    members = g.op("Reshape", cast(g, members, dtype_of(x)), ints(g, [-1]))
    matches = _count(g, g.op("Equal", unsqueezed(g, x, -1), members), [-1])
    return g.op("Equal" if integer(invert) else "Greater", matches, ints(g, 0))


def _count_nonzero(g: Any, x: Any, dim: Any) -> Any:
    return _count(g, cast(g, x, torch.bool), [] if helper._is_none(dim) else integers(dim))


def _searchsorted(g: Any, row: Any, x: Any, narrow: Any, right: Any, side: Any, sorter: Any) -> Any:
    """The place of a value in a sorted row is the count of those before it, in any order."""
    from_right = (
        integer(right) if helper._is_none(side) else helper._parse_arg(side, "s") == "right"
    )
    row = unsqueezed(g, row, -2) if rank_of(row) > 1 else row
    before = g.op("LessOrEqual" if from_right else "Less", row, unsqueezed(g, x, -1))
    return cast(g, _count(g, before, [-1]), torch.int32 if integer(narrow) else torch.int64)


def _logaddexp(g: Any, x: Any, y: Any) -> Any:
    gap = g.op("Neg", g.op("Abs", g.op("Sub", x, y)))
    # Two equal infinities have no difference.
    gap = g.op("Where", g.op("Equal", x, y), like(g, x, 0), gap)
    return g.op("Add", g.op("Max", x, y), g.op("Softplus", gap))


def _expm1(g: Any, x: Any) -> Any:
    # Exp(x) - 1 loses the digits of a small x, and this form keeps them.
    half = g.op("Tanh", g.op("Mul", x, like(g, x, 0.5)))
    return g.op("Mul", half, g.op("Add", g.op("Exp", x), like(g, x, 1)))


def _widened(g: Any, x: Any, dtype: Any) -> Any:
    """The type that torch accumulates in. Its own symbolic keeps bool, and ignores `dtype`."""
    if not helper._is_none(dtype):
        return cast(g, x, JitScalarType(integer(dtype)).dtype())
    return x if dtype_of(x).is_floating_point else cast(g, x, torch.int64)


def _cumsum(g: Any, x: Any, dim: Any, dtype: Any) -> Any:
    return g.op("CumSum", _widened(g, x, dtype), ints(g, integer(dim)))


def _prefixes(g: Any, x: Any, axis: int, filler: Any) -> Any:
    """`axis` as two last axes: for each place, the values up to it and then `filler`."""
    places = counting(g, size_of(g, x, axis))
    seen = g.op("LessOrEqual", places, unsqueezed(g, places, 1))
    return g.op("Where", seen, unsqueezed(g, moved(g, x, rank_of(x), axis, -1), -2), filler)


def _cumprod(g: Any, x: Any, dim: Any, dtype: Any) -> Any:
    wide = _widened(g, x, dtype)
    products = reduced(g, "ReduceProd", _prefixes(g, wide, integer(dim), like(g, wide, 1)), [-1])
    return moved(g, products, rank_of(x), -1, integer(dim))


def _cummax(g: Any, x: Any, dim: Any) -> tuple[Any, Any]:
    wide = cast(g, x, torch.float64)
    rows = _prefixes(g, wide, integer(dim), like(g, wide, -math.inf))
    last = g.op("ArgMax", rows, axis_i=-1, keepdims_i=0, select_last_index_i=1)
    places = moved(g, last, rank_of(x), -1, integer(dim))
    return g.op("GatherElements", x, places, axis_i=integer(dim)), places


def _sort(g: Any, x: Any, *options: Any) -> Any:
    """TopK is always stable, so the form that asks for that is the same."""
    *_, dim, descending = options
    count = unsqueezed(g, size_of(g, x, integer(dim)), 0)
    keys = cast(g, x, torch.int32) if helper._is_bool(x) else x
    values, places = g.op(
        "TopK", keys, count, axis_i=integer(dim), largest_i=integer(descending), outputs=2
    )
    return (cast(g, values, torch.bool) if helper._is_bool(x) else values), places


def _scatter_reduce(g: Any, x: Any, dim: Any, index: Any, source: Any, how: Any, own: Any) -> Any:
    """`own` says whether a place's own value takes part, beside those that are sent to it."""
    name = helper._parse_arg(how, "s")
    if name in ("amax", "amin") and g.opset < 18:
        raise OpsetTooOld

    def scattered(into: Any, values: Any, reduction: str) -> Any:
        return g.op(
            "ScatterElements", into, index, values, axis_i=integer(dim), reduction_s=reduction
        )

    def filled(other: Any, number: int) -> Any:
        return g.op("Expand", like(g, x, number), g.op("Shape", other))

    if not integer(own):
        # Any of the values that a place gets can start its maximum or minimum.
        start = source if name in ("amax", "amin") else filled(index, int(name == "prod"))
        x = scattered(x, start, "none")
    result = scattered(x, source, _REDUCTIONS[name])
    if name != "mean":
        return result
    counts = scattered(filled(x, integer(own)), filled(index, 1), "add")
    return g.op("Div", result, g.op("Max", counts, like(g, x, 1)))


# The exporter looks an operator up without the last underscore of its name.
ARITHMETIC: dict[str, Symbolic] = {
    **dict.fromkeys(("__and_", "__iand_", "bitwise_and"), _logical("And")),
    **dict.fromkeys(("__or_", "__ior_", "bitwise_or"), _logical("Or")),
    **dict.fromkeys(("__xor_", "__ixor_", "bitwise_xor"), _logical("Xor")),
    **{name: _unary(name.title()) for name in ("sinh", "cosh", "asinh", "acosh", "atanh")},
    "argsort": lambda g, *arguments: _sort(g, *arguments)[1],
    "count_nonzero": _count_nonzero,
    "cummax": _cummax,
    "cumprod": _cumprod,
    "cumsum": _cumsum,
    "diff": _diff,
    "erfc": lambda g, x: g.op("Sub", like(g, x, 1), g.op("Erf", x)),
    "exp2": lambda g, x: g.op("Exp", g.op("Mul", x, like(g, x, math.log(2)))),
    "expm1": _expm1,
    "isin": _isin,
    "isneginf": lambda g, x: g.op("IsInf", x, detect_positive_i=0),
    "isposinf": lambda g, x: g.op("IsInf", x, detect_negative_i=0),
    "logaddexp": _logaddexp,
    "rms_norm": _rms_norm,
    "scatter_reduce": _scatter_reduce,
    "searchsorted": _searchsorted,
    "sort": _sort,
    "trunc": lambda g, x: g.op("Mul", g.op("Sign", x), g.op("Floor", g.op("Abs", x))),
}
