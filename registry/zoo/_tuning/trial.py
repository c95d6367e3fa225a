"""What became of one form on one backend."""

import math
from dataclasses import dataclass

from zoo._benchmarking.timing import Timing
from zoo._results import TuneOutcome


@dataclass(frozen=True)
class Trial:
    passes: tuple[str, ...]
    backend: str | None
    """None where the last pass gave no form to run."""
    timing: Timing | None = None
    cosine: float | None = None
    lossy: bool = False
    """A pass or the backend lowers the precision."""
    fault: TuneOutcome | None = None
    """What rules it out, however the others do."""
    detail: str | None = None

    @property
    def key(self) -> tuple[tuple[str, ...], str | None]:
        return self.passes, self.backend

    @property
    def holds(self) -> bool:
        return self.fault is None

    @property
    def seconds(self) -> float:
        return self.timing.median if self.timing and self.timing.rounds else math.inf

    def __str__(self) -> str:
        return f"{' + '.join(self.passes) or 'the model as it is'} on {self.backend}"
