"""Asking a model what it holds: in its main graph, its functions, and the subgraphs of both."""

from collections.abc import Iterator, Mapping

import onnx_ir as ir

_OPSET_IF_NONE = 17


def subgraphs_of(node: ir.Node) -> Iterator[ir.Graph]:
    for attribute in node.attributes.values():
        if attribute.is_ref():
            continue
        if attribute.type == ir.AttributeType.GRAPH:
            yield attribute.as_graph()
        elif attribute.type == ir.AttributeType.GRAPHS:
            yield from attribute.as_graphs()


def root_graphs(model: ir.Model) -> list[ir.Graph]:
    """The graphs that have opset imports of their own: the main one, and each function's."""
    return [model.graph, *(function.graph for function in model.functions.values())]


def graphs_under(root: ir.Graph) -> Iterator[ir.Graph]:
    """`root` and every graph inside it, outer ones first."""
    yield root
    for node in root:
        for subgraph in subgraphs_of(node):
            yield from graphs_under(subgraph)


def nodes_under(root: ir.Graph) -> list[ir.Node]:
    """onnx-ir's own walk fails in a function that takes a graph as an attribute."""
    return [node for graph in graphs_under(root) for node in graph]


def all_graphs(model: ir.Model) -> Iterator[ir.Graph]:
    for root in root_graphs(model):
        yield from graphs_under(root)


def all_nodes(model: ir.Model) -> Iterator[tuple[ir.Node, Mapping[str, int]]]:
    """Each node of `all_graphs`, with the opsets that it is under."""
    for root in root_graphs(model):
        opsets = {**model.opset_imports, **root.opset_imports}
        yield from ((node, opsets) for node in nodes_under(root))


def values_of(graph: ir.Graph) -> Iterator[ir.Value]:
    """The values that this graph itself defines."""
    yield from graph.inputs
    yield from (value for value in graph.initializers.values() if not value.is_graph_input())
    for node in graph:
        yield from node.outputs


def tensors_of(graph: ir.Graph) -> Iterator[ir.TensorProtocol]:
    """The tensors in this graph's own initializers and attributes."""
    for value in graph.initializers.values():
        if value.const_value is not None:
            yield value.const_value
    for node in graph:
        for attribute in node.attributes.values():
            if attribute.is_ref():
                continue
            if attribute.type == ir.AttributeType.TENSOR:
                yield attribute.as_tensor()
            elif attribute.type == ir.AttributeType.TENSORS:
                yield from attribute.as_tensors()


def opset_of(model: ir.Model) -> int:
    """The opset of the standard operators, under either spelling of their domain."""
    return model.opset_imports.get("", model.opset_imports.get("ai.onnx", _OPSET_IF_NONE))


def operands(node: ir.Node) -> list[ir.Value]:
    """The inputs that are not left out."""
    return [value for value in node.inputs if value is not None]


def constant_of(value: ir.Value | None) -> ir.TensorProtocol | None:
    """A constant's tensor, unread. An initializer that is also an input is only a default."""
    if value is None or value.is_graph_input():
        return None
    return ir.convenience.get_const_tensor(value)
