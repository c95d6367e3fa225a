"""Changes the opset of a whole model, or leaves it as it was."""

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from zoo.graph import infer_shapes
from zoo.plugin import UsageError, ZooError
from zoo_plugins.passes.inline_functions import InlineFunctions
from zoo_plugins.passes.ir_version import lowest_ir_version
from zoo_plugins.passes.opset.nodes import convert_or_explain, is_outside
from zoo_plugins.passes.repairs.default_domain import DefaultDomain
from zoo_plugins.passes.repairs.sort_nodes import SortNodes

# The first opset with numpy's broadcasting, and the oldest that onnxruntime runs.
_OLDEST = 7


class Opset(ir.passes.InPlacePass):
    """Works node by node. ONNX's converter takes a model whole: it holds no weights over 2 GB,
    and gives up at the first operator that the older opset lacks."""

    def __init__(self, version: int = 17) -> None:
        newest = onnx.defs.onnx_opset_version()
        if type(version) is not int or not _OLDEST <= version <= newest:
            raise UsageError(
                f"there is no converting to opset {version!r}",
                f"choose an opset from {_OLDEST} to {newest}",
            )
        self._target = version

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        source = model.opset_imports.get("", model.opset_imports.get("ai.onnx"))
        if source is None:
            return ir.passes.PassResult(model, modified=False)
        if source == self._target and not any(
            is_outside(node, source) for node in model.graph.all_nodes()
        ):
            return ir.passes.PassResult(model, modified=False)
        if source > onnx.defs.onnx_opset_version():
            raise ZooError(
                f"the model has opset {source}, which onnx {onnx.__version__} does not know",
                "upgrade onnx",
            )
        SortNodes()(model)
        converted = _converted(model.clone(), source, self._target)
        model.graph, model.ir_version = converted.graph, converted.ir_version
        model.functions.clear()
        return ir.passes.PassResult(model, modified=True)


def _converted(model: ir.Model, source: int, target: int) -> ir.Model:
    DefaultDomain()(model)
    InlineFunctions()(model)
    interface = {value: value.shape for value in model.graph.outputs if value.shape is not None}
    infer_shapes(model)
    convert_or_explain(model, list(model.graph.all_nodes()), source, target)
    model.opset_imports[""] = target
    for value, shape in interface.items():
        value.shape = shape
    RemoveUnusedNodesPass()(model)
    model.ir_version = lowest_ir_version(model)
    return model
