"""Which of a graph's values have to fit a runtime's narrower types."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto

from zoo_plugins._exactness.limits import FLOAT32, INDEX, Limits

MOVERS = frozenset(
    {"Concat", "Constant", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity"}
    | {"Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze", "Where"}
)
"""Operators whose results hold only values that they were given."""

INTEGERS = (TensorProto.INT32, TensorProto.INT64, TensorProto.UINT32, TensorProto.UINT64)
_KEEP_EVERY_VALUE = ("Cast", "Expand", "Reshape", "Squeeze", "Tile", "Transpose", "Unsqueeze")
# Exporters write the largest int64 for "no bound", and runtimes clamp such a constant.
_BOUNDS = {
    "Slice": (1, 2),
    "Clip": (1, 2),
    **dict.fromkeys(("Min", "Max", "Equal", "Less", "LessOrEqual"), (0, 1)),
    **dict.fromkeys(("Greater", "GreaterOrEqual"), (0, 1)),
    "Loop": (0,),
    "NonMaxSuppression": (2,),
}


def graphs_in(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for body in bodies_of(node):
            yield from graphs_in(body)


def bodies_of(node: NodeProto) -> list[GraphProto]:
    return [each.g for each in node.attribute if each.type == onnx.AttributeProto.GRAPH]


def types_in(graph: GraphProto) -> dict[str, int]:
    types = {}
    for each in graphs_in(graph):
        for value in chain(each.value_info, each.input, each.output):
            types[value.name] = value.type.tensor_type.elem_type
        types |= {tensor.name: tensor.data_type for tensor in each.initializer}
    return types


def watched(graph: GraphProto, types: Mapping[str, int], limits: Limits) -> dict[str, int]:
    """Each value that the runtime could change, with the bits that it has for it."""
    nodes = [node for each in graphs_in(graph) for node in each.node]
    bits: dict[str, int] = {}
    if limits.integers:
        inputs = {value.name for value in graph.input}
        wide = {name for name, kind in types.items() if kind in INTEGERS[1:]}
        bits = dict.fromkeys(
            wide & (inputs | _not_only_bounds(graph, nodes, types)), limits.integers
        )
    for node in nodes:
        if fewer := limits.operators.get(node.op_type):
            # A cast is limited by the type that it gives.
            names = node.output if node.op_type == "Cast" else (*node.input, *node.output)
            for name in (name for name in names if types.get(name) in INTEGERS):
                bits[name] = min(fewer, bits.get(name, fewer))
        if limits.saturates_casts and (fewer := _narrowed_to(node, types)):
            bits[node.input[0]] = min(fewer, bits.get(node.input[0], fewer))
    if limits.rounds_doubles:
        doubles = _doubles(graph, types)
        if limits.keeps_doubles:
            rounding = (node for node in nodes if node.op_type not in limits.keeps_doubles)
            doubles &= {name for node in rounding for name in (*node.input, *node.output)}
        bits |= dict.fromkeys(doubles, FLOAT32)
    return bits | dict.fromkeys(_indices(nodes, types, limits.counts_from_the_start), INDEX)


def _indices(nodes: list[NodeProto], types: Mapping[str, int], readers: frozenset[str]) -> set[str]:
    """With their parts, which may be known where the whole is behind a large weight."""
    found = {node.input[1] for node in nodes if node.op_type in readers}
    for node in reversed(nodes):
        if not found.isdisjoint(node.output):
            if node.op_type == "Concat":
                found.update(node.input)
            elif node.op_type in _KEEP_EVERY_VALUE and types.get(node.input[0]) in INTEGERS:
                found.add(node.input[0])
    return found


def _narrowed_to(node: NodeProto, types: Mapping[str, int]) -> int | None:
    """The bits of a cast's integer type, if that does not hold every value of its input's."""
    kinds = [types.get(name) for name in (*node.input[:1], *node.output)]
    if node.op_type not in ("Cast", "CastLike") or not all(kinds):
        return None
    given, wanted = (onnx.helper.tensor_dtype_to_np_dtype(kind or 0) for kind in kinds)
    if given.kind in "iu" and wanted.kind in "iu" and not np.can_cast(given, wanted):
        return int(np.iinfo(wanted).max).bit_length()
    return None


def _not_only_bounds(
    graph: GraphProto, nodes: list[NodeProto], types: Mapping[str, int]
) -> set[str]:
    """All that is computed, and each constant that is more than a bound."""
    pending = [value.name for each in graphs_in(graph) for value in each.output]
    sources = defaultdict(list)
    for node in nodes:
        widens = _casts_to(node, TensorProto.INT64) and types.get(node.input[0]) in INTEGERS
        moves = widens or node.op_type in MOVERS
        if not moves and node.op_type not in ("Clip", "Max", "Min"):
            pending += node.output
        for index, name in enumerate(node.input):
            if index in _BOUNDS.get(node.op_type, ()):
                continue
            if moves:
                for output in node.output:
                    sources[output].append(name)
            else:
                pending.append(name)
    found = set()
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += sources[name]
    return found


def _doubles(graph: GraphProto, types: Mapping[str, int]) -> set[str]:
    """The doubles that come in, and all that go into one that goes out.

    Exporters leave others in a graph of floats, as for a square root of a size. Their rounding is
    that of the floats around them.
    """
    doubles = {name for name, kind in types.items() if kind == TensorProto.DOUBLE}
    found = doubles & {value.name for value in graph.output}
    inputs = doubles & {value.name for value in graph.input}
    for node in reversed(graph.node):
        if not found.isdisjoint(node.output):
            found |= doubles.intersection(node.input)
    for node in (node for each in graphs_in(graph) for node in each.node):
        if not _casts_to(node, TensorProto.FLOAT):
            found |= inputs.intersection(node.input)
    return found


def _casts_to(node: NodeProto, kind: int) -> bool:
    return node.op_type == "Cast" and any(a.name == "to" and a.i == kind for a in node.attribute)
