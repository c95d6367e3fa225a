"""The cosine that a backend or a format has to reach when it computes in a lower precision.

A pass declares its own, in `PassSpec.floor`.
"""

from zoo._types.specs import INT8_FLOOR

_FLOORS = {"float16": 0.999, "bfloat16": 0.995}
# tf32 keeps as many bits as float16.
_OTHER_NAMES = {"fp16": "float16", "tf32": "float16", "bf16": "bfloat16"}
_FULL = (None, "float32", "float64")


def floor_of(precision: str) -> float:
    name = precision.lower()
    return _FLOORS.get(_OTHER_NAMES.get(name, name), INT8_FLOOR)


def is_coarse(precision: str | None) -> bool:
    return precision not in _FULL
