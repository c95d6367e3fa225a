"""Judging a backend's outputs where a lower precision makes them differ. Runs in a worker."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from zoo._accuracy.floors import floor_of
from zoo._accuracy.similarity import Tally, cosine, flaw_of
from zoo._model import Accuracy
from zoo._verification.case_index import Approximation, CaseInfo

# Quantising activations turns any rounding into noise as large as the quantisation's own.
_NOISE_FACTOR, _ROUNDING = 2.0, 0.02

Values = Mapping[str, Any]


class Judge:
    """`precision` is the backend's own, if it is coarser than float32."""

    def __init__(self, precision: str | None) -> None:
        self._precision = precision
        self._tally = Tally()
        self._cosines: list[tuple[float, CaseInfo]] = []
        self._rule: Approximation | None = None
        self._where = ""

    def add(
        self, case: CaseInfo, expected: Values, outputs: Values, where: str, *, again: bool
    ) -> None:
        """Take in a case of an approximate model. A repeated one counts only if it has changed."""
        self._rule, tally = case.approximation, self._tally
        # What a token that attends to nothing gives is arbitrary, but it must be a number.
        near = 1.0 if case.transient else cosine(expected, outputs)
        if again and (near, case) in self._cosines:
            return
        was_whole = tally.broken is None
        tally.add(expected, outputs, finite_only=case.transient)
        if was_whole and tally.broken:
            near = -2.0
            self._where = f", {where}"
        self._cosines.append((near, case))

    def excuses(self, expected: Values, outputs: Values) -> bool:
        """Whether the backend's precision explains how far it is from exact values."""
        if self._precision is None or not expected:
            return False
        return flaw_of(expected, outputs, floor_of([self._precision])) is None

    def accuracy(self) -> Accuracy | None:
        if (rule := self._rule) is None:
            return None
        accuracy = self._tally.accuracy(rule.floor, rule.samples)
        flaw = accuracy.flaw + self._where if accuracy.flaw else self._excess(rule)
        return replace(accuracy, flaw=flaw) if flaw else rule.carried or accuracy

    def errors(self) -> dict[str, float]:
        return self._tally.errors()

    def max_error(self) -> float:
        return self._tally.max_error

    def worst_case(self) -> CaseInfo:
        return min(self._cosines, key=lambda pair: pair[0])[1]

    def _excess(self, rule: Approximation) -> str | None:
        """A model well above its floor leaves room for a fault, which this takes away."""
        for name, error in self.errors().items() if self._precision is None else ():
            if name in rule.errors and error > _NOISE_FACTOR * rule.errors[name] + _ROUNDING:
                return f"{name} is off by {error:.1%}, and was by {rule.errors[name]:.1%} at import"
        return None
