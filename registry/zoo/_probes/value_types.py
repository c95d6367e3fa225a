"""The types of a graph's values, also behind operators that ONNX's inference does not know."""

from contextlib import suppress

import onnx
import onnx_ir as ir

from zoo._graph.passes import lower_to_standard
from zoo._graph.shapes import infer_node, infer_shapes
from zoo._graph.signature import type_name


def fill_types(model: ir.Model) -> None:
    """Infer on the standard form of the graph, whose values keep their names."""
    standard, lowerings = lower_to_standard(model)
    inferred = standard if lowerings else model.clone()
    infer_shapes(inferred, propagate=False)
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
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        # The shapes that a file declares may be wrong, and the type does not depend on them.
        types = [ir.TypeAndShape(value.type if value else None, None) for value in node.inputs]
        return infer_node(node, version, types, read=lambda _: None)[position].type
    return None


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
