"""One function for each ONNX operator that an ML Program can express."""

from zoo_plugins.exporters.coreml.operators import (
    elementwise,
    indexing,
    layers,
    reductions,
    shapes,
    windows,
)

OPERATORS = {
    name: converter
    for family in (elementwise, indexing, layers, reductions, shapes, windows)
    for name, converter in family.OPERATORS.items()
}
