"""Names for new nodes and values that nothing else in a graph has."""

from collections import Counter

import onnx_ir as ir

from zoo_plugins._graphs.traversal import graphs_under, subgraphs_of, values_of


class Names:
    def __init__(self, root: ir.Graph) -> None:
        graphs = graphs_under(root)
        self._taken = {each.name for graph in graphs for each in (*graph, *values_of(graph))}
        self._clashes: Counter[str] = Counter()

    def claim(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._clashes[stem] += 1
            name = f"{stem}_{self._clashes[stem] + 1}"
        self._taken.add(name)
        return name

    def adopt(self, node: ir.Node, prefix: str = "") -> None:
        """Rename a new node and all that it defines. An output that it leaves out stays unnamed."""
        node.name = self.claim(prefix + (node.name or node.op_type))
        self._rename(list(node.outputs), prefix)
        for graph in subgraphs_of(node):
            self._rename([value for value in values_of(graph) if not value.producer()], prefix)
            for inner in graph:
                self.adopt(inner, prefix)

    def _rename(self, values: list[ir.Value], prefix: str) -> None:
        for value in values:
            if value.name:
                value.name = self.claim(prefix + value.name)
