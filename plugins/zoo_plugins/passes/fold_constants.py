"""Computes ahead of time what no input changes, such as the shapes of a graph with pinned sizes."""

import math
from typing import Any

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass
from onnxscript.optimizer._constant_folding import FoldConstantsPass

from zoo.graph import all_graphs
from zoo_plugins.passes.opset.nodes import convert_or_explain

# Anything larger is a weight, which is neither read nor written a second time.
_MOST_ELEMENTS = 2**13
# Room for an attention mask of 512 tokens.
_MOST_RESULTS = 2**18
# The opset in which onnxscript writes the nodes that it adds, whatever the model's is.
_WRITTEN_IN = 18
_RANDOM = frozenset({"Bernoulli", "Dropout"})
# ONNX's evaluator gives these their present meaning in older opsets too.
_MEANING_SINCE = {"Hardmax": 13, "LogSoftmax": 13, "Softmax": 13, "PRelu": 7, "Resize": 11}
# onnxruntime's own operators whose first output is like their first input.
_SHAPE_KEEPING = frozenset(
    [("", f"{kind}LayerNormalization") for kind in ("", "Simplified")]
    + [("com.microsoft", f"Skip{kind}LayerNormalization") for kind in ("", "Simplified")]
    + [("com.microsoft", f"{kind}Gelu") for kind in ("", "Bias", "Fast", "Quick")]
)


class _Folder(FoldConstantsPass):
    """Also follows shapes through fused operators, where ONNX's inference stops."""

    def process_node(self, node: ir.Node, is_function: bool) -> Any:
        if (node.domain, node.op_type) in _SHAPE_KEEPING and (data := node.inputs[0]) is not None:
            result = node.outputs[0]
            result.type = result.type or data.type
            if data.shape is not None and (result.shape is None or data.shape.is_static()):
                result.shape = data.shape.copy()
        return super().process_node(node, is_function)


class FoldConstants(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        return ir.passes.PassResult(model, modified=fold(model))


def fold(model: ir.Model) -> bool:
    """Whether anything changed."""
    opset = model.opset_imports.get("", _WRITTEN_IN)
    before = {node for graph in all_graphs(model) for node in graph}
    skipped = [value for node in before for value in node.outputs if not value.name]
    folder = _Folder(
        shape_inference=True,
        input_size_limit=_MOST_ELEMENTS,
        output_size_limit=_MOST_RESULTS,
        should_fold=lambda node: _should_fold(node, opset),
    )
    if not folder(model).modified:
        return False
    # The folder names the outputs that a node leaves out, which would make it compute them.
    for value in skipped:
        value.name = ""
    if opset < _WRITTEN_IN:
        added = [node for graph in all_graphs(model) for node in graph if node not in before]
        convert_or_explain(model, added, _WRITTEN_IN, opset)
    RemoveUnusedNodesPass()(model)
    return True


def _is_large(result: ir.Value) -> bool:
    """onnxscript computes a result first, and only then looks at its size."""
    sizes = [size for size in result.shape or () if isinstance(size, int)]
    return math.prod(sizes) > _MOST_RESULTS


def _should_fold(node: ir.Node, opset: int) -> bool | None:
    """None leaves it to onnxscript, which keeps quantisation and random numbers."""
    tensors = [
        value.const_value for value in node.inputs if value and value.const_value is not None
    ]
    if (
        len(node.outputs) != 1
        or node.op_type in _RANDOM
        or "broadcast" in node.attributes
        or opset < _MEANING_SINCE.get(node.op_type, 0)
        or any(tensor.size > _MOST_ELEMENTS for tensor in tensors)
        or _is_large(node.outputs[0])
    ):
        return False
    if node.op_type in ("ConstantOfShape", "Expand") and tensors:
        return math.prod(tensors[-1].numpy().ravel().tolist()) <= _MOST_ELEMENTS
    return None
