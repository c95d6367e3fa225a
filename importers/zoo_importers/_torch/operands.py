"""Reading and making values in the graph that torch's exporter builds, which is called `g`."""

from collections.abc import Callable
from typing import Any

import torch
from torch.onnx._internal.torchscript_exporter import registration
from torch.onnx._internal.torchscript_exporter import symbolic_helper as helper
from torch.onnx._internal.torchscript_exporter._type_utils import JitScalarType

Symbolic = Callable[..., Any]
"""It takes `g`, then the operator's arguments as values of that graph."""


class OpsetTooOld(Exception):
    """The operator has no counterpart before opset 18."""


def torchs_own(name: str) -> Symbolic:
    """The symbolic that ours replaces, which it does only from opset 17."""
    symbolic: Symbolic = registration.registry.get_function_group(f"aten::{name}").get(16)
    return symbolic


def ints(g: Any, values: int | list[int]) -> Any:
    return g.op("Constant", value_t=torch.tensor(values, dtype=torch.int64))


def like(g: Any, x: Any, number: float) -> Any:
    return g.op("Constant", value_t=torch.tensor(number, dtype=dtype_of(x)))


def dtype_of(x: Any) -> Any:
    return JitScalarType.from_value(x, JitScalarType.FLOAT).dtype()


def cast(g: Any, x: Any, dtype: Any) -> Any:
    return g.op("Cast", x, to_i=JitScalarType.from_dtype(dtype).onnx_type())


def integer(constant: Any) -> int:
    return int(helper._parse_arg(constant, "i"))


def integers(constant: Any) -> list[int]:
    """From a list, or from one number."""
    found = helper._maybe_get_const(constant, "t")
    if torch.is_tensor(found):
        return list(found.reshape(-1).tolist())
    return list(helper._parse_arg(constant, "is"))


def rank_of(x: Any) -> int:
    rank: int | None = helper._get_tensor_rank(x)
    if rank is None:
        raise torch.onnx.errors.SymbolicValueError("the rank of its input is not known", x)
    return rank


def size_of(g: Any, x: Any, axis: int) -> Any:
    return g.op("Gather", g.op("Shape", x), ints(g, axis))


def counting(g: Any, end: Any) -> Any:
    return g.op("Range", ints(g, 0), end, ints(g, 1))


def unsqueezed(g: Any, x: Any, *axes: int) -> Any:
    return g.op("Unsqueeze", x, ints(g, list(axes))) if axes else x


def reduced(g: Any, op_type: str, x: Any, axes: list[int], *, keep: bool = False) -> Any:
    if g.opset < 18 and op_type != "ReduceSum":
        return g.op(op_type, x, axes_i=axes, keepdims_i=int(keep))
    return g.op(op_type, x, ints(g, axes), keepdims_i=int(keep))


def moved(g: Any, x: Any, rank: int, source: int, target: int) -> Any:
    order = [axis for axis in range(rank) if axis != source % rank]
    order.insert(target % rank, source % rank)
    return g.op("Transpose", x, perm_i=order)
