"""ML Program operations in numpy: those that coremltools cannot compute, or computes wrongly."""

from zoo_coreml.kernels import (  # noqa: F401
    activations,
    containers,
    indexing,
    layout,
    normalization,
    recurrent,
    resizing,
    suppression,
    windows,
)
from zoo_coreml.kernels.table import KERNELS

__all__ = ["KERNELS"]
