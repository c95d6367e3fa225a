"""MXNet's operators as ONNX nodes, one file a family."""

from zoo_importers.mxnet.operators import (  # noqa: F401 - each adds to the table
    activations,
    creation,
    elementwise,
    indexing,
    normalization,
    products,
    recurrent,
    reductions,
    resizing,
    sequences,
    shapes,
    windows,
)
from zoo_importers.mxnet.operators.table import OPERATORS

__all__ = ["OPERATORS"]
