"""The cosine that each precision has to reach."""

from collections.abc import Iterable

FLOORS = {"float16": 0.999, "bfloat16": 0.995, "int8": 0.97}
_FULL = (None, "float32", "float64")


def floor_of(names: Iterable[str]) -> float:
    """The lowest floor of these passes or precisions.

    A third party's is known by a precision in its name. Any other gets the lowest there is.
    """
    return min(_floor_of(name.lower()) for name in names)


def is_coarse(precision: str | None) -> bool:
    return precision not in _FULL


def _floor_of(name: str) -> float:
    name = name.replace("bf16", "bfloat16").replace("fp16", "float16")
    name = name.replace("tf32", "float16")  # It keeps as many bits.
    named = (floor for precision, floor in FLOORS.items() if precision in name)
    return min(named, default=min(FLOORS.values()))
