"""Having ONNX itself rewrite one node: by its version converter, or by the operator's body."""

import onnx
import onnx.version_converter
import onnx_ir as ir
from onnx.defs import OpSchema

from zoo.graph import graphs_under, isolate, operands
from zoo_plugins.passes.opset.constants import literal_of
from zoo_plugins.passes.opset.edit import Edit, Obstacle, Replacement
from zoo_plugins.passes.opset.schemas import type_proto

# The converter wants a type. The steps that it is asked for do the same with any.
_ANY_TYPE = ir.TensorType(ir.DataType.FLOAT)


def by_converter(edit: Edit, version: int) -> Replacement:
    """The node in the opset `version`. The converter sees a model of this node alone."""
    node = edit.node
    stand_ins = {value: _stand_in(value) for value in operands(node)}
    alone = isolate(
        node,
        [value and stand_ins[value] for value in node.inputs],
        [value.name or "" for value in node.outputs],
        edit.version,
        ir_version=onnx.IR_VERSION,
    )
    # The converter drops a constant that it has read from among the inputs.
    alone.graph.inputs.extend(alone.graph.initializers.values())
    for twin, value in zip(alone.graph[0].outputs, node.outputs, strict=True):
        twin.type, twin.shape = value.type or _ANY_TYPE, value.shape
    try:
        converted = onnx.version_converter.convert_version(ir.to_proto(alone), version)
    except (RuntimeError, ValueError, onnx.version_converter.ConvertError) as error:
        reason = str(error).strip().splitlines()[0].rpartition("failed: ")[2]
        raise Obstacle(f"ONNX's converter refuses it ({reason})") from error

    result = ir.serde.deserialize_graph(converted.graph)
    actual = {value.name: value for value in stand_ins}
    for value in {*result.inputs, *result.initializers.values()}:
        if value.name not in actual:
            actual[value.name] = edit.op.Constant(value=value.const_value)
        value.replace_all_uses_with(actual[value.name])
    outputs = {value.name: value for value in result.outputs}
    return Replacement([outputs.get(value.name) for value in node.outputs], _take(result), version)


def _stand_in(value: ir.Value) -> ir.Value:
    tensor = literal_of(value)
    # Saving an initializer renames its tensor, so this one is a copy.
    copy = None if tensor is None else ir.tensor(tensor.numpy(), tensor.dtype)
    return ir.Value(
        name=value.name, type=value.type or _ANY_TYPE, shape=value.shape, const_value=copy
    )


def has_body(schema: OpSchema) -> bool:
    return bool(schema.all_function_opset_versions)  # type: ignore[attr-defined]


def by_body(edit: Edit, schema: OpSchema) -> Replacement:
    """The simpler operators that define this one."""
    node = edit.node
    version = min(schema.all_function_opset_versions)  # type: ignore[attr-defined]
    function = ir.serde.deserialize_function(_body(node, schema, version))
    for index, formal in enumerate(function.inputs):
        actual = edit.input(index) if edit.has_input(index) else None
        for user, position in formal.uses():
            user.replace_input_with(position, actual)
    for graph in graphs_under(function.graph):
        for inner in graph:
            _bind_attributes(inner, node, schema)
    return Replacement(list(function.outputs), _take(function.graph), version)


def _body(node: ir.Node, schema: OpSchema, version: int) -> onnx.FunctionProto:
    if version in schema.function_opset_versions:  # type: ignore[attr-defined]
        encoded = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        types = [type_proto(value) if value else onnx.TypeProto() for value in node.inputs]
        try:
            encoded = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                version,
                ir.serde.serialize_node(node).SerializeToString(),
                [each.SerializeToString() for each in types],
            )
        except (RuntimeError, ValueError, onnx.shape_inference.InferenceError) as error:
            raise Obstacle(f"ONNX cannot write it out ({error})") from error
    body: onnx.FunctionProto = onnx.FunctionProto.FromString(encoded)
    if not body.node:
        raise Obstacle("ONNX cannot write it out without the types and shapes of its inputs")
    # A body names every output of its operator, also those that this node does not compute.
    computed = {name for inner in body.node for name in inner.output}
    for name in body.output:
        if name not in computed:
            body.node.add(op_type="Identity", input=body.input[:1], output=[name])
    return body


def _bind_attributes(inner: ir.Node, call: ir.Node, schema: OpSchema) -> None:
    for name, attribute in list(inner.attributes.items()):
        if (parameter := attribute.ref_attr_name) is None:
            continue
        given = call.attributes.get(parameter)
        if given is None and schema.attributes[parameter].default_value.type:
            given = ir.serde.deserialize_attribute(schema.attributes[parameter].default_value)
        del inner.attributes[name]
        if given is not None:
            inner.attributes[name] = ir.Attr(name, given.type, given.value)


def _take(graph: ir.Graph) -> list[ir.Node]:
    nodes = list(graph)
    graph.outputs.clear()
    graph.remove(nodes)
    return nodes
