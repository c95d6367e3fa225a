"""Telling when float16 has overflowed on the inputs of a run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

FLOAT16_NAMES = ("float16", "fp16")


def overflowed_output(inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> str | None:
    """One that is not finite though the inputs are. Minus infinity beside numbers is a mask."""
    for name, values in _reals(outputs).items():
        # A cache is large, and what is wrong in it reaches the scores.
        if name.startswith("present.") or -np.inf < values.max() < np.inf:
            continue
        if all(np.isfinite(given).all() for given in _reals(inputs).values()):
            return name
    return None


def _reals(values: Mapping[str, Any]) -> dict[str, np.ndarray]:
    return {
        name: value
        for name, value in values.items()
        if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size
    }
