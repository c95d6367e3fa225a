"""One operation, computed by the value inference that coremltools uses to fold constants."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo_coreml.library import coremltools


class _Known:
    """Stands where an operation expects a variable, and has the value and shape of this call."""

    def __init__(self, value: Any) -> None:
        # numpy's reductions refuse numpy's own bool for `keepdims`.
        self.val = self.sym_val = bool(value) if isinstance(value, np.bool_) else value
        self.shape = np.shape(value)
        self.rank = len(self.shape)

    @property
    def dtype(self) -> Any:
        return _mil().types.numpy_type_to_builtin_type(np.asarray(self.val).dtype)

    @property
    def sym_type(self) -> Any:
        return _mil().types.tensor(self.dtype, self.shape) if self.rank else self.dtype


def can_infer(op: Any) -> bool:
    return _decompresses(op) or type(op).value_inference is not _mil().Operation.value_inference


def infer(op: Any, arguments: Mapping[str, Any]) -> Any:
    """What `op` gives for these arguments: one value, or a tuple of them."""
    # Building the operation again would copy and check every array, and take a global builder.
    bound = copy.copy(op)
    known = {
        name: tuple(map(_Known, value)) if isinstance(value, tuple) else _Known(value)
        for name, value in arguments.items()
    }
    vars(bound).update(known, _input_vars=op._input_vars | known)
    return bound.materialized_val_inference() if _decompresses(op) else bound.value_inference()


def _decompresses(op: Any) -> bool:
    return hasattr(op, "materialized_val_inference")


def _mil() -> Any:
    return coremltools().converters.mil.mil
