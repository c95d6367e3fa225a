"""Cutting some nodes out of a graph, as a model of their own."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from zoo._graph.queries import subgraphs_of


def free_values(nodes: Iterable[ir.Node]) -> list[ir.Value]:
    """What the nodes read and do not make, with what their subgraphs capture, in order of use."""
    made: set[ir.Value] = set()
    read: dict[ir.Value, None] = {}

    def visit(node: ir.Node) -> None:
        read.update((value, None) for value in node.inputs if value is not None)
        made.update(node.outputs)
        for graph in subgraphs_of(node):
            made.update(graph.inputs, graph.initializers.values())
            for inner in graph:
                visit(inner)
            read.update((value, None) for value in graph.outputs)

    for node in nodes:
        visit(node)
    return [value for value in read if value not in made]


def cut(nodes: Sequence[ir.Node], model: ir.Model, outputs: Sequence[ir.Value]) -> ir.Model:
    """A copy of the nodes, with each of `free_values(nodes)` as an input, in that order."""
    functions = _called_functions(nodes, model)
    bodies = [node for function in functions for node in function]
    domains = {"", *(node.domain for node in _with_inner([*nodes, *bodies]))}
    opsets = {k: v for function in functions for k, v in function.opset_imports.items()}
    opsets |= model.opset_imports
    graph = ir.GraphView(
        free_values(nodes),
        outputs,
        nodes=nodes,
        opset_imports={domain: opsets[domain] for domain in sorted(domains) if domain in opsets},
        name="cut",
    ).clone()
    for value in graph.inputs:
        value.const_value = None
    return ir.Model(
        graph,
        ir_version=max(model.ir_version, 4),  # Before 4, a constant has to be an input as well.
        producer_name="zoo",
        functions=[function.clone() for function in functions],
    )


def supply(model: ir.Model, contents: Sequence[Any], constant: Sequence[bool]) -> dict[str, Any]:
    """Give a cut its inputs: the constant ones become initializers, and the rest are returned."""
    feeds = {}
    _forget_symbolic_sizes(model.graph)
    for value, content, fixed in list(zip(model.graph.inputs, contents, constant, strict=True)):
        describe(value, content)
        if fixed and isinstance(content, np.ndarray):
            value.const_value = _tensor(content, value.name)
            model.graph.inputs.remove(value)
            model.graph.register_initializer(value)
        else:
            feeds[str(value.name)] = content
    return feeds


def describe(value: ir.Value, content: Any) -> None:
    """Set a value's type and shape from what it holds."""
    if isinstance(content, np.ndarray) and not isinstance(value.type, ir.OptionalType):
        value.type, value.shape = ir.TensorType(_dtype(content)), ir.Shape(content.shape)
    elif isinstance(content, list) and content and not isinstance(content[0], Mapping):
        value.type = value.type or ir.SequenceType(ir.TensorType(_dtype(content[0])))
        value.shape = None


def _forget_symbolic_sizes(graph: ir.Graph) -> None:
    """Beside inputs of fixed sizes, a runtime would see a contradiction in them."""
    inner = [body for node in _with_inner(graph) for body in subgraphs_of(node)]
    values = [value for body in inner for value in body.inputs]
    for value in (*values, *(value for node in _with_inner(graph) for value in node.outputs)):
        if value.shape is not None:
            value.shape = ir.Shape([dim if isinstance(dim, int) else None for dim in value.shape])


def _dtype(array: np.ndarray[Any, Any]) -> ir.DataType:
    return ir.DataType.STRING if array.dtype.kind in "OUS" else ir.DataType.from_numpy(array.dtype)


def _tensor(array: np.ndarray[Any, Any], name: str | None) -> ir.TensorProtocol:
    if array.dtype.kind in "OUS":
        texts = [item if isinstance(item, bytes) else str(item).encode() for item in array.flat]
        return ir.StringTensor(texts, shape=ir.Shape(array.shape), name=name)
    return ir.Tensor(array, name=name)


def _with_inner(nodes: Iterable[ir.Node]) -> Iterator[ir.Node]:
    for node in nodes:
        yield node
        for graph in subgraphs_of(node):
            yield from _with_inner(graph)


def _called_functions(nodes: Sequence[ir.Node], model: ir.Model) -> list[ir.Function]:
    called: set[ir.OperatorIdentifier] = set()
    waiting = list(_with_inner(nodes)) if model.functions else []
    while waiting:
        identifier = waiting.pop().op_identifier()
        if identifier in model.functions and identifier not in called:
            called.add(identifier)
            waiting += _with_inner(model.functions[identifier])
    return [function for identifier, function in model.functions.items() if identifier in called]
