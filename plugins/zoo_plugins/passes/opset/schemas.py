"""What ONNX's schemas say of a node: which versions it has, and whether it fits one of them."""

from functools import cache
from typing import Any

import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from zoo.graph import infer_node
from zoo_plugins.passes.opset.constants import literal_of
from zoo_plugins.passes.opset.edit import Edit, Obstacle


@cache
def schema_at(op_type: str, opset: int) -> OpSchema | None:
    return onnx.defs.get_schema(op_type, opset) if onnx.defs.has(op_type, opset) else None


@cache
def history(op_type: str) -> tuple[int, ...]:
    """The opsets that brought a version of the operator."""
    schemas = (schema_at(op_type, n) for n in range(1, onnx.defs.onnx_opset_version() + 1))
    return tuple(sorted({schema.since_version for schema in schemas if schema}))


def default_of(schema: OpSchema, name: str) -> Any:
    if name not in schema.attributes or not schema.attributes[name].default_value.type:
        return None
    return ir.serde.deserialize_attribute(schema.attributes[name].default_value).value


def relabel(edit: Edit, old: OpSchema, new: OpSchema) -> None:
    """Fit a node to a neighbouring version that differs only by types and by optional parts."""
    node = edit.node
    lacking = [name for name in node.attributes if name not in new.attributes]
    for name in lacking:
        if not _is_neutral(name, edit.get(name), old):
            raise Obstacle(f"its attribute {name}={edit.get(name)!r} has no equal there")
    for index in range(new.max_input, len(node.inputs)):
        if edit.has_input(index):
            raise Obstacle(f"its input {index} has no equal there")
    if any(value.uses() or value.is_graph_output() for value in node.outputs[new.max_output :]):
        raise Obstacle(f"it has more than {new.max_output} outputs")

    edit.drop(*lacking)
    node.resize_inputs(min(len(node.inputs), new.max_input))
    node.resize_outputs(min(len(node.outputs), new.max_output))
    for name in new.attributes.keys() - node.attributes.keys():
        default = default_of(old, name)
        if default is not None and default != default_of(new, name):
            edit.set(name, default)


def _is_neutral(name: str, value: Any, schema: OpSchema) -> bool:
    if name == "dilations":
        return all(step == 1 for step in value)
    # The first was a hint for memory planning. The others concern only 8-bit floats.
    return name in ("consumed_inputs", "saturate", "round_mode") or value == default_of(
        schema, name
    )


def type_proto(value: ir.Value) -> onnx.TypeProto:
    return ir.serde.serialize_value(value).type


def check_and_infer(node: ir.Node, schema: OpSchema) -> None:
    """Check the node's types against its schema, and give its outputs the types that they lack."""
    inputs = [value for value in node.inputs if value is not None]
    if node.op_type == "Constant":
        ir.convenience.get_const_tensor(node.outputs[0], propagate_shape_type=True)
        return
    if any(attribute.is_ref() for attribute in node.attributes.values()):
        return
    if node.op_type in ("If", "Loop", "Scan", "SequenceMap"):
        return
    if any(value.type is None for value in inputs):
        _share_types(node, schema)
        return
    try:
        inferred = infer_node(node, schema.since_version, read=_literal_in_memory)
    except onnx.checker.ValidationError as error:
        raise Obstacle(str(error).strip().splitlines()[0]) from error
    except onnx.shape_inference.InferenceError:
        # The shapes that a file declares are often wrong, and runtimes do not mind.
        _share_types(node, schema)
        return
    for value, found in zip(node.outputs, inferred, strict=True):
        value.type = value.type or found.type
        if value.shape is None:
            value.shape = found.shape


def _literal_in_memory(value: ir.Value) -> ir.TensorProtocol | None:
    tensor = literal_of(value)
    return None if isinstance(tensor, ir.ExternalTensor) else tensor


def _share_types(node: ir.Node, schema: OpSchema) -> None:
    """After an operator that ONNX lacks, a weight of the same type parameter tells the type."""
    slots = [*zip(node.inputs, schema.inputs, strict=False)]
    slots += zip(node.outputs, schema.outputs, strict=False)
    known = {slot.type_str: value.type for value, slot in slots if value and value.type}
    for value, slot in slots:
        if value is not None and value.type is None and slot.is_homogeneous:
            value.type = known.get(slot.type_str)
