"""What both precision passes do to a graph: adding nodes and weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from zoo.graph import Names, constant_of, graphs_under

Array = npt.NDArray[Any]
FLOAT = int(ir.DataType.FLOAT)

_PREPARING = ("Constant", "Identity", "Transpose")


def is_matrix(value: ir.Value) -> bool:
    """Whether it is a layer's weight, and no constant of a formula."""
    tensor = constant_of(value)
    return tensor is not None and sum(size > 1 for size in tensor.shape.numpy()) > 1


class Editor:
    def __init__(self, model: ir.Model) -> None:
        self.opset = model.opset_imports.get("", 0)
        self.names = Names(model.graph)
        self._root = model.graph
        self._model = model
        self._constants: dict[str, ir.Value] = {}

    def add(
        self, before: ir.Node, op_type: str, *inputs: ir.Value | None, **attributes: Any
    ) -> ir.Value:
        return self.insert(before, op_type, inputs, attributes).outputs[0]

    def insert(
        self,
        before: ir.Node,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        attributes: dict[str, Any],
        outputs: int = 1,
    ) -> ir.Node:
        assert before.graph is not None
        node = self.node(before.name, op_type, inputs, attributes, outputs)
        before.graph.insert_before(before, node)
        return node

    def node(
        self,
        stem: str | None,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        attributes: dict[str, Any],
        outputs: int = 1,
    ) -> ir.Node:
        name = self.names.claim(f"{stem}/{op_type}" if stem else op_type)
        node = ir.node(op_type, inputs, attributes, name=name, num_outputs=outputs)
        for index, value in enumerate(node.outputs):
            value.name = self.names.claim(f"{name}:{index}")
        return node

    def weight(self, stem: str | None, tensor: Array | ir.TensorProtocol) -> ir.Value:
        """An initializer of the main graph, which every subgraph can read."""
        if isinstance(tensor, np.ndarray):
            tensor = ir.Tensor(np.asarray(tensor, order="C"))
        tensor.name = self.names.claim(stem or "constant")
        value = ir.val(tensor.name, tensor.dtype, tensor.shape.numpy(), const_value=tensor)
        self._root.register_initializer(value)
        # Before version 4, every initializer had to be an input too.
        self._model.ir_version = max(self._model.ir_version, 4)
        return value

    def constant(self, value: float | list[int], dtype: npt.DTypeLike = np.float32) -> ir.Value:
        """A small initializer, named by its value and shared by all its uses."""
        name = f"{np.dtype(dtype).name}_{value}"
        if name not in self._constants:
            self._constants[name] = self.weight(name, np.array(value, dtype))
        return self._constants[name]

    def replace(self, node: ir.Node, result: ir.Value) -> None:
        """Put `result` in place of the node's first output, under its name."""
        old = node.outputs[0]
        result.name, result.type, result.shape = old.name, old.type, old.shape
        old.replace_all_uses_with(result, replace_graph_outputs=True)
        assert node.graph is not None
        node.graph.remove(node, safe=True)

    def drop_unused_constants(self) -> None:
        for graph in reversed(list(graphs_under(self._root))):
            for node in list(reversed(graph)):
                if node.op_type in _PREPARING and _is_unused(node.outputs[0]):
                    graph.remove(node, safe=True)
            for name, value in list(graph.initializers.items()):
                if _is_unused(value):
                    del graph.initializers[name]


def _is_unused(value: ir.Value) -> bool:
    return not (value.uses() or value.is_graph_output() or value.is_graph_input())
