"""What comes out of an If or a Loop, made safe from the faults of torch's exporter."""

from typing import Any

import onnx_ir as ir
import torch

from zoo.graph import nodes_under as onnx_nodes_under
from zoo_importers._torch.editing import (
    FIRST_OPSET,
    FLOAT,
    Builder,
    Graph,
    Node,
    Value,
    nodes_under,
)

# It gives back its argument, and no model has a use for it.
_MARKER = "aten::resolve_neg"
_DOMAIN = "zoo"
_ZEROS = {"IntType": 0, "FloatType": 0.0, "BoolType": False, "TensorType": torch.zeros(0)}


def guard_control_flow(graph: Graph) -> None:
    torch.onnx.register_custom_op_symbolic(_MARKER, _merged, FIRST_OPSET)
    for node in graph.findAllNodes("prim::Uninitialized"):
        _initialise(Builder(graph, node), node)
    for node in nodes_under(graph):
        if node.kind() in ("prim::If", "prim::Loop"):
            _widen_floats(graph, node)
    for node in graph.findAllNodes("prim::If"):
        for output in node.outputs():
            if output.type().kind() == "TensorType":
                marker = graph.create(_MARKER, [output]).insertAfter(node)
                marker.copyMetadata(node)
                output.replaceAllUsesAfterNodeWith(marker, marker.output())


def remove_markers(model: ir.Model) -> None:
    for node in onnx_nodes_under(model.graph):
        if node.domain == _DOMAIN:
            node.domain, node.op_type, node.version = "", "Identity", None
    model.opset_imports.pop(_DOMAIN, None)


def _initialise(build: Builder, node: Node) -> None:
    """A loop carries this until it returns early. The exporter fills in those of an If alone."""
    for value in node.outputs():
        if (zero := _ZEROS.get(value.type().kind())) is not None:
            for use in value.uses():
                if use.user.kind() == "prim::Loop":
                    use.user.replaceInput(use.offset, build.value(zero))


def _merged(g: Any, value: Any) -> Any:
    """Unless both branches have one known rank, the exporter takes the shape of the first for the
    result's, and folds every test of it. An operator that it does not know hides the shape."""
    if value.node().kind() != "onnx::If" or value.type().kind() != "TensorType":
        return value
    types = [list(branch.outputs())[value.offset()].type() for branch in value.node().blocks()]
    ranks = [one.dim() if one.kind() == "TensorType" else None for one in types]
    if ranks[0] == ranks[1]:
        return value
    hidden = torch.TensorType.get()
    if (dtype := value.type().dtype()) is not None:
        hidden = hidden.with_dtype(dtype)
    if None in ranks and (rank := value.type().dim()) is not None:
        hidden = hidden.with_sizes([None] * rank)
    return g.op(f"{_DOMAIN}::Merged", value).setType(hidden)


def _widen_floats(graph: Graph, node: Node) -> None:
    """The exporter writes a constant as a double and a computed number as a float, and ONNX wants
    one type where they meet. They pass as doubles, since a constant stays one."""

    def cast(before: Node, value: Value, dtype: object) -> Value:
        build = Builder(graph, before)
        return build.op("aten::Float", [build.tensor(value, dtype)], FLOAT)

    blocks = list(node.blocks())
    for user in (node, *(block.returnNode() for block in blocks)):
        for place, value in enumerate(list(user.inputs())):
            if value.type() == FLOAT:
                user.replaceInput(place, cast(user, value, torch.float64))
    for value in (*node.outputs(), *(one for block in blocks for one in block.inputs())):
        if value.type() == FLOAT:
            for use in value.uses():
                use.user.replaceInput(use.offset, cast(use.user, value, torch.float32))
