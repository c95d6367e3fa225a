"""One node that is being lowered: what is known of it, and where its replacement is built."""

from typing import Any, TypeVar

import onnx_ir as ir

from zoo_plugins.passes.facts import Inference
from zoo_plugins.passes.opset_builder import OpsetBuilder

T = TypeVar("T")

_HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_CAST_LIKE_SINCE = 15


class NotUnderstood(Exception):
    """The node has a form that the lowering cannot vouch for, so it stays as it is."""


class Site:
    def __init__(self, node: ir.Node, opset: int, inference: Inference) -> None:
        self.node = node
        self.name = node.name or node.outputs[0].name or node.op_type
        self.op = OpsetBuilder(self.name, opset)
        self.facts = inference
        self.unread_attributes = set(node.attributes)

    def optional(self, index: int) -> ir.Value | None:
        return self.node.inputs[index] if index < len(self.node.inputs) else None

    def required(self, index: int) -> ir.Value:
        if (value := self.optional(index)) is None:
            raise NotUnderstood(f"its input {index} is missing")
        return value

    def limit_inputs(self, count: int) -> None:
        for value in self.node.inputs[count:]:
            if value is not None:
                raise NotUnderstood(f"its input {value.name} is not understood")

    def wants(self, index: int) -> bool:
        return index < len(self.node.outputs) and bool(self.node.outputs[index].name)

    def attribute(self, name: str, default: T) -> T:
        """An attribute that no lowering reads makes the node one that is not understood."""
        self.unread_attributes.discard(name)
        if name not in self.node.attributes:
            return default
        value: Any = self.node.attributes[name].value
        value = tuple(value) if isinstance(value, list | tuple) else value
        if not isinstance(value, type(default)):
            raise NotUnderstood(f"its attribute {name} has the wrong type")
        return value

    def dtype(self, value: ir.Value) -> ir.DataType:
        if (dtype := self.facts(value).dtype) is None:
            raise NotUnderstood(f"the type of {value.name} is not known")
        return dtype

    def rank(self, value: ir.Value) -> int:
        if (rank := self.facts(value).rank) is None:
            raise NotUnderstood(f"the rank of {value.name} is not known")
        return rank

    def fixed_size(self, value: ir.Value, axis: int) -> int | None:
        shape = self.facts(value).shape or ()
        size = shape[axis] if -len(shape) <= axis < len(shape) else None
        return size if isinstance(size, int) else None

    def size(self, value: ir.Value, axis: int) -> int | ir.Value:
        return self.fixed_size(value, axis) or self.op.size(value, axis)

    def precision(self, *alike: ir.Value | None) -> "Precision":
        """The arithmetic for values that share one float type. Any of them can tell it."""
        values = [value for value in alike if value is not None]
        dtypes = [value.dtype for value in values if value.dtype]
        dtype = next(filter(None, dtypes or (self.facts(value).dtype for value in values)), None)
        if dtype is None and self.op.opset < _CAST_LIKE_SINCE:
            raise NotUnderstood(f"the type of {values[0].name} is not known")
        return Precision(self.op, dtype, values[0])


class Precision:
    """Half precision is computed in float32 and rounded once, as onnxruntime's kernels do.

    Where the type is not known, values keep it, and numbers are cast to it when the graph runs.
    """

    def __init__(self, op: OpsetBuilder, dtype: ir.DataType | None, example: ir.Value) -> None:
        self._op = op
        self._example = example
        self.stored = dtype
        self.working = ir.DataType.FLOAT if dtype in _HALVES else dtype

    def number(self, value: float) -> ir.Value:
        if self.working is None:
            return self._op.CastLike(self._op.constant(value), self._example)
        return self._op.constant(value, self.working)

    def widen(self, x: ir.Value) -> ir.Value:
        return x if self.working == self.stored else self._op.Cast(x, to=self.working)

    def narrow(self, x: ir.Value) -> ir.Value:
        return x if self.working == self.stored else self._op.Cast(x, to=self.stored)

    def total(self, first: ir.Value, *others: ir.Value | None) -> ir.Value:
        """The widened sum of those that are given."""
        result = self.widen(first)
        for other in others:
            result = result if other is None else self._op.Add(result, self.widen(other))
        return result
