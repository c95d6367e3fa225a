"""Mends what onnxruntime runs and ONNX's checker refuses, so that other runtimes take it too."""

import onnx_ir as ir

from zoo.graph import all_graphs, infer_shapes, opset_of
from zoo.plugin import ZooError, note
from zoo_plugins.passes.inline_functions import InlineFunctions
from zoo_plugins.passes.lowering.base import Lowering
from zoo_plugins.passes.lowering.simplified_layer_norm import LowerSimplifiedLayerNorm
from zoo_plugins.passes.opset.model import Opset
from zoo_plugins.passes.opset.nodes import is_outside


class _LowerPlainNorm(LowerSimplifiedLayerNorm):
    """The one with a skip stays: it has a domain of its own, which is valid."""

    def matches(self, node: ir.Node, opset: int) -> bool:
        return not node.domain and super().matches(node, opset)


def make_valid(model: ir.Model) -> None:
    for graph in all_graphs(model):
        graph.name = graph.name or "graph"
    if before := _foreign_operators(model):
        InlineFunctions()(model)
        _standardise(model)
        left = _foreign_operators(model)
        if mended := before - left:
            note(f"wrote out {', '.join(sorted(mended))} in operators of opset {opset_of(model)}")
        if left:
            note(f"it is not valid ONNX: opset {opset_of(model)} has no {', '.join(sorted(left))}")
    if any(
        isinstance(out.type, ir.TensorType | None) and out.shape is None
        for out in model.graph.outputs
    ):
        infer_shapes(model)


def _foreign_operators(model: ir.Model) -> set[str]:
    opset = opset_of(model)
    nodes = (node for graph in all_graphs(model) for node in graph)
    return {node.op_type for node in nodes if is_outside(node, opset) or _is_plain_norm(node)}


def _is_plain_norm(node: ir.Node) -> bool:
    return (node.domain, node.op_type) == ("", "SimplifiedLayerNormalization")


def _standardise(model: ir.Model) -> None:
    """At the model's own opset if that can be done, and else at the one that lowerings need."""
    own = opset_of(model)
    newer = max(own, Lowering.oldest_opset)
    has_norm = any(map(_is_plain_norm, model.graph.all_nodes()))
    for version in dict.fromkeys((newer if has_norm else own, newer)):
        try:
            Opset(version)(model)
            break
        except ZooError:  # It has changed nothing.
            continue
    _LowerPlainNorm()(model)
