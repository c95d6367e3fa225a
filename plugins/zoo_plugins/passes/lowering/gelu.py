"""The GELUs: the exact one, the tanh approximation and the sigmoid approximation."""

import math

import onnx_ir as ir

from zoo_plugins.passes.lowering.base import Lowering, Results
from zoo_plugins.passes.lowering.site import NotUnderstood, Site

_STANDARD_SINCE = 20


class LowerGelu(Lowering):
    op_types = ("Gelu", "BiasGelu", "FastGelu", "QuickGelu")

    def matches(self, node: ir.Node, opset: int) -> bool:
        is_standard = (node.domain, node.op_type) == ("", "Gelu") and opset >= _STANDARD_SINCE
        return is_standard or super().matches(node, opset)

    def expand(self, site: Site) -> Results:
        op, op_type = site.op, site.node.op_type
        site.limit_inputs(2 if op_type in ("BiasGelu", "FastGelu") else 1)
        bias = site.required(1) if op_type == "BiasGelu" else site.optional(1)
        precision = site.precision(site.required(0), bias)
        number, x = precision.number, precision.total(site.required(0), bias)

        if op_type == "QuickGelu":
            gate = op.Sigmoid(op.Mul(x, number(site.attribute("alpha", 1.702))))
            return [precision.narrow(op.Mul(x, gate))]
        approximation = "none" if site.node.domain else site.attribute("approximate", "none")
        if approximation not in ("none", "tanh"):
            raise NotUnderstood(f"its approximation {approximation!r} is not understood")
        if op_type == "FastGelu" or approximation == "tanh":
            cubic = op.Add(x, op.Mul(op.Mul(op.Mul(x, x), x), number(0.044715)))
            curve = op.Tanh(op.Mul(cubic, number(math.sqrt(2 / math.pi))))
        else:
            curve = op.Erf(op.Div(x, number(math.sqrt(2))))
        return [precision.narrow(op.Mul(op.Mul(x, op.Add(curve, number(1))), number(0.5)))]
