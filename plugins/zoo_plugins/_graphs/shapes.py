"""ONNX's shape inference, without the weights and without its invented dimension names."""

import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from zoo_plugins._graphs.traversal import all_graphs, values_of


def infer_shapes(model: ir.Model) -> None:
    """Fill in what can be inferred. What follows an operator that ONNX lacks stays as it is."""
    known = {name for value in shaped_values(model) for name in dimension_names(value)}
    ShapeInferencePass(check_type=False, strict_mode=False)(model)
    for value in shaped_values(model):
        replace_dimensions(value, dict.fromkeys(dimension_names(value) - known))


def shaped_values(model: ir.Model) -> list[ir.Value]:
    values = (value for graph in all_graphs(model) for value in values_of(graph))
    return [value for value in values if value.shape is not None]


def dimension_names(value: ir.Value) -> set[str]:
    return {dim.value for dim in value.shape or () if not isinstance(dim, int) and dim.value}


def replace_dimensions(value: ir.Value, sizes: dict[str, int] | dict[str, None]) -> None:
    """Put a size, or None for an unknown one, in place of each of the named dimensions."""
    if value.shape is None or dimension_names(value).isdisjoint(sizes):
        return
    value.shape = shape = value.shape.copy()
    for axis, dim in enumerate(shape.dims):
        if not isinstance(dim, int) and dim.value in sizes:
            shape[axis] = sizes[dim.value]
