"""What a runtime holds exactly, and the refusal of anything else."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from zoo.plugin import ZooError

INT32, FLOAT32, FLOAT64 = 31, 24, 53
"""The bits that each type has for the size of a whole number."""

_TYPE_NAMES = {INT32: "int32", FLOAT32: "float32", FLOAT64: "float64"}
_HINT = "`--backend reference` computes in the graph's own types"


@dataclass(frozen=True, kw_only=True)
class Limits:
    runtime: str
    integers: int | None = None
    """The bits that it has for any integer, if those are fewer than ONNX's."""
    operators: Mapping[str, int] = field(default_factory=dict)
    """The operators that have fewer still for the integers that they take and give."""
    rounds_doubles: bool = False

    def check(self, subject: str, array: np.ndarray, bits: int) -> None:
        if array.dtype.kind == "f":
            with np.errstate(over="ignore"):
                changed = (array.astype(np.float32) != array) & ~np.isnan(array)
            changed |= np.isinf(array)  # OpenVINO makes it the largest float32.
            if not changed.any():
                return
            value = array[changed].flat[0]
        elif (value := beyond(array, bits)) is None:
            return
        raise self.refusal(f"{subject} holds {value}", bits)

    def refusal(self, fact: str, bits: int) -> ZooError:
        return ZooError(
            f"{fact}, which {self.runtime} would change: it uses {_TYPE_NAMES[bits]} for that",
            _HINT,
        )


def beyond(integers: np.ndarray, bits: int) -> int | None:
    """One of them that so many bits do not hold."""
    low, high = int(integers.min(initial=0)), int(integers.max(initial=0))
    return high if high >= 2**bits else low if low < -(2**bits) else None
