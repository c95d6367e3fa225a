"""Puts every node after the nodes whose outputs it reads."""

import onnx_ir as ir

from zoo.graph import root_graphs, subgraphs_of
from zoo.plugin import ZooError


class SortNodes(ir.passes.InPlacePass):
    """onnx-ir's own pass does not report a change that lies inside a subgraph."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        unsorted = [root for root in root_graphs(model) if not _is_sorted(root, set())]
        for root in unsorted:
            try:
                root.sort()
            except ValueError as error:
                raise ZooError(
                    "the graph's nodes form a cycle", "export the model again from its source"
                ) from error
        return ir.passes.PassResult(model, modified=bool(unsorted))


def _is_sorted(graph: ir.Graph, done: set[ir.Node]) -> bool:
    for node in graph:
        if not done.issuperset(node.predecessors()):
            return False
        if not all(_is_sorted(subgraph, done) for subgraph in subgraphs_of(node)):
            return False
        done.add(node)
    return True
