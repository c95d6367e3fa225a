"""Numbers the nodes of a graph that share a name, which onnxruntime refuses."""

from itertools import count

import onnx_ir as ir

from zoo.graph import all_graphs


class NodeNames(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        renamed = [_rename_repeats(graph) for graph in all_graphs(model)]
        return ir.passes.PassResult(model, modified=any(renamed))


def _rename_repeats(graph: ir.Graph) -> bool:
    named = [node for node in graph if node.name]
    taken = {node.name for node in named}
    seen: set[str | None] = set()
    numbers = count(2)
    for node in named:
        if node.name in seen:
            node.name = next(name for n in numbers if (name := f"{node.name}_{n}") not in taken)
        seen.add(node.name)
    return len(taken) < len(named)
