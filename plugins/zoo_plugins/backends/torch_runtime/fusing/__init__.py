"""Finding the groups of nodes that torch does in one call."""

from zoo_plugins.backends.torch_runtime.fusing.attention import fuse_attention, share_masks
from zoo_plugins.backends.torch_runtime.fusing.formulas import fuse_formula, use_constant_operand
from zoo_plugins.backends.torch_runtime.fusing.linear import fuse_linear, pack_linears
from zoo_plugins.backends.torch_runtime.graph import Graph, Links, bodies_of
from zoo_plugins.backends.torch_runtime.simplifying import simplify


def optimize(graph: Graph) -> None:
    """A rule gives the nodes that take one node's place. Those it made idle are pruned after."""
    simplify(graph)
    for rule in (fuse_attention, fuse_formula, fuse_linear, use_constant_operand):
        links = Links(graph)
        graph.nodes = [new for node in graph.nodes for new in rule(node, links) or [node]]
        simplify(graph)
    share_masks(graph)
    simplify(graph)
    pack_linears(graph)
    for node in graph.nodes:
        for _, body in bodies_of(node):
            optimize(body)
