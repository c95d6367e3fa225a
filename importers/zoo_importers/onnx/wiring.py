"""Checks that every value has one producer, and that nothing depends on itself.

`onnx.checker` cannot stand in for this: it also refuses much that runtimes run.
"""

from collections.abc import Hashable, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

import onnx

from zoo.plugin import ZooError
from zoo_importers.onnx.protos import Body, subgraphs_of

EXPORT_AGAIN = "the file is damaged: export the model again from its source"

_Key = TypeVar("_Key", bound=Hashable)


def check_wiring(model: onnx.ModelProto, file: str) -> None:
    bodies: list[Body] = [model.graph, *model.functions]
    for body in bodies:
        for value, reader in _outer_values(body, file).items():
            raise ZooError(
                f"{file}: {reader} needs {value!r}, which nothing produces", EXPORT_AGAIN
            )


def _outer_values(body: Body, file: str) -> dict[str, str]:
    """The values that `body` reads and does not define, each with what reads it."""
    given, results = _interface(body)
    producers: dict[str, int] = {}
    for index, node in enumerate(body.node):
        for value in filter(None, node.output):
            if value in producers or value in given:
                raise ZooError(f"{file}: the value {value!r} is produced twice", EXPORT_AGAIN)
            producers[value] = index

    readers = dict.fromkeys(results, "the list of outputs")
    needs: dict[int, list[int]] = {}
    for index, node in enumerate(body.node):
        reads = dict.fromkeys(filter(None, node.input), _describe(node))
        for subgraph in subgraphs_of(node):
            reads |= _outer_values(subgraph, file)
        needs[index] = [producers[value] for value in reads if value in producers]
        readers |= reads
    if cycle := _cycle(needs):
        culprit = _describe(body.node[cycle[0]])
        raise ZooError(f"{file}: its nodes form a cycle through {culprit}", EXPORT_AGAIN)
    return {
        value: reader
        for value, reader in readers.items()
        if value not in given and value not in producers
    }


def _interface(body: Body) -> tuple[set[str], list[str]]:
    if isinstance(body, onnx.FunctionProto):
        return set(body.input), list(body.output)
    given = {value.name for value in body.input}
    given |= {tensor.name for tensor in body.initializer}
    given |= {tensor.values.name for tensor in body.sparse_initializer}
    return given, [value.name for value in body.output]


def _describe(node: onnx.NodeProto) -> str:
    return f"the {node.op_type} node {node.name!r}" if node.name else f"a {node.op_type} node"


def _cycle(needs: Mapping[_Key, Iterable[_Key]]) -> list[_Key]:
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        return list(error.args[1])
    return []
