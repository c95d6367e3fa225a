"""`raise` and `assert`, which ONNX lacks.

A check of sizes is left to the graph's recorded shapes. A check of values sets a flag, which is
threaded through the graph as state is, and makes the run fail at the end.
"""

import onnx_ir as ir
import torch

from zoo_importers._torch.editing import (
    BOOL,
    INT,
    Builder,
    Graph,
    Node,
    Value,
    nodes_under,
)

RAISED = "<raised>"

_OF_THE_TYPE = frozenset(
    {
        *("aten::size", "aten::dim", "aten::len", "aten::numel", "aten::is_floating_point"),
        *("aten::__is__", "aten::__isnot__", "aten::is_contiguous", "prim::shape"),
        *("prim::dtype", "prim::device", "prim::is_cuda", "prim::is_nested", "prim::layout"),
    }
)


def remove_exceptions(graph: Graph, *, keep_value_checks: bool) -> None:
    """Replace each If that has a raising branch with its other branch."""
    for node in nodes_under(graph):
        if node.kind() != "prim::If":
            continue
        branches = list(node.blocks())
        raises = [any(map(_is_raise, branch.nodes())) for branch in branches]
        if not any(raises):
            continue
        if keep_value_checks and not all(raises) and _reads_values(node.input()):
            build = Builder(graph, node)
            failed = node.input() if raises[0] else build.op("aten::__not__", [node.input()], BOOL)
            raise_if(graph, node, failed)
        kept = branches[raises[0]]
        for inner in list(kept.nodes()):
            inner.moveBefore(node)
        for output, value in zip(node.outputs(), kept.outputs(), strict=True):
            output.replaceAllUsesWith(value)
        node.destroy()


def raise_if(graph: Graph, before: Node, condition: Value) -> None:
    build, module = Builder(graph, before), next(graph.inputs())
    earlier = build.op("prim::GetAttr", [module], BOOL)
    earlier.node().s_("name", RAISED)
    either = build.op("aten::__or__", [earlier, condition], BOOL)
    graph.create("prim::SetAttr", [module, either], 0).insertBefore(before).s_("name", RAISED)


def failing_if(build: Builder, raised: Value, tensor: Value) -> Value:
    """The tensor, looked up at an index that is out of range where the module raises."""
    index = build.op("aten::Int", [build.tensor(raised, torch.int64)], INT)
    return build.op("aten::select", [build.op("aten::unsqueeze", [tensor, 0]), 0, index])


def name_the_failing_node(model: ir.Model) -> None:
    """A runtime's error names the node, which is all that can tell the user why."""
    for node in filter(None, (value.producer() for value in model.graph.outputs)):
        sources = [value.producer() if value else None for value in node.inputs]
        if node.op_type == "Gather" and [s and s.op_type for s in sources] == ["Unsqueeze", "Cast"]:
            node.name = "forward raises an exception for these inputs"


def _is_raise(node: Node) -> bool:
    return bool(node.kind() == "prim::RaiseException")


def _reads_values(condition: Value) -> bool:
    pending, seen = [condition], set()
    while pending:
        value = pending.pop()
        node = value.node()
        if value.unique() in seen or node.kind() in _OF_THE_TYPE:
            continue
        seen.add(value.unique())
        if node.kind() == "prim::Param" and node.owningBlock().owningNode() is None:
            return True
        pending += node.inputs()
        pending += (output for block in node.blocks() for output in block.outputs())
    return False
