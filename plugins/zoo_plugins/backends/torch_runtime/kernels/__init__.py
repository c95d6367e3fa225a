"""The operators, one module for each family. Importing a module fills the table."""

from zoo_plugins.backends.torch_runtime.kernels import (
    activations,
    arithmetic,
    control_flow,
    indexing,
    normalization,
    products,
    quantization,
    recurrent,
    reductions,
    resizing,
    sequences,
    shapes,
    windows,
)
from zoo_plugins.backends.torch_runtime.kernels.table import KERNELS

__all__ = [
    "KERNELS",
    "activations",
    "arithmetic",
    "control_flow",
    "indexing",
    "normalization",
    "products",
    "quantization",
    "recurrent",
    "reductions",
    "resizing",
    "sequences",
    "shapes",
    "windows",
]
