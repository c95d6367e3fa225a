"""Reading and making values in the graph that torch's exporter builds, which is called `g`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.onnx._internal.torchscript_exporter import registration
from torch.onnx._internal.torchscript_exporter import symbolic_helper as helper
from torch.onnx._internal.torchscript_exporter._type_utils import JitScalarType

from zoo_importers._torch.rules import NotConstant
from zoo_importers._torch.tensors import DType, Tensor, constant, joined

Symbolic = Callable[..., Any]
"""It takes `g`, then the operator's arguments as values of that graph."""

_ATTRIBUTE_KINDS = {int: "i", list: "i", float: "f", str: "s"}
# Of values that are not negative, these give no negative one. Most take others as indices.
_OF_ALL_INPUTS = ("Add", "Mul", "Div", "Concat", "Max", "Min", "Range")
_OF_FIRST_INPUT = ("Gather", "Slice", "Squeeze", "Unsqueeze", "Reshape", "Identity", "Expand")
_DEEPEST = 12
# These can give an empty axis, and those cannot, apart from the batch.
_CUTTING = ("Slice", "NonZero", "Compress", "Range", "Split", "SplitToSequence", "If", "Loop")
_NEVER_EMPTY = ("Conv", "ConvTranspose", "MaxPool", "AveragePool")


@dataclass(frozen=True)
class Site:
    g: Any
    call_own: Callable[..., Any] = lambda: None

    @property
    def opset(self) -> int:
        return int(self.g.opset)

    def node(self, op_type: str, inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
        named = {f"{name}_{_ATTRIBUTE_KINDS[type(one)]}": one for name, one in attributes.items()}
        return self.g.op(op_type, *inputs, **named)

    def constant(self, tensor: Any) -> Any:
        return self.g.op("Constant", value_t=tensor)

    def own(self, *first: Any) -> Any:
        return self.call_own(*first)

    def dtype(self, argument: int | None) -> DType:
        return None if argument is None else JitScalarType(argument).dtype()

    def is_natural(self, value: Any, depth: int = _DEEPEST) -> bool:
        node = value.node()
        kind, inputs = node.kind().removeprefix("onnx::"), list(node.inputs())
        if kind == "Constant":
            return bool((node.t("value") >= 0).all())
        if kind in _OF_FIRST_INPUT or (kind == "Cast" and dtype_of(value) == torch.int64):
            inputs = inputs[:1]
        elif kind not in _OF_ALL_INPUTS:
            return kind in ("Shape", "Size", "NonZero")
        return depth > 0 and all(self.is_natural(one, depth - 1) for one in inputs)

    def may_be_empty(self, value: Any, axis: int) -> bool:
        if (size := helper._get_tensor_dim_size(value, axis)) is not None:
            return bool(size == 0)
        waiting, seen = [value], set[int]()
        while waiting:
            node = waiting.pop().node()
            kind = node.kind().removeprefix("onnx::")
            if kind in _CUTTING:
                return True
            if kind not in _NEVER_EMPTY:
                waiting += [one for one in node.inputs() if one.unique() not in seen]
                seen.update(one.unique() for one in node.inputs())
        return False

    def tensor(self, value: Any) -> Tensor | None:
        if helper._is_packed_list(value):
            return self.sizes(value)
        if value.type().kind() == "ListType":
            raise NotConstant
        return None if helper._is_none(value) else self.present(value)

    def sizes(self, value: Any) -> Tensor:
        if not helper._is_packed_list(value):
            return self.present(value).to(torch.int64)
        items = [self.present(item) for item in helper._unpack_list(value)]
        return joined(items) if items else constant(self, [], torch.int64)

    def present(self, value: Any) -> Tensor:
        dtype, sizes = dtype_of(value), helper._get_tensor_sizes(value)
        found = Tensor(self, value, dtype, helper._get_tensor_rank(value))
        if found.known_rank == 1 and sizes:
            found = replace(found, length=sizes[0])
        # The exporter has made tensors of these types out of the numbers and lists.
        if helper._is_onnx_constant(value) and dtype in (torch.int64, torch.float64, torch.bool):
            known = value.node().t("value")
            if known.ndim < 2:
                return replace(found, **{"listed" if known.ndim else "number": known.tolist()})
        return found


def tensor_of(g: Any, value: Any) -> Tensor:
    return Site(g).present(value)


def torchs_own(name: str) -> Symbolic:
    """The symbolic that ours replaces."""

    def symbolic(g: Any, *arguments: Any, **attributes: Any) -> Any:
        versions = registration.registry.get_function_group(f"aten::{name}")._functions._base
        if not (usable := [version for version in versions if version <= g.opset]):
            raise NotImplementedError("one of its settings is computed, where a constant is needed")
        return versions[max(usable)](g, *arguments, **attributes)

    return symbolic


def ints(g: Any, values: int | list[int]) -> Any:
    return g.op("Constant", value_t=torch.tensor(values, dtype=torch.int64))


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


def moved(g: Any, x: Any, rank: int, source: int, target: int) -> Any:
    order = [axis for axis in range(rank) if axis != source % rank]
    order.insert(target % rank, source % rank)
    return g.op("Transpose", x, perm_i=order)
