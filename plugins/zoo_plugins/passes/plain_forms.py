"""Other ways to write what OpenCV gets wrong in the way that exporters write it."""

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from zoo.graph import constant_of
from zoo_plugins.passes.lowering.base import Lowering, Results
from zoo_plugins.passes.lowering.site import NotUnderstood, Site


class RegroupGelu(Lowering):
    """OpenCV crashes as it loads torch's x * (0.5 * (1 + erf)), and runs (x * 0.5) * (1 + erf)."""

    domain = ""
    op_types = ("Mul",)
    oldest_opset = 9

    def matches(self, node: ir.Node, opset: int) -> bool:
        return super().matches(node, opset) and _gelu_factors(node) is not None

    def expand(self, site: Site) -> Results:
        factors = _gelu_factors(site.node)
        assert factors is not None
        x, half, gate = factors
        return [site.op.Mul(site.op.Mul(x, half), gate)]

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        if (result := super().call(model)).modified:
            RemoveUnusedNodesPass()(model)
        return result


class WrapIndices(Lowering):
    """OpenCV's GatherND takes a negative index for a place before the row, or before the tensor."""

    domain = ""
    op_types = ("GatherND",)

    def expand(self, site: Site) -> Results | None:
        site.limit_inputs(2)
        op, x, indices = site.op, site.required(0), site.required(1)
        known = constant_of(indices)
        if _is_wrapped(indices) or (known is not None and (known.numpy() >= 0).all()):
            return None
        if (depth := site.fixed_size(indices, -1)) is None:
            raise NotUnderstood(f"the last size of {indices.name} is not known")
        first = site.attribute("batch_dims", 0)
        sizes = op.cut(op.Shape(x), 0, first, first + depth)
        indices = op.Cast(indices, to=ir.DataType.INT64)
        wrapped = op.Where(op.Less(indices, op.constant(0)), op.Add(indices, sizes), indices)
        return [op.GatherND(x, wrapped, **({"batch_dims": first} if first else {}))]


def _operands(value: ir.Value | None, op_type: str) -> list[ir.Value]:
    """Those of the node that makes the value, if it is of that type."""
    node = value.producer() if value is not None else None
    if node is None or (node.domain, node.op_type) != ("", op_type):
        return []
    return [each for each in node.inputs if each is not None]


def _gelu_factors(node: ir.Node) -> tuple[ir.Value, ir.Value, ir.Value] | None:
    """The three of x * (half * gate), in whichever order they are written."""
    for x, product in (node.inputs, node.inputs[::-1]):
        if x is not None and (factors := _operands(product, "Mul")):
            for half, gate in (factors, factors[::-1]):
                is_gate = any(_operands(term, "Erf") for term in _operands(gate, "Add"))
                if is_gate and constant_of(half) is not None:
                    return x, half, gate
    return None


def _is_wrapped(indices: ir.Value) -> bool:
    choice = _operands(indices, "Where")
    test = _operands(choice[0], "Less") if choice else []
    return bool(test) and test[0] is choice[2] and test[0] in _operands(choice[1], "Add")
