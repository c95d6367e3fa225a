"""Writes out every local function where it is called."""

from collections.abc import Collection

import onnx_ir as ir

from zoo.graph import infer_shapes
from zoo_plugins.passes.inlining import domains_in_use, inline
from zoo_plugins.passes.opset.nodes import convert_or_explain


class InlineFunctions(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        if not model.functions:
            return ir.passes.PassResult(model, modified=False)
        inline_functions(model, list(model.functions))
        for domain in model.opset_imports.keys() - domains_in_use(model) - {"ai.onnx"}:
            del model.opset_imports[domain]
        return ir.passes.PassResult(model, modified=True)


def inline_functions(model: ir.Model, chosen: Collection[ir.OperatorIdentifier]) -> None:
    """A function in an opset of its own is converted to the model's, call by call."""
    for opset, nodes in inline(model, chosen).items():
        infer_shapes(model)
        convert_or_explain(model, nodes, opset, model.opset_imports[""])
