"""Computing constants at load, doing repeated work once, and dropping what nothing uses."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from zoo_plugins.backends.torch_runtime.graph import Graph, Node, Value
from zoo_plugins.backends.torch_runtime.tensors import HOST, to_array

_SMALL = 16


def simplify(graph: Graph) -> None:
    _prune(graph)
    same: dict[Any, Value] = {}
    constants: dict[Hashable, Value] = {}
    earlier: dict[Hashable, Node] = {}

    def canonical(value: Any) -> Any:
        value = same.get(value, value)
        if value is None or (x := value.constant) is None or x.numel() > _SMALL:
            return value
        return constants.setdefault((x.dtype, x.shape, to_array(x).tobytes()), value)

    kept = []
    for node in graph.nodes:
        node.inputs = [canonical(value) for value in node.inputs]
        if node.op == "Identity":
            same[node.outputs[0]] = node.inputs[0]
        elif node.kernel.dynamic:
            kept.append(node)
        elif all(value is None or value.constant is not None for value in node.inputs):
            _fold(node)
        elif (twin := earlier.setdefault(_work_of(node), node)) is node:
            kept.append(node)
        else:
            same.update(zip(node.outputs, twin.outputs, strict=True))
            twin.names += node.names
    for value in graph.outputs:
        if value in same and value.empty is not None:
            same[value].empty = value.empty
    graph.nodes, graph.outputs = kept, [same.get(value, value) for value in graph.outputs]


def _fold(node: Node) -> None:
    readers = node.kernel.readers
    try:
        arguments = [
            value and (readers[index](value.constant) if index in readers else value.constant)
            for index, value in enumerate(node.inputs)
        ]
        results = node.bound(HOST)(*arguments)
    except Exception as error:
        raise node.failure(error) from error
    for value, result in zip(
        node.outputs, [results] if node.kernel.outputs == 1 else results, strict=False
    ):
        value.constant = result


def _work_of(node: Node) -> Hashable:
    attributes = frozenset(
        (name, (value.dtype, value.tobytes()) if isinstance(value, np.ndarray) else value)
        for name, value in node.attributes.items()
    )
    return node.kernel.function, tuple(node.inputs), len(node.outputs), attributes


def _prune(graph: Graph) -> None:
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    graph.nodes = kept[::-1]
