"""One node on its way from one version of its operator to the next."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from zoo.graph import Builder
from zoo_plugins.passes.opset.constants import evaluated

BUILDER_OPSET = 13


class Obstacle(Exception):
    """The node has no equal in the target opset. The message completes "Reshape: ..."."""


@dataclass(frozen=True)
class Replacement:
    """The values that stand for a node's outputs."""

    values: Sequence[ir.Value | None]
    nodes: Sequence[ir.Node] = ()
    """Nodes that compute them and were not made with the builder, in the opset `version`."""
    version: int = BUILDER_OPSET


@dataclass(frozen=True)
class Edit:
    node: ir.Node
    version: int
    """The opset that the node is written in, before this step."""
    op: Builder = field(default_factory=Builder)
    """For new nodes, in `BUILDER_OPSET`. They go before the node, and are converted in turn."""

    def has_input(self, index: int) -> bool:
        return index < len(self.node.inputs) and self.node.inputs[index] is not None

    def input(self, index: int) -> ir.Value:
        value = self.node.inputs[index] if self.has_input(index) else None
        if value is None:
            raise Obstacle(f"its input {index} is missing")
        return value

    def set_input(self, index: int, value: ir.Value | None) -> None:
        self.node.resize_inputs(max(index + 1, len(self.node.inputs)))
        self.node.replace_input_with(index, value)

    def constant(self, index: int, role: str) -> npt.NDArray[Any]:
        array = evaluated(self.input(index), self.version)
        if array is None:
            raise Obstacle(f"its {role} input is not a constant")
        return array

    def dtype(self, *indices: int) -> ir.DataType:
        """The element type that these inputs share."""
        for index in indices:
            if self.has_input(index) and (dtype := self.input(index).dtype) is not None:
                return dtype
        raise Obstacle("the type of its input is not known")

    def rank(self, index: int = 0) -> int:
        if (shape := self.input(index).shape) is None:
            raise Obstacle("the rank of its input is not known")
        return len(shape)

    def get(self, name: str, default: Any = None) -> Any:
        attribute = self.node.attributes.get(name)
        if attribute is not None and attribute.is_ref():
            raise Obstacle(f"its attribute {name} is a parameter of a function")
        return default if attribute is None else attribute.value

    def set(self, name: str, value: Any) -> None:
        self.node.attributes[name] = ir.convenience.convert_attribute(name, value)

    def drop(self, *names: str) -> None:
        for name in names:
            self.node.attributes.pop(name, None)

    def ints(self, *numbers: int) -> ir.Value:
        return self.op.constant(np.array(numbers, np.int64))


Step = Callable[[Edit], Replacement | None]
"""Changes the node in place, or replaces it. An `Obstacle` is raised before any change."""
