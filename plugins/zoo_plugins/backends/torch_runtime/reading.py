"""From a file to a graph of kernels. All that is not understood is refused at once, by name."""

from collections import ChainMap
from collections.abc import MutableMapping
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import torch

from zoo.graph import opset_of, subgraphs_of
from zoo.plugin import ZooError
from zoo_plugins.backends.torch_runtime.graph import Graph, Node, Value
from zoo_plugins.backends.torch_runtime.kernels import KERNELS
from zoo_plugins.backends.torch_runtime.lowering import lower, operator_of
from zoo_plugins.backends.torch_runtime.tensors import DTYPES, HOST, to_tensor
from zoo_plugins.passes.opset.schemas import schema_at

# Before this opset, broadcasting and training mode followed other rules.
_OLDEST_OPSET = 7

Scope = MutableMapping[ir.Value, Value]


def read_graph(model: ir.Model) -> Graph:
    """Changes the model. The graph's inputs are those that have no initializer."""
    opset, newest = opset_of(model), onnx.defs.onnx_opset_version()
    if opset > newest or (opset < _OLDEST_OPSET and _has_changed(model, opset)):
        raise ZooError(
            f"the torch backends run opsets {_OLDEST_OPSET} to {newest}, and this is opset {opset}",
            hint="import the model with `--pass opset:version=17`",
        )
    model.graph.sort()
    lower(model)
    reader = _Reader(opset)
    graph = reader.graph(model.graph, {})
    if reader.refused:
        raise ZooError(
            f"the torch backends do not support {', '.join(sorted(reader.refused))}",
            hint="run it on another backend; `zoo coverage report` shows which can",
        )
    return graph


def _has_changed(model: ir.Model, opset: int) -> bool:
    """Whether any of its operators got a new definition between that opset and the oldest."""
    schemas = (schema_at(node.op_type, _OLDEST_OPSET) for node in model.graph.all_nodes())
    return any(schema is None or schema.since_version > opset for schema in schemas)


def fed_inputs(graph: ir.Graph) -> list[ir.Value]:
    return [value for value in graph.inputs if value.name not in graph.initializers]


class _Reader:
    def __init__(self, opset: int) -> None:
        self._opset = opset
        self.refused: set[str] = set()

    def graph(self, source: ir.Graph, outer: Scope) -> Graph:
        scope: Scope = ChainMap({}, outer)
        for value in source.initializers.values():
            scope[value] = self._constant(value.const_value)
        inputs = fed_inputs(source)
        for value in inputs:
            scope[value] = Value()
            self._check_declared(value)
        nodes = [node for each in source if (node := self._node(each, scope)) is not None]
        outputs = [_known(value, scope) for value in source.outputs]
        for declared, output in zip(source.outputs, outputs, strict=True):
            self._check_declared(declared)
            if declared.dtype in DTYPES:
                sizes = [size if isinstance(size, int) else 0 for size in declared.shape or ()]
                shape = [0, *(max(size, 0) for size in sizes)]
                output.empty = torch.empty(shape, dtype=DTYPES[declared.dtype], device=HOST)
        return Graph([scope[value] for value in inputs], nodes, outputs)

    def _node(self, source: ir.Node, scope: Scope) -> Node | None:
        op = operator_of(source)
        if op == "Constant":
            scope[source.outputs[0]] = self._constant(_constant_of(source))
            return None
        inputs = [None if value is None else _known(value, scope) for value in source.inputs]
        while inputs and inputs[-1] is None and op != "Loop":
            inputs.pop()
        for value in source.outputs:
            scope[value] = Value()
        wanted = list(source.outputs)
        while len(wanted) > 1 and not wanted[-1].name and op != "Split":
            wanted.pop()
        attributes = {name: self._attribute(each) for name, each in source.attributes.items()}
        inputs += self._read_bodies(source, scope, attributes)
        if (kernel := KERNELS.get(op)) is None:
            self.refused.add(op)
            return None
        objections = kernel.objections(len(inputs), len(wanted), attributes)
        self.refused.update(f"{op} with {objection}" for objection in objections)
        if op == "Range":
            inputs += inputs[:1]
        outputs = [scope[value] for value in wanted]
        return Node(op, kernel, inputs, outputs, attributes, self._opset, (source.name or "",))

    def _read_bodies(self, node: ir.Node, scope: Scope, attributes: dict[str, Any]) -> list[Value]:
        """Puts the bodies in `attributes`, and gives the values that they take from outside."""
        used = [
            value
            for body in subgraphs_of(node)
            for graph in (body, *body.subgraphs())
            for value in (*graph.outputs, *(v for inner in graph for v in inner.inputs))
            if value is not None and value in scope and scope[value].constant is None
        ]
        outer = list(dict.fromkeys(used))
        for name, attribute in node.attributes.items():
            if attribute.type == ir.AttributeType.GRAPH:
                own = {value: Value() for value in outer}
                body = attributes[name] = self.graph(attribute.as_graph(), ChainMap(own, scope))
                body.inputs += own.values()
                body.outer_count = len(own)
        return [scope[value] for value in outer]

    def _attribute(self, attribute: ir.Attr) -> Any:
        value = attribute.value
        if attribute.type == ir.AttributeType.TENSOR:
            return self._array(value)
        return tuple(value) if isinstance(value, list | tuple) else value

    def _constant(self, tensor: ir.TensorProtocol | None) -> Value:
        if tensor is None:
            self.refused.add("sparse constants")
        array = None if tensor is None else self._array(tensor)
        return Value(None if array is None else to_tensor(array))

    def _array(self, tensor: ir.TensorProtocol) -> np.ndarray | None:
        if not self._is_supported(tensor.dtype):
            return None
        try:
            array = np.array(tensor.numpy())
        except (OSError, ValueError) as error:
            raise ZooError(f"the weight {tensor.name} cannot be read: {error}") from error
        if isinstance(tensor, ir.ExternalTensor):
            tensor.release()
        return array

    def _check_declared(self, value: ir.Value) -> None:
        kind: Any = value.type
        while isinstance(kind, ir.SequenceType | ir.OptionalType):
            kind = kind.elem_type
        if isinstance(kind, ir.TensorType):
            self._is_supported(kind.dtype)
        elif kind is not None:
            self.refused.add("maps and sparse tensors")

    def _is_supported(self, dtype: ir.DataType) -> bool:
        if dtype not in DTYPES:
            self.refused.add(f"the type {dtype.name.lower()}")
        return dtype in DTYPES


def _constant_of(node: ir.Node) -> ir.TensorProtocol | None:
    is_dense = "sparse_value" not in node.attributes
    return ir.convenience.get_const_tensor(node.outputs[0]) if is_dense else None


def _known(value: ir.Value, scope: Scope) -> Value:
    if value not in scope:
        raise ZooError(
            f"nothing in the graph computes {value.name}",
            hint="the file is not valid ONNX: export the model again",
        )
    return scope[value]
