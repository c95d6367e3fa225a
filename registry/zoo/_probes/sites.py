"""Walking every node of a graph: in its branches, and in each call of a local function."""

import gc
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from zoo._base.errors import ZooError
from zoo._graph.cuts import cut, free_values
from zoo._graph.queries import subgraphs_of
from zoo._probes.probe import Inventory, NodeInfo
from zoo._probes.value_types import fill_types, name_of_type, type_from_inputs
from zoo._report.report import OperatorCoverage, OperatorTypes

MAX_NODES = 1_000_000
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


@dataclass(frozen=True)
class Body:
    graph: ir.Graph
    sites: list["Site"]


@dataclass(frozen=True, eq=False)
class Site:
    number: int
    name: str
    node: ir.Node
    model: ir.Model
    """Where its opsets and functions are."""
    parent: int | None
    certain: bool
    bodies: list[Body] = field(default_factory=list)
    """Its subgraphs, or the local function that it calls, with this call's attributes."""

    @property
    def is_call(self) -> bool:
        return self.node.op_identifier() in self.model.functions


@contextmanager
def rare_collections() -> Iterator[None]:
    """At its usual pace, the garbage collector takes most of the time of building large graphs."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def survey(model: ir.Model) -> tuple[Body, list[Site]]:
    """The main graph's sites, and all sites by number."""
    every: list[Site] = []

    def walk(graph: ir.Graph, owner: ir.Model, parent: Site | None, certain: bool) -> Body:
        body = Body(graph, [])
        live = _live_nodes(graph)
        for node in graph:
            if len(every) >= MAX_NODES:
                raise ZooError(f"with its functions expanded, the graph has over {MAX_NODES} nodes")
            name = node.name or f"{node.op_type} -> {node.outputs[0].name if node.outputs else ''}"
            inside = f"{parent.name}/" if parent is not None and parent.is_call else ""
            number = None if parent is None else parent.number
            site = Site(len(every), inside + name, node, owner, number, certain and node in live)
            every.append(site)
            body.sites.append(site)
            if site.is_call:
                expanded = _expanded(site)
                site.bodies.append(walk(expanded.graph, expanded, site, site.certain))
            else:
                site.bodies.extend(walk(sub, owner, site, False) for sub in subgraphs_of(node))
            type_from_inputs(node, owner, site.bodies[0].graph if site.bodies else None)
        return body

    fill_types(model)
    return walk(model.graph, model, None, True), every


@rare_collections()
def inventory_of(graph: str, sites: Sequence[Site]) -> Inventory:
    keys = [operator_key(site) for site in sites]
    counts = Counter(keys)
    numbers = {key: number for number, key in enumerate(sorted(counts))}
    return Inventory(
        operators=tuple(
            OperatorCoverage(
                graph=graph,
                domain=key[0],
                op_type=key[1],
                opset=key[2],
                dtypes=OperatorTypes(*key[3:]),
                count=counts[key],
            )
            for key in numbers
        ),
        nodes=tuple(
            NodeInfo(site.name, numbers[key], site.parent, site.certain)
            for site, key in zip(sites, keys, strict=True)
        ),
    )


def operator_key(site: Site) -> tuple[str, str, int, tuple[str, ...], tuple[str, ...]]:
    node = site.node
    opsets: Mapping[str, int] = site.model.opset_imports
    return (
        node.domain or "ai.onnx",
        node.op_type,
        opsets.get(node.domain, 1),
        type_names(node.inputs),
        type_names(node.outputs),
    )


def type_names(values: Iterable[ir.Value | None]) -> tuple[str, ...]:
    """An absent optional value is "", and those at the end do not count."""
    types = [name_of_type(value) for value in values]
    while types and not types[-1]:
        types.pop()
    return tuple(types)


def _expanded(site: Site) -> ir.Model:
    """A model whose graph is the body of the function that the site calls."""
    called = site.node.op_identifier()
    alone = cut([site.node], site.model, [value for value in site.node.outputs if value.name])
    InlinePass(criteria=lambda function: function.identifier() == called)(alone)
    fill_types(alone)
    return alone


def _live_nodes(graph: ir.Graph) -> set[ir.Node]:
    needed: set[ir.Value] = set(graph.outputs)
    live = set()
    for node in reversed(graph):
        if needed.intersection(node.outputs):
            live.add(node)
            needed.update(free_values([node]))
    return live
