"""Reading a file into the plain form that the evaluator runs."""

from pathlib import Path

import numpy as np
import onnx
import onnx.version_converter
import onnx_ir as ir
from onnx_ir.passes import common as passes

from zoo.plugin import ZooError, load_graph

_KNOWN_DOMAINS = ("", "ai.onnx.ml", "ai.onnx.preview", "ai.onnx.preview.training")
# Before this opset, broadcasting and training mode were attributes, which the evaluator ignores.
_OLDEST_OPSET = 7


def graph_and_weights(path: Path) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """A sorted graph with no local functions, and its weights apart from it.

    External weights stay mapped from their files, so that protobuf's 2 GB limit does not apply.
    """
    model = load_graph(_read(path))
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    passes.TopologicalSortPass()(model)
    if model.functions:
        passes.InlinePass()(model)
    _refuse_unknown_operators(model)
    passes.LiftSubgraphInitializersToMainGraphPass()(model)
    ir.external_data.set_base_dir(model.graph, path.absolute().parent)
    _embed_external_attributes(model.graph)
    weights = {
        name: _array(value.const_value)
        for name, value in model.graph.initializers.items()
        if value.const_value is not None
    }
    model.graph.initializers.clear()
    return ir.to_proto(model), weights


def _read(path: Path) -> onnx.ModelProto:
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except Exception as error:
        raise ZooError(f"{path.name} cannot be read as an ONNX model: {error}") from error
    if not proto.HasField("graph"):
        raise ZooError(f"{path.name} holds no graph")
    opset = max(
        (entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")),
        default=_OLDEST_OPSET,
    )
    if opset > onnx.defs.onnx_opset_version():
        raise ZooError(
            f"opset {opset} is newer than onnx {onnx.__version__}", hint="pip install -U onnx"
        )
    if opset >= _OLDEST_OPSET:
        return proto
    try:
        # From these opsets onnx's converter drops the axis, and the result has another shape.
        if opset < 6 and any(_broadcasts_along_an_axis(node) for node in proto.graph.node):
            raise ValueError("it broadcasts along an axis")
        return onnx.version_converter.convert_version(proto, _OLDEST_OPSET)
    except Exception as error:
        raise ZooError(
            f"the reference evaluator runs opset {_OLDEST_OPSET} and later, "
            f"and onnx cannot convert this graph from opset {opset}",
            hint="export the model again with a newer opset",
        ) from error


def _broadcasts_along_an_axis(node: onnx.NodeProto) -> bool:
    return {"broadcast", "axis"} <= {attribute.name for attribute in node.attribute}


def _refuse_unknown_operators(model: ir.Model) -> None:
    unknown = {
        f"{node.domain or 'ai.onnx'}.{node.op_type}"
        for node in model.graph.all_nodes()
        if node.domain not in _KNOWN_DOMAINS or not onnx.defs.has(node.op_type, node.domain)
    }
    if unknown:
        raise ZooError(f"the ONNX standard does not define {', '.join(sorted(unknown))}")


def _embed_external_attributes(graph: ir.Graph) -> None:
    for node in graph.all_nodes():
        for name, attribute in list(node.attributes.items()):
            if isinstance(attribute.value, ir.ExternalTensor):
                node.attributes[name] = ir.AttrTensor(name, ir.tensor(_array(attribute.value)))


def _array(tensor: ir.TensorProtocol) -> np.ndarray:
    if tensor.dtype == ir.DataType.STRING:
        return onnx.numpy_helper.to_array(ir.serde.serialize_tensor(tensor))
    try:
        return tensor.numpy()
    except (OSError, ValueError) as error:
        raise ZooError(f"the weight {tensor.name} cannot be read: {error}") from error
