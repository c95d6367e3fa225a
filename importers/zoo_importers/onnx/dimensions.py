"""Names and limits for the dimensions of a graph's inputs."""

import re
from collections.abc import Mapping

import onnx_ir as ir

from zoo.graph import shaped_values
from zoo.plugin import DimRange
from zoo_importers._usage.config import Config, longest_sequence

# What producers write for "any size". Two such dimensions need not be equal.
_PLACEHOLDERS = frozenset({None, "", "?", "*", "-1", "None"})
_TOKEN_INPUTS = frozenset({"input_ids", "attention_mask", "token_type_ids", "position_ids"})


def name_free_dimensions(model: ir.Model) -> None:
    """Give each free dimension of an input a name of its own, such as `image_dim0`."""
    shaped = [(value, value.shape) for value in shaped_values(model) if value.shape is not None]
    taken = {str(dim) for _, shape in shaped for dim in shape}
    inputs = {value for value in model.graph.inputs if not value.is_initializer()}
    for value, shape in shaped:
        free = [axis for axis, dim in enumerate(shape) if _is_free(dim)]
        if free:
            value.shape = renamed = shape.copy()
            for axis in free:
                renamed[axis] = _new_name(value, axis, taken) if value in inputs else None


def dimension_limits(
    graph: ir.Graph, config: Config, stamped: Mapping[str, DimRange]
) -> dict[str, DimRange]:
    longest = longest_sequence(config)
    limits = {}
    for value in graph.inputs:
        for axis, dim in enumerate(value.shape or ()):
            if isinstance(dim, int) or dim.value is None:
                continue
            if dim.value in stamped:
                limits[dim.value] = stamped[dim.value]
            elif longest is not None and axis == 1 and value.name in _TOKEN_INPUTS:
                limits[dim.value] = DimRange(1, longest)
    return limits


def _is_free(dim: int | ir.SymbolicDim) -> bool:
    return dim < 0 if isinstance(dim, int) else dim.value in _PLACEHOLDERS


def _new_name(value: ir.Value, axis: int, taken: set[str]) -> str:
    stem = re.sub(r"\W+", "_", value.name or "").strip("_")
    name = f"{stem if stem.isidentifier() else f'input_{stem}'}_dim{axis}"
    while name in taken:
        name += "_"
    taken.add(name)
    return name
