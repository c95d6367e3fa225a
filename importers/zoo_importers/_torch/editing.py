"""Reading and editing torch's own graphs."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import torch

Block: TypeAlias = Any
Graph: TypeAlias = Any
Node: TypeAlias = Any
Value: TypeAlias = Any

FIRST_OPSET = 9
"""From which a registered symbolic holds."""

TENSOR = torch.TensorType.get()
BOOL, INT, FLOAT = torch.BoolType.get(), torch.IntType.get(), torch.FloatType.get()


def nodes_under(block: Block) -> Iterator[Node]:
    """Inner nodes come before the node that holds them. Each may be destroyed once it is given."""
    for node in list(block.nodes()):
        for inner in node.blocks():
            yield from nodes_under(inner)
        yield node


def is_constant(value: Value) -> bool:
    return bool(value.node().kind() == "prim::Constant")


def named_inputs(node: Node) -> dict[str, tuple[Any, Value]]:
    """By name, each argument of the operator's schema with the value that it is given."""
    if (schema := schema_of(node)) is None:
        return {}
    pairs = zip(schema.arguments, node.inputs(), strict=False)
    return {argument.name: (argument, value) for argument, value in pairs}


def schema_of(node: Node) -> Any:
    text = node.schema()
    return None if text == "(no schema)" else torch._C.parse_schema(text)


def as_function(graph: Graph) -> Any:
    """It returns the graph's outputs as a tuple, even if there is one."""
    outputs = list(graph.outputs())
    graph.registerOutput(Builder(graph, graph.return_node()).tuple_of(outputs))
    for _ in outputs:
        graph.eraseOutput(0)
    graph.lint()
    return torch._C._create_function_from_graph("forward", graph)


class Builder:
    """Adds nodes in front of one node."""

    def __init__(self, graph: Graph, before: Node) -> None:
        self._graph, self._before = graph, before

    def op(self, kind: str, inputs: Sequence[Any], type_: Any = TENSOR) -> Value:
        """An input that is no value of the graph becomes a constant."""
        values = [self.value(one) for one in inputs]
        node = self._graph.create(kind, values).insertBefore(self._before)
        # The exporter matches a write to its view by their source, and crashes without one.
        node.copyMetadata(self._before)
        return node.output().setType(type_)

    def value(self, value: Any) -> Value:
        if isinstance(value, torch._C.Value):
            return value
        self._graph.setInsertPoint(self._before)
        constant = self._graph.insertConstant(value)
        self._graph.setInsertPoint(self._graph.return_node())
        return constant

    def list_of(self, items: Sequence[Any], item_type: Any) -> Value:
        return self.op("prim::ListConstruct", items, torch.ListType(item_type))

    def tuple_of(self, items: Sequence[Value]) -> Value:
        type_ = torch.TupleType([item.type() for item in items])
        return self.op("prim::TupleConstruct", items, type_)

    def tensor(self, value: Value, dtype: Any) -> Value:
        """A tensor or a number as a tensor of this type."""
        if value.type().kind() != "TensorType":
            value = self.op("prim::NumToTensor", [value])
        return self.op("aten::to", [value, dtype, False, False, None])
