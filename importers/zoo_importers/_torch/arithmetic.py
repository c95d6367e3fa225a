"""Symbolics for operators that compute: logic, differences and sorting."""

from typing import Any

import torch
from torch.onnx._internal.torchscript_exporter import symbolic_helper as helper

from zoo_importers._torch.operands import (
    Site,
    Symbolic,
    cast,
    dtype_of,
    integer,
    ints,
    size_of,
    torchs_own,
    unsqueezed,
)
from zoo_importers._torch.tensors import END, OpsetTooOld, Tensor, promoted

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_NARROW_TYPES = (torch.uint8, torch.int8, torch.int16, torch.int32)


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
        later = g.op("Slice", x, ints(g, [1]), ints(g, [END]), axes)
        earlier = g.op("Slice", x, ints(g, [0]), ints(g, [-1]), axes)
        x = g.op("Xor" if helper._is_bool(x) else "Sub", later, earlier)
    return x


def _sort(g: Any, x: Any, *options: Any) -> Any:
    """TopK is always stable, so the form that asks for that is the same."""
    *_, dim, descending = options
    count = unsqueezed(g, size_of(g, x, integer(dim)), 0)
    keys = cast(g, x, torch.int32) if helper._is_bool(x) else x
    values, places = g.op(
        "TopK", keys, count, axis_i=integer(dim), largest_i=integer(descending), outputs=2
    )
    return (cast(g, values, torch.bool) if helper._is_bool(x) else values), places


def _comparison(name: str) -> Symbolic:
    """Two shapes are equal or not as a whole. torch's own compares them size by size."""

    def symbolic(g: Any, *operands: Any) -> Any:
        if all(str(one.type()) != "List[int]" for one in g.original_node.inputs()):
            return torchs_own(name)(g, *operands)
        x, y = (Site(g).sizes(one) for one in operands)
        # Joined both ways round, lists of different lengths can be compared too.
        left, right = (a.shape().op("Concat", a, b, axis=0) for a, b in ((x, y), (y, x)))
        same = (~left.equals(right)).tally(0).equals(0)
        return (same if name == "eq" else ~same).value

    return symbolic


def in_tensors_type(compare: Symbolic) -> Symbolic:
    """torch gives a scalar the type of the tensor beside it, so that 300 is 44 beside bytes."""

    def narrowed(scalar: Tensor, tensor: Tensor) -> Any:
        is_narrow = tensor.dtype in _NARROW_TYPES and scalar.known_rank == 0
        if not is_narrow or promoted(tensor, scalar)[1].dtype != tensor.dtype:
            return scalar.value
        # The exporter widens both, which suits runtimes that compare no narrow integers.
        return scalar.to(tensor.dtype).to(scalar.dtype).value

    def symbolic(g: Any, *operands: Any) -> Any:
        if len(operands) != 2 or any(one.type().kind() != "TensorType" for one in operands):
            return compare(g, *operands)
        x, y = (Site(g).present(one) for one in operands)
        return compare(g, narrowed(x, y), narrowed(y, x))

    return symbolic


def _unique(g: Any, x: Any, *options: Any) -> tuple[Any, Any, Any]:
    values, inverse, counts = torchs_own("_unique2")(g, x, *options)
    return values, g.op("Reshape", inverse, g.op("Shape", x), allowzero_i=1), counts


# The exporter looks an operator up without the last underscore of its name.
ARITHMETIC: dict[str, Symbolic] = {
    **dict.fromkeys(("__and_", "__iand_", "bitwise_and"), _logical("And")),
    **dict.fromkeys(("__or_", "__ior_", "bitwise_or"), _logical("Or")),
    **dict.fromkeys(("__xor_", "__ixor_", "bitwise_xor"), _logical("Xor")),
    "_unique2": _unique,
    "argsort": lambda g, *arguments: _sort(g, *arguments)[1],
    "diff": _diff,
    "eq": _comparison("eq"),
    "ne": _comparison("ne"),
    "sort": _sort,
}
