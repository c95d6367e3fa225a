"""How a task tells, over many items, whether two models give the same answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from zoo._types.tasks import Item, TaskContext


@dataclass(frozen=True)
class Figure:
    """The mean of one value for each item."""

    name: str
    """As JSON has it: `word_error_rate`."""
    values: Sequence[float]
    weights: Sequence[float] | None = None
    """How many words, tokens or objects each value stands for. By default, one."""
    is_share: bool = True
    """It counts what is alike or what differs, and is shown in per cent."""


@dataclass(frozen=True, kw_only=True)
class Findings:
    """Each sequence has a value for each item, in the order of the items."""

    figures: Sequence[Figure]
    """The floor is set on the first, which goes from 0 to 1 for the same answers."""
    same: Sequence[bool]
    """Whether a user would call the two answers the same."""
    distances: Sequence[float]
    """From 0 to 1. The items with the largest are shown."""
    leeway: float = 1.0
    """How many times the usual loss a default floor allows, where near ties are common."""
    related: Callable[[int], tuple[Sequence[int], Sequence[int]]] | None = None
    """For answers that tell a reader nothing: the items to show in their place, on each side."""


class Measure:
    """Each model is observed by itself, and then only the observations meet."""

    settings: Mapping[str, Any] | None = None
    """Those of the task to answer with, in place of the samples' own."""

    def observe(self, context: TaskContext, item: Item, answer: Any, reference: Any) -> Any:
        """What to keep of an answer: little, and fit for pickle.

        `reference` is what the first model's observation gave, or None while that one is observed.
        """
        return answer

    def compare(self, expected: Sequence[Any], found: Sequence[Any]) -> Findings:
        """Both have an observation for each item, and there is at least one."""
        raise NotImplementedError
