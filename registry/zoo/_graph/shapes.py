"""Types and shapes: the one way into ONNX's inference, and the names of dimensions."""

from collections.abc import Callable, Mapping, Sequence

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from zoo._graph.queries import all_graphs, constant_of, values_of

# Inference reads the values of shapes and axes, and of nothing larger.
_MOST_ELEMENTS_READ = 64
_MOST_BYTES_READ = 1024


def infer_shapes(model: ir.Model, *, propagate: bool = True) -> None:
    """Fill in what can be inferred, without reading the weights or inventing names for sizes.

    What follows an operator that ONNX lacks stays as it is. `propagate` also follows the sizes
    that the graph computes, from Shape to Reshape.
    """
    known = dimension_names(*shaped_values(model))
    ShapeInferencePass(check_type=False, strict_mode=False, data_prop=propagate)(model)
    for value in shaped_values(model):
        replace_dimensions(value, dict.fromkeys(dimension_names(value) - known))


def infer_node(
    node: ir.Node,
    opset: int,
    given: Sequence[ir.TypeAndShape] | None = None,
    *,
    read: Callable[[ir.Value], ir.TensorProtocol | None] | None = None,
) -> list[ir.TypeAndShape]:
    """The type and shape of each output of one standard node, which is left as it is.

    `given` stands in for what the inputs declare, and `read` for the contents of the small
    constants. Raises ONNX's `ValidationError` for a node that does not fit its schema, and its
    `InferenceError` for shapes that do not fit each other.
    """
    types, contents = {}, {}
    for index, value in enumerate(node.inputs):
        if value is not None and value.name:
            types[value.name] = _type_proto(value if given is None else given[index])
            if (tensor := (read or _small_constant)(value)) is not None:
                contents[value.name] = onnx.numpy_helper.from_array(tensor.numpy())
    schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
    found = onnx.shape_inference.infer_node_outputs(
        schema, ir.serde.serialize_node(node), types, contents
    )
    return [
        ir.TypeAndShape(
            ir.serde.deserialize_type_proto_for_type(proto),
            ir.serde.deserialize_type_proto_for_shape(proto),
        )
        for proto in (found.get(value.name or "", onnx.TypeProto()) for value in node.outputs)
    ]


def _small_constant(value: ir.Value) -> ir.TensorProtocol | None:
    tensor = constant_of(value)
    return tensor if tensor is not None and tensor.size <= _MOST_ELEMENTS_READ else None


def _type_proto(declared: ir.Value | ir.TypeAndShape) -> onnx.TypeProto:
    proto = onnx.TypeProto()
    if declared.type is not None:
        ir.serde.serialize_type_into(proto, declared.type)
        if declared.shape is not None:
            ir.serde.serialize_shape_into(proto, declared.shape)
    return proto


def has_contradiction(model: ir.Model) -> bool:
    """Whether its shapes cannot all be true. onnx-ir's pass keeps that to itself."""
    light = model.clone()
    for value in list(light.graph.initializers.values()):
        if (tensor := value.const_value) is not None and tensor.nbytes >= _MOST_BYTES_READ:
            value.dtype, value.shape = tensor.dtype, ir.Shape(tensor.shape.numpy())
            del light.graph.initializers[str(value.name)]
            value.const_value = None
            if value not in light.graph.inputs:
                light.graph.inputs.append(value)
    try:
        onnx.shape_inference.infer_shapes(ir.serde.serialize_model(light), strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return True
    return False


def shaped_values(model: ir.Model) -> list[ir.Value]:
    """Every value that has a shape, in branches and functions too."""
    values = (value for graph in all_graphs(model) for value in values_of(graph))
    return [value for value in values if value.shape is not None]


def dimension_names(*values: ir.Value) -> set[str]:
    dims = (dim for value in values for dim in value.shape or ())
    return {dim.value for dim in dims if not isinstance(dim, int) and dim.value}


def replace_dimensions(value: ir.Value, sizes: Mapping[str, int | None]) -> None:
    """Put a size, or None for an unknown one, in place of each of the named dimensions."""
    if value.shape is None or dimension_names(value).isdisjoint(sizes):
        return
    value.shape = shape = value.shape.copy()
    for axis, dim in enumerate(shape.dims):
        if not isinstance(dim, int) and dim.value in sizes:
            shape[axis] = sizes[dim.value]
