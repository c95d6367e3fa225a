"""One ONNX node, as the function that converts it sees it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from zoo_plugins.exporters.coreml.program import (
    Array,
    Program,
    Unsupported,
    Value,
    is_constant,
    is_fixed,
)


class Site:
    def __init__(
        self, program: Program, node: ir.Node, opset: int, lookup: Callable[[ir.Value], Value]
    ) -> None:
        self.program, self.node, self.opset, self._lookup = program, node, opset, lookup
        self.emit, self.cast = program.emit, program.cast
        self.inputs: list[Value] = [
            None if value is None else lookup(value) for value in node.inputs
        ]
        self.unread = set(node.attributes)
        self.last = node
        """The node whose outputs the results are, which is a later one after `absorb`."""

    @property
    def x(self) -> Value:
        return self.inputs[0]

    @property
    def rank(self) -> int:
        return len(self.x.shape)

    def input(self, index: int) -> Value:
        return self.inputs[index] if index < len(self.inputs) else None

    def constant(self, index: int) -> Array:
        if not is_constant(value := self.input(index)):
            raise Unsupported(f"its input {index} is computed at run time")
        return np.asarray(value)

    def attribute(self, name: str, default: Any = None) -> Any:
        self.unread.discard(name)
        if name not in self.node.attributes:
            return default
        value = self.node.attributes[name].value
        return list(value) if isinstance(value, tuple) else value

    def require(self, name: str, default: Any, *others: Any) -> Any:
        if (value := self.attribute(name, default)) not in (default, *others):
            raise Unsupported(f"{name}={value}")
        return value

    def setting(self, name: str, index: int, default: Any = None) -> Any:
        """What is an attribute in older opsets, and an input in newer ones."""
        if self.input(index) is None:
            return self.attribute(name, default)
        return self.constant(index).tolist()

    def axis(self, default: int) -> int:
        return int(self.attribute("axis", default)) % self.rank

    def fixed_shape(self, axes: Sequence[int]) -> list[int]:
        if not all(is_fixed(self.x.shape[axis]) for axis in axes):
            raise Unsupported("an axis of flexible size; give --dim one size")
        return [int(self.x.shape[axis]) for axis in axes]

    def size(self, value: Value, axis: int) -> Value:
        """The length of an axis, as a vector of one."""
        if is_fixed(value.shape[axis]):
            return np.array([value.shape[axis]], np.int32)
        return self.emit("gather", x=self.emit("shape", x=value), indices=[axis], axis=0)

    def follower(self, op_type: str) -> tuple[ir.Node, list[Array]] | None:
        """The only user of the result, with its other inputs, if those are all constants."""
        result = self.last.outputs[0]
        uses = list(result.uses())
        if len(uses) != 1 or result.is_graph_output():
            return None
        node = uses[0].node
        if (node.domain, node.op_type, node.graph) != ("", op_type, self.node.graph):
            return None
        others = [self._lookup(value) for value in node.inputs if value and value is not result]
        return (node, others) if all(map(is_constant, others)) else None

    def absorb(self, node: ir.Node) -> None:
        self.last = node


Converter = Callable[[Site], Value]
