"""What a runtime holds exactly, and the refusal of anything else."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from onnx import NodeProto

from zoo.plugin import ZooError

INT32, FLOAT32, FLOAT64 = 31, 24, 53
"""The bits that each type has for the size of a whole number."""

INDEX = 0
"""In place of bits: an index that must not be negative."""

IN_DOUBLES = ("Pow", "ReduceL1", "ReduceMean", "ReduceProd", "ReduceSum", "ReduceSumSquare")
"""The operators that runtimes tend to compute in float64, whatever their type."""

_UNSIGNED = {8: "uint8", 16: "uint16", 32: "uint32", 64: "uint64"}
_SIGNED = {7: "int8", 15: "int16", INT32: "int32", 63: "int64"}
_TYPE_NAMES = {FLOAT32: "float32", FLOAT64: "float64", **_SIGNED, **_UNSIGNED}
_HINT = "`--backend reference` computes in the graph's own types"


@dataclass(frozen=True, kw_only=True)
class Limits:
    runtime: str
    integers: int | None = None
    """The bits that it has for any integer, if those are fewer than ONNX's."""
    operators: Mapping[str, int] = field(default_factory=dict)
    """The operators that have fewer still for the integers that they take and give."""
    rounds_doubles: bool = False
    keeps_doubles: frozenset[str] = frozenset()
    """The operators in which it does not round them after all."""
    saturates_casts: bool = False
    """It clamps an integer that another integer type does not hold, where ONNX wraps it."""
    counts_from_the_start: frozenset[str] = frozenset()
    """The operators in whose second input it misreads a negative index."""
    ignored: Callable[[NodeProto, int], str | None] = lambda node, opset: None
    """The attribute of a node, in that opset, that it would pass over."""

    def check(self, subject: str, array: np.ndarray, bits: int) -> None:
        if bits == INDEX:
            if (lowest := array.min(initial=0)) < 0:
                raise ZooError(
                    f"{subject} holds the index {lowest}, and {self.runtime} does not count from "
                    f"the end in {', '.join(sorted(self.counts_from_the_start))}",
                    "the pass `wrap-indices` mends that, and `zoo export --for` applies it",
                )
            return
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
    lowest = 0 if bits in _UNSIGNED else -(2**bits)
    return high if high >= 2**bits else low if low < lowest else None
