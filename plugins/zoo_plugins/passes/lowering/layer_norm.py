"""LayerNormalization as onnxruntime had it before the standard did."""

import onnx_ir as ir

from zoo_plugins.passes.lowering.base import Lowering, Results
from zoo_plugins.passes.lowering.norms import LAYER_NORM_SINCE, plain_norm
from zoo_plugins.passes.lowering.site import Site


class LowerLayerNorm(Lowering):
    domain = ""
    op_types = ("LayerNormalization",)

    def matches(self, node: ir.Node, opset: int) -> bool:
        return opset < LAYER_NORM_SINCE and super().matches(node, opset)

    def expand(self, site: Site) -> Results:
        return plain_norm(site, centre=True)
