"""FusedMatMul: a scaled product of operands that may be transposed."""

import onnx_ir as ir

from zoo_plugins.passes.lowering.base import Lowering, Results
from zoo_plugins.passes.lowering.site import NotUnderstood, Site


class LowerFusedMatMul(Lowering):
    op_types = ("FusedMatMul",)

    def expand(self, site: Site) -> Results:
        site.limit_inputs(2)
        op, a, b = site.op, site.required(0), site.required(1)
        left, right = _arranged(site, a, "A"), _arranged(site, b, "B")
        alpha = site.attribute("alpha", 1.0)
        if alpha == 1:
            return [op.MatMul(left, right)]
        # In half precision, the product can overflow before alpha brings it down.
        precision = site.precision(a, b)
        product = op.MatMul(precision.widen(left), precision.widen(right))
        return [precision.narrow(op.Mul(product, precision.number(alpha)))]


def _arranged(site: Site, operand: ir.Value, letter: str) -> ir.Value:
    swap, batch_inside = (site.attribute(f"{kind}{letter}", 0) for kind in ("trans", "transBatch"))
    if not swap and not batch_inside:
        return operand
    order = list(range(site.rank(operand)))
    if batch_inside:
        if len(order) < 3:
            raise NotUnderstood(f"transBatch{letter} is set on an operand with no batch axis")
        order = [*order[1:-1], 0, order[-1]]
    if swap:
        order[-2:] = reversed(order[-2:])
    return site.op.Transpose(operand, perm=order) if len(order) > 1 else operand
