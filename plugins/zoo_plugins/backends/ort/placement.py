"""Where ONNX Runtime put each node, under the names of the graph that it was given.

It records that after its basic optimisations, which rename, fuse and remove nodes. The later ones
only fuse nodes that are on one device already.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import onnx

CPU = "cpu"
CPU_FOR_SHAPES = "cpu (shape arithmetic)"

_ADDED_SUFFIX = re.compile(r"(?:_token_\d+|_new|_transformed|/[^/]*Fusion[^/]*/?)$")
_INLINED = "_inlfunc_"
# From a few sizes, these make a tensor as large as the data.
_GROWING = frozenset({"ConstantOfShape", "Expand", "Range", "Tile"})


class Assigned(NamedTuple):
    """A node of the runtime's own graph."""

    name: str
    op_type: str
    on_cpu: bool


@dataclass(frozen=True, eq=False)
class _Node:
    label: str
    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class Outline:
    """A graph's nodes, without its weights. Making it gives each node a name of its own."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.renamed = False
        self._nodes: dict[str, _Node] = {}
        self._constants: set[str] = set()
        self._calls: dict[str, set[str]] = defaultdict(set)
        """The operators that each local function uses."""
        for proto in self._walk(model.graph.node, model.graph):
            label = proto.name or f"{proto.op_type} -> {proto.output[0] if proto.output else ''}"
            name = f"{label} #{len(self._nodes)}" if label in self._nodes else label
            if name != proto.name:
                proto.name, self.renamed = name, True
            inputs, outputs = (tuple(filter(None, names)) for names in (proto.input, proto.output))
            self._nodes[name] = _Node(label, proto.op_type, inputs, outputs)
        self._branches = {
            proto.name: {self._nodes[inner.name] for inner in self._walk([proto])}
            for proto in self._walk(model.graph.node)
            if proto.op_type == "If"
        }
        for function in model.functions:
            for proto in self._walk(function.node):
                self._calls[function.name].add(proto.op_type)
                if not proto.name:  # With a name, it shows which function it was inlined from.
                    proto.name, self.renamed = f"{proto.op_type} {'+'.join(proto.output)}", True

    def placement(self, assigned: Iterable[Assigned], device: str) -> dict[str, str]:
        """A node that the runtime folded or dropped ran nowhere, and is left out."""
        on_cpu: dict[_Node, bool] = {}
        absorbing: list[_Node] = []
        placement: dict[str, str] = {}
        for node in assigned:
            origins = self._origins(node)
            for origin in origins:
                on_cpu[origin] = on_cpu.get(origin, False) or node.on_cpu
                # A convolution keeps its name when the normalisation after it is folded in.
                if origin.op_type != node.op_type or node.op_type == "Conv":
                    absorbing += [origin] * (not node.name.startswith(_INLINED))
            if node.on_cpu and not origins:
                placement[f"{node.name or node.op_type} (made by onnxruntime)"] = CPU
        self._spread(absorbing, on_cpu)
        shapes = self._shape_arithmetic()
        for origin in self._nodes.values():
            if on_cpu.get(origin):
                placement[origin.label] = CPU_FOR_SHAPES if origin in shapes else CPU
            elif origin in on_cpu:
                placement.setdefault(origin.label, device)
        return placement

    def branching_to_cpu(self, assigned: Iterable[Assigned]) -> list[str]:
        """The names of the If nodes with a node in a branch that is on the CPU."""
        on_cpu = {origin for node in assigned if node.on_cpu for origin in self._origins(node)}
        return [name for name, inside in self._branches.items() if inside & on_cpu]

    def _walk(
        self, nodes: Iterable[onnx.NodeProto], graph: onnx.GraphProto | None = None
    ) -> Iterator[onnx.NodeProto]:
        if graph is not None:
            self._constants.update(tensor.name for tensor in graph.initializer)
        for node in nodes:
            yield node
            for attribute in node.attribute:
                for body in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                    yield from self._walk(body.node, body if graph is not None else None)

    def _origins(self, node: Assigned) -> list[_Node]:
        name = node.name
        while name not in self._nodes and (shorter := _ADDED_SUFFIX.sub("", name)) != name:
            name = shorter
        if name in self._nodes:
            return [self._nodes[name]]
        if not name.startswith(_INLINED):
            return []
        # The name tells the function but not the call, so every call answers for it.
        return [
            origin
            for origin in self._nodes.values()
            if any(name.startswith(f"{_INLINED}{op}_") for op in self._reached(origin.op_type))
        ]

    def _reached(self, op_type: str) -> set[str]:
        reached, waiting = {op_type}, [op_type]
        while waiting:
            waiting += (new := self._calls.get(waiting.pop(), set()) - reached)
            reached |= new
        return reached

    def _spread(self, absorbing: list[_Node], on_cpu: dict[_Node, bool]) -> None:
        """The nodes that vanished beside a fused node ran where it did."""
        constants = self._derived(self._constants, {"Constant"})
        touching: dict[str, list[_Node]] = defaultdict(list)
        for node in self._nodes.values():
            if node not in constants and node.op_type not in ("Identity", "Dropout", "Shape"):
                for value in {*node.inputs, *node.outputs} - self._constants:
                    touching[value].append(node)
        while absorbing:
            fused = absorbing.pop()
            for near in _neighbours(fused, touching):
                if near not in on_cpu:
                    on_cpu[near] = on_cpu[fused]
                    absorbing.append(near)

    def _shape_arithmetic(self) -> set[_Node]:
        constants = self._derived(self._constants, {"Constant"})
        return self._derived(self._constants, {"Constant", "Shape", "Size"}) - constants

    def _derived(self, values: set[str], sources: set[str]) -> set[_Node]:
        """The nodes that compute from these values and operators alone."""
        known, found = set(values), set()
        for node in self._nodes.values():
            follows = node.inputs and node.op_type not in _GROWING and known.issuperset(node.inputs)
            if follows or node.op_type in sources:
                found.add(node)
                known.update(node.outputs)
        return found


def _neighbours(node: _Node, touching: Mapping[str, list[_Node]]) -> Iterator[_Node]:
    for value in node.inputs:
        yield from (near for near in touching.get(value, ()) if value in near.outputs)
    for value in node.outputs:
        yield from (near for near in touching.get(value, ()) if value in near.inputs)
