"""One function for each ONNX operator that an ML Program can express."""

from zoo_plugins.exporters.coreml.operators import (
    einsum,
    elementwise,
    indexing,
    layers,
    recurrent,
    reductions,
    resizing,
    shapes,
    windows,
)

_FAMILIES = (
    einsum,
    elementwise,
    indexing,
    layers,
    recurrent,
    reductions,
    resizing,
    shapes,
    windows,
)
OPERATORS = {
    name: converter for family in _FAMILIES for name, converter in family.OPERATORS.items()
}
