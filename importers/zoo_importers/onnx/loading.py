"""From a parsed ModelProto to an `ir.Model` that can be saved anywhere without losing anything."""

from collections.abc import Mapping
from pathlib import Path

import onnx
import onnx_ir as ir

from zoo.graph import all_graphs
from zoo.plugin import ZooError, load_graph, note
from zoo_importers.onnx.protos import all_bodies
from zoo_importers.onnx.sparse import densify
from zoo_importers.onnx.weights import check_tensors, lazy_external, open_external

# Runtimes infer shapes from small constants, and read them only from the graph's own file.
_SMALLEST_EXTERNAL = 4096


def load_model(proto: onnx.ModelProto, file: str, sidecars: Mapping[str, Path]) -> ir.Model:
    """`sidecars` has the path of each location in the graph. Their data is not read."""
    check_tensors(proto, file, sidecars)
    densify(proto, file, sidecars)
    _keep_declared_inputs(proto.graph)
    if proto.training_info:
        note("the file's training graphs are left out")
    model = _deserialize(proto, file)
    _keep_domain_spelling(proto, model)
    _attach_sidecars(model, sidecars)
    return model


def _deserialize(proto: onnx.ModelProto, file: str) -> ir.Model:
    try:
        return load_graph(proto)
    except ir.serde.SerdeError as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        raise ZooError(
            f"{file} cannot be read: {str(cause).partition('. ')[0][:200]}",
            "upgrade onnx and onnx-ir, or export the model again",
        ) from error


def _keep_declared_inputs(graph: onnx.GraphProto) -> None:
    """Of a value that is both an input and an output, onnx-ir keeps the output's type."""
    inputs = {value.name: value for value in graph.input}
    for output in graph.output:
        if output.name in inputs:
            output.type.CopyFrom(inputs[output.name].type)


def _keep_domain_spelling(proto: onnx.ModelProto, model: ir.Model) -> None:
    """onnx-ir respells nodes silently. The repair finds the spelling in the opset imports."""
    spelled_out = any(node.domain == "ai.onnx" for body in all_bodies(proto) for node in body.node)
    if spelled_out and "" in model.opset_imports:
        model.opset_imports.setdefault("ai.onnx", model.opset_imports[""])


def _attach_sidecars(model: ir.Model, sidecars: Mapping[str, Path]) -> None:
    outside_functions = set(model.graphs())
    for graph in all_graphs(model):
        for value in graph.initializers.values():
            if isinstance(value.const_value, ir.ExternalTensor):
                value.const_value = lazy_external(value.const_value, sidecars)
        for node in graph:
            _attach_attributes(node, sidecars, movable=graph in outside_functions)
    for function in model.functions.values():
        _attach_attributes(function, sidecars, movable=False)


def _attach_attributes(
    owner: ir.Node | ir.Function, sidecars: Mapping[str, Path], *, movable: bool
) -> None:
    """Saving moves an external attribute to the new sidecar, but not from inside a function."""

    def attach(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if not isinstance(tensor, ir.ExternalTensor):
            return tensor
        if movable and tensor.nbytes >= _SMALLEST_EXTERNAL:
            return open_external(tensor, sidecars)
        return lazy_external(tensor, sidecars)

    for name, attribute in list(owner.attributes.items()):
        if isinstance(attribute.value, ir.ExternalTensor):
            owner.attributes[name] = ir.AttrTensor(name, attach(attribute.value))
        elif attribute.type == ir.AttributeType.TENSORS and not attribute.is_ref():
            owner.attributes[name] = ir.AttrTensors(name, list(map(attach, attribute.as_tensors())))
