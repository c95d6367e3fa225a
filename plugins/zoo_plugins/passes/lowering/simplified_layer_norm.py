"""The Simplified layer norms, which divide by the root mean square and subtract no mean."""

import onnx_ir as ir

from zoo_plugins.passes.lowering.base import Lowering, Results
from zoo_plugins.passes.lowering.norms import plain_norm, skip_norm
from zoo_plugins.passes.lowering.site import Site


class LowerSimplifiedLayerNorm(Lowering):
    op_types = ("SkipSimplifiedLayerNormalization",)

    def matches(self, node: ir.Node, opset: int) -> bool:
        # onnxruntime keeps the plain one in the default domain, where no opset defines it.
        is_plain = (node.domain, node.op_type) == ("", "SimplifiedLayerNormalization")
        return is_plain or super().matches(node, opset)

    def expand(self, site: Site) -> Results:
        if site.node.domain:
            return skip_norm(site, centre=False)
        output, _, inverse_deviation = plain_norm(site, centre=False)
        return output, inverse_deviation
