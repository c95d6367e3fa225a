"""Writing out the operators that have no kernel, in those that have."""

import pkgutil

import onnx_ir as ir

from zoo.graph import opset_of
from zoo_plugins.backends.torch_runtime.kernels import KERNELS
from zoo_plugins.passes.decompose import Decompose
from zoo_plugins.passes.inline_functions import InlineFunctions
from zoo_plugins.passes.lowering import SPECS
from zoo_plugins.passes.lowering.base import Lowering, Results
from zoo_plugins.passes.lowering.site import Site
from zoo_plugins.passes.opset.library import has_body
from zoo_plugins.passes.opset.schemas import schema_at


def operator_of(node: ir.Node) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def lower(model: ir.Model) -> None:
    InlineFunctions()(model)
    opset = opset_of(model)
    if not (missing := _without_kernel(model)):
        return
    # The general lowerings have `fusing` find their attention and GELUs again.
    for lowering in (_SplitFused(), *(pkgutil.resolve_name(spec.target)() for spec in SPECS)):
        if any(lowering.matches(node, opset) for node in missing):
            lowering(model)
            missing = _without_kernel(model)
    defined = {
        node.op_type
        for node in missing
        if not node.domain and (schema := schema_at(node.op_type, opset)) and has_body(schema)
    }
    if defined:
        Decompose("+".join(sorted(defined)))(model)


def _without_kernel(model: ir.Model) -> list[ir.Node]:
    known = {*KERNELS, "Constant"}
    return [node for node in model.graph.all_nodes() if operator_of(node) not in known]


class _SplitFused(Lowering):
    """Splits a fused operator into torch's own, in the same type.

    The general lowerings cast half precision to float32 and back, which torch's kernels do inside.
    Here the bias is also added first, so that it joins the product before it.
    """

    op_types = ("BiasGelu", "FastGelu", "SkipLayerNormalization")
    oldest_opset = 1

    def matches(self, node: ir.Node, opset: int) -> bool:
        wants_statistics = any(value.name for value in node.outputs[1:3])
        return super().matches(node, opset) and not wants_statistics

    def expand(self, site: Site) -> Results:
        op, x = site.op, site.required(0)
        if site.node.op_type != "SkipLayerNormalization":
            site.limit_inputs(2)
            approximate = "tanh" if site.node.op_type == "FastGelu" else "none"
            return [op.Gelu(op.plus(x, site.optional(1)), approximate=approximate)]
        site.limit_inputs(5)
        total = op.Add(op.plus(x, site.optional(4)), site.required(1))
        weights = filter(None, (site.required(2), site.optional(3)))
        epsilon = site.attribute("epsilon", 1e-12)
        return op.LayerNormalization(total, *weights, epsilon=epsilon), None, None, total
