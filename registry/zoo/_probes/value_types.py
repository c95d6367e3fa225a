"""The types of a graph's values, also behind operators that ONNX's inference does not know."""

from contextlib import suppress

import onnx
import onnx_ir as ir

from zoo._graph.load import load_graph
from zoo._graph.passes import lower_to_standard
from zoo._graph.signature import type_name

# Inference reads the values of shapes and axes, and of nothing larger.
_LARGEST_READ = 1024


def fill_types(model: ir.Model) -> None:
    """Infer on the standard form of the graph, whose values keep their names."""
    standard, _ = lower_to_standard(model)
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        inferred = load_graph(onnx.shape_inference.infer_shapes(without_weights(standard)))
        _copy_types(inferred.graph, model.graph)


def type_from_inputs(node: ir.Node, model: ir.Model, body: ir.Graph | None) -> None:
    """Type the outputs that inference left open. Those of an unknown operator are a guess."""
    for position, output in enumerate(node.outputs):
        if output.type is None and output.name:
            output.type = _inferred(node, model, position) if body is None else None
        if output.type is None and output.name and body is not None:
            # A Loop's body gives its condition first.
            offset = len(body.outputs) - len(node.outputs)
            output.type = body.outputs[position + offset].type if offset >= 0 else None
        if output.type is None and output.name:
            typed = [value for value in node.inputs if value is not None and value.dtype]
            floats = [value for value in typed if value.dtype and value.dtype.is_floating_point()]
            output.type = (floats or typed)[0].type if typed else None


def name_of_type(value: ir.Value | None) -> str:
    if value is None or not value.name:
        return ""
    return "unknown" if value.type is None else type_name(ir.serde.serialize_type(value.type))


def _inferred(node: ir.Node, model: ir.Model, position: int) -> ir.TypeProtocol | None:
    version = model.opset_imports.get(node.domain, 1)
    inputs = [value for value in node.inputs if value is not None]
    if not onnx.defs.has(node.op_type, version, node.domain) or not all(v.type for v in inputs):
        return None
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, KeyError):
        types = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, version, node.domain),
            ir.serde.serialize_node(node),
            {str(v.name): ir.serde.serialize_type(v.type) for v in inputs if v.type},
        )
        return ir.serde.deserialize_type_proto_for_type(types[str(node.outputs[position].name)])
    return None


def without_weights(model: ir.Model) -> onnx.ModelProto:
    light = model.clone()
    for value in list(light.graph.initializers.values()):
        if value.const_value is not None and value.const_value.nbytes >= _LARGEST_READ:
            value.dtype, value.shape = (
                value.const_value.dtype,
                ir.Shape(value.const_value.shape.numpy()),
            )
            del light.graph.initializers[str(value.name)]
            value.const_value = None
            if value not in light.graph.inputs:
                light.graph.inputs.append(value)
    return ir.serde.serialize_model(light)


def _copy_types(source: ir.Graph, target: ir.Graph) -> None:
    """Sibling branches may reuse a name, so each subgraph is matched with its own twin."""
    known = {value.name: value for value in source.inputs}
    known |= {value.name: value for node in source for value in node.outputs}
    for value in (*target.inputs, *(value for node in target for value in node.outputs)):
        if (twin := known.get(value.name)) is not None and value.name:
            value.type = value.type or twin.type
            value.shape = twin.shape if value.shape is None else value.shape
    for node in target:
        twin = known.get(node.outputs[0].name) if node.outputs else None
        other = twin.producer() if twin is not None else None
        for name, attribute in node.attributes.items():
            if attribute.type == ir.AttributeType.GRAPH and other and name in other.attributes:
                _copy_types(other.attributes[name].as_graph(), attribute.as_graph())
