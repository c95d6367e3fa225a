"""ONNX for the aten operators that the TorchScript exporter lacks, or gets wrong.

Each function takes torch's graph builder, then the operator's arguments as values of that graph.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.onnx import TensorProtoDataType as Type
from torch.onnx._internal.torchscript_exporter import symbolic_helper as helper
from torch.onnx._internal.torchscript_exporter import symbolic_opset13
from torch.onnx._internal.torchscript_exporter._type_utils import JitScalarType

Symbolic = Callable[..., Any]

_FIRST_OPSET = 17
_END = 2**63 - 1


def _ints(g: Any, values: int | list[int]) -> Any:
    return g.op("Constant", value_t=torch.tensor(values, dtype=torch.int64))


def _dtype(x: Any) -> Any:
    return JitScalarType.from_value(x, JitScalarType.FLOAT).dtype()


def _like(g: Any, x: Any, number: float) -> Any:
    return g.op("Constant", value_t=torch.tensor(number, dtype=_dtype(x)))


def _cast(g: Any, x: Any, dtype: Any) -> Any:
    return g.op("Cast", x, to_i=JitScalarType.from_dtype(dtype).onnx_type())


def _int(value: Any) -> int:
    return int(helper._parse_arg(value, "i"))


def _rank(g: Any, x: Any) -> int:
    rank: int | None = helper._get_tensor_rank(x)
    if rank is None:
        raise torch.onnx.errors.SymbolicValueError("the rank of its input is not known", x)
    return rank


def _unary(op_type: str) -> Symbolic:
    return lambda g, x: g.op(op_type, x)


def _logical(op_type: str) -> Symbolic:
    def symbolic(g: Any, *operands: Any) -> Any:
        if helper._is_bool(operands[0]) and all(map(helper._is_bool, operands)):
            return g.op(op_type, *operands)
        if g.opset < 18:
            raise torch.onnx.errors.SymbolicValueError("on integers it needs opset 18", operands[0])
        return g.op(f"Bitwise{op_type}", *(_cast(g, x, _dtype(operands[0])) for x in operands))

    return symbolic


def _diff(g: Any, x: Any, n: Any, dim: Any, prepend: Any, append: Any) -> Any:
    axes = _ints(g, [_int(dim)])
    parts = [part for part in (prepend, x, append) if not helper._is_none(part)]
    x = g.op("Concat", *parts, axis_i=_int(dim))
    for _ in range(_int(n)):
        later = g.op("Slice", x, _ints(g, [1]), _ints(g, [_END]), axes)
        earlier = g.op("Slice", x, _ints(g, [0]), _ints(g, [-1]), axes)
        x = g.op("Xor" if helper._is_bool(x) else "Sub", later, earlier)
    return x


def _rms_norm(g: Any, x: Any, shape: Any, weight: Any, eps: Any) -> Any:
    count = len(helper._unpack_list(shape) if helper._is_packed_list(shape) else _sizes(shape))
    epsilon = torch.finfo(_dtype(x)).eps if helper._is_none(eps) else helper._parse_arg(eps, "f")
    axes = list(range(-count, 0))
    squares = g.op("Mul", x, x)
    mean = (
        g.op("ReduceMean", squares, axes_i=axes)
        if g.opset < 18
        else g.op("ReduceMean", squares, _ints(g, axes))
    )
    normed = g.op("Div", x, g.op("Sqrt", g.op("Add", mean, _like(g, x, epsilon))))
    return normed if helper._is_none(weight) else g.op("Mul", normed, weight)


def _sizes(value: Any) -> list[int]:
    return list(helper._parse_arg(value, "is"))


def _count(g: Any, truths: Any, axes: list[int] | None) -> Any:
    ones = g.op("Cast", truths, to_i=Type.INT64)
    return g.op("ReduceSum", ones, *([_ints(g, axes)] if axes else []), keepdims_i=0)


def _isin(g: Any, x: Any, members: Any, _assume_unique: Any, invert: Any) -> Any:
    members = g.op("Reshape", _cast(g, members, _dtype(x)), _ints(g, [-1]))
    matches = _count(g, g.op("Equal", g.op("Unsqueeze", x, _ints(g, [-1])), members), [-1])
    return g.op("Equal" if _int(invert) else "Greater", matches, _ints(g, 0))


def _count_nonzero(g: Any, x: Any, dim: Any) -> Any:
    axes = None if helper._is_none(dim) else helper._parse_arg(dim, "t").reshape(-1).tolist()
    return _count(g, g.op("Cast", x, to_i=Type.BOOL), axes)


def _logaddexp(g: Any, x: Any, y: Any) -> Any:
    gap = g.op("Neg", g.op("Abs", g.op("Sub", x, y)))
    # Two equal infinities have no difference.
    gap = g.op("Where", g.op("Equal", x, y), _like(g, x, 0), gap)
    return g.op("Add", g.op("Max", x, y), g.op("Softplus", gap))


def _expm1(g: Any, x: Any) -> Any:
    # Exp(x) - 1 loses the digits of a small x, and this form keeps them.
    half = g.op("Tanh", g.op("Mul", x, _like(g, x, 0.5)))
    return g.op("Mul", half, g.op("Add", g.op("Exp", x), _like(g, x, 1)))


def _last_two_swapped(g: Any, x: Any) -> Any:
    *others, rows, columns = range(_rank(g, x))
    return g.op("Transpose", x, perm_i=[*others, columns, rows])


def _copy(g: Any, target: Any, source: Any, _non_blocking: Any = None) -> Any:
    return g.op("Expand", _cast(g, source, _dtype(target)), g.op("Shape", target))


def _repeat_interleave(g: Any, x: Any, repeats: Any, dim: Any = None, size: Any = None) -> Any:
    """torch's own version keeps the sizes that it saw, or makes a loop."""
    if dim is None or helper._is_none(dim) or helper._get_tensor_rank(repeats) != 0:
        return symbolic_opset13.repeat_interleave(g, x, repeats, dim, size)
    length = g.op("Gather", g.op("Shape", x), _ints(g, _int(dim)))
    repeats = g.op("Cast", repeats, to_i=Type.INT64)
    places = g.op("Range", _ints(g, 0), g.op("Mul", length, repeats), _ints(g, 1))
    return g.op("Gather", x, g.op("Div", places, repeats), axis_i=_int(dim))


