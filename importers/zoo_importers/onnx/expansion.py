"""Limits on what local functions stand for. Every runtime expands them, and none counts first."""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import onnx

from zoo.plugin import ZooError
from zoo_importers.onnx.protos import Body, bodies_under, default_graphs, subgraphs_of
from zoo_importers.onnx.wiring import EXPORT_AGAIN

MAX_NODES = 1_000_000
MAX_DEPTH = 64

_Key = tuple[str, str, str]
_GRAPH_KINDS = (onnx.AttributeProto.GRAPH, onnx.AttributeProto.GRAPHS)


class _Size(NamedTuple):
    nodes: int = 0
    depth: int = 0
    copies: int = 0
    """How often it writes out a graph that its caller gives it as an attribute."""


def check_functions(model: onnx.ModelProto, file: str) -> None:
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    calls = {
        key: {_called(node) for body in bodies_under(function) for node in body.node}
        for key, function in functions.items()
    }
    try:
        order = [key for key in TopologicalSorter(calls).static_order() if key in functions]
    except CycleError as error:
        name = error.args[1][0][1]
        raise ZooError(f"{file}: the function {name} calls itself", EXPORT_AGAIN) from None
    sizes: dict[_Key, _Size] = {}
    for key in order:
        own = _size([functions[key]], sizes)
        defaults = _size(default_graphs(functions[key]), sizes)
        sizes[key] = _checked(_with_graphs(own, defaults)._replace(copies=own.copies), file)
    _checked(_size([model.graph], sizes), file)


def _called(node: onnx.NodeProto) -> _Key:
    return node.domain, node.op_type, node.overload


def _size(bodies: Iterable[Body], functions: Mapping[_Key, _Size]) -> _Size:
    nodes = depth = copies = 0
    for body in bodies:
        for node in body.node:
            given = _size(subgraphs_of(node), functions)
            passed = sum(bool(a.ref_attr_name) and a.type in _GRAPH_KINDS for a in node.attribute)
            given = given._replace(copies=given.copies + passed)
            size = _with_graphs(functions.get(_called(node), _Size(copies=1)), given)
            nodes, copies = nodes + 1 + size.nodes, copies + size.copies
            depth = max(depth, 1 + size.depth)
    return _Size(nodes, depth, copies)


def _with_graphs(called: _Size, given: _Size) -> _Size:
    return _Size(
        called.nodes + called.copies * given.nodes,
        called.depth + given.depth,
        called.copies * given.copies,
    )


def _checked(size: _Size, file: str) -> _Size:
    if max(size.nodes, size.copies) > MAX_NODES:
        raise ZooError(
            f"{file} has more than the limit of {MAX_NODES:,} nodes, with its functions expanded",
            "export the model again, with a Loop in place of what is repeated",
        )
    if size.depth > MAX_DEPTH:
        raise ZooError(
            f"{file} nests its functions and graphs deeper than the limit of {MAX_DEPTH} levels",
            "export the model again with less nesting",
        )
    return size
