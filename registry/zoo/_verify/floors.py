"""What a model in lower precision has to reach. A pass declares its own, in its `PassSpec`."""

from dataclasses import dataclass

from zoo._base.errors import UsageError
from zoo._types.specs import INT8_ANSWER_FLOOR, INT8_FLOOR


@dataclass(frozen=True)
class Floors:
    cosine: float
    """For a graph with no task."""
    answers: float
    """For the leading measure of a task."""
    asked: float | None = None
    """The user's, which replaces either."""

    def of(self, has_task: bool, leeway: float = 1.0) -> float:
        if self.asked is not None:
            return self.asked
        return round(1 - leeway * (1 - self.answers), 6) if has_task else self.cosine


TUNING = Floors(0.999, 0.99)

_FLOORS = {"float16": Floors(0.999, 0.97), "bfloat16": Floors(0.995, 0.95)}
# tf32 keeps as many bits as float16.
_OTHER_NAMES = {"fp16": "float16", "tf32": "float16", "bf16": "bfloat16"}
_FULL = (None, "float32", "float64")


def floors_of(precision: str) -> Floors:
    """Those of a backend or a format that computes in it."""
    name = precision.lower()
    return _FLOORS.get(_OTHER_NAMES.get(name, name), Floors(INT8_FLOOR, INT8_ANSWER_FLOOR))


def floor_of(precision: str) -> float:
    return floors_of(precision).cosine


def is_coarse(precision: str | None) -> bool:
    return precision not in _FULL


def check_floor(floor: object) -> None:
    is_number = isinstance(floor, int | float) and not isinstance(floor, bool)
    if floor is not None and not (is_number and 0 < floor <= 1):  # type: ignore[operator]
        raise UsageError(
            f"the floor is {floor!r}", "give a share above 0 and at most 1, such as 0.95"
        )