# The exporter looks an operator up without the last underscore of its name.
_SYMBOLICS: dict[str, Symbolic] = {
    **dict.fromkeys(("__and_", "__iand_", "bitwise_and"), _logical("And")),
    **dict.fromkeys(("__or_", "__ior_", "bitwise_or"), _logical("Or")),
    **dict.fromkeys(("__xor_", "__ixor_", "bitwise_xor"), _logical("Xor")),
    **{name: _unary(name.title()) for name in ("sinh", "cosh", "asinh", "acosh", "atanh")},
    "copy": _copy,
    "count_nonzero": _count_nonzero,
    "diff": _diff,
    "erfc": lambda g, x: g.op("Sub", _like(g, x, 1), g.op("Erf", x)),
    "exp2": lambda g, x: g.op("Exp", g.op("Mul", x, _like(g, x, math.log(2)))),
    "expm1": _expm1,
    "isin": _isin,
    "isneginf": lambda g, x: g.op("IsInf", x, detect_positive_i=0),
    "isposinf": lambda g, x: g.op("IsInf", x, detect_negative_i=0),
    "logaddexp": _logaddexp,
    "mT": _last_two_swapped,
    "repeat_interleave": _repeat_interleave,
    "rms_norm": _rms_norm,
    "trunc": lambda g, x: g.op("Mul", g.op("Sign", x), g.op("Floor", g.op("Abs", x))),
}


@functools.cache
def register_symbolics() -> None:
    for name, symbolic in _SYMBOLICS.items():
        torch.onnx.register_custom_op_symbolic(f"aten::{name}", symbolic, _FIRST_OPSET)
