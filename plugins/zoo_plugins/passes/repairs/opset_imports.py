"""Declares the domains that nodes use. onnxruntime does without that, and other runtimes do not."""

import onnx
import onnx_ir as ir

from zoo.graph import graphs_under, root_graphs


class OpsetImports(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        modified = False
        for root in root_graphs(model):
            used = {node.domain for graph in graphs_under(root) for node in graph}
            for domain in sorted(used - root.opset_imports.keys()):
                version = model.opset_imports.get(domain) or _only_version(domain)
                if version is not None:
                    root.opset_imports[domain] = version
                    modified = True
        return ir.passes.PassResult(model, modified=modified)


def _only_version(domain: str) -> int | None:
    """None for ONNX's own domains: their operators differ by version, so any would be a guess."""
    _, newest = onnx.defs.C.schema_version_map().get(domain, (1, 1))
    return 1 if newest == 1 else None
