"""Spells the default domain as the empty string, the only spelling that every runtime knows."""

import onnx_ir as ir

from zoo.graph import root_graphs


class DefaultDomain(ir.passes.InPlacePass):
    """onnx-ir respells nodes as it reads them, which leaves the opset imports."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        misspelled = [root for root in root_graphs(model) if "ai.onnx" in root.opset_imports]
        for root in misspelled:
            imports = root.opset_imports
            # Where a file has both spellings, onnxruntime obeys the later one.
            version = [imports[domain] for domain in imports if domain in ("", "ai.onnx")][-1]
            del imports["ai.onnx"]
            imports[""] = version
        return ir.passes.PassResult(model, modified=bool(misspelled))
