"""Judging what was computed in a lower precision: by its figures, not value by value."""

from msgspec.structs import replace

from zoo._store.cases import Approximation, CaseInfo
from zoo._types.model import Accuracy
from zoo._verify.accuracy import Tally, cosine, flaw_of
from zoo._verify.case_files import Case, Values
from zoo._verify.floors import floor_of

# Quantising activations turns any rounding into noise as large as the quantisation's own.
_NOISE_FACTOR, _ROUNDING = 2.0, 0.02
_LOWER_FLOORS = (0.99, 0.97, 0.9, 0.8, 0.5, 0.0)


def rounding_explains(expected: Values, outputs: Values, precision: str | None) -> bool:
    """Whether a backend's own coarse `precision` accounts for a difference on an exact case."""
    if precision is None or not expected:
        return False
    return flaw_of(expected, outputs, floor_of(precision)) is None


class VariantCases:
    """The cases of a variant, which are judged together once all have run.

    `precision` is the backend's own, if it is coarser than float32.
    """

    def __init__(self, precision: str | None) -> None:
        self.tally = Tally()
        self._precision = precision
        self._cosines: list[tuple[float, CaseInfo]] = []
        self._approximation: Approximation | None = None
        self._where = ""

    def accuracy(self) -> Accuracy | None:
        """The figures of a variant's cases, once all have run."""
        if (limits := self._approximation) is None:
            return None
        floor = self._within_reach(limits.floor) if limits.yields else limits.floor
        accuracy = replace(self.tally.accuracy(floor, limits.samples), cosine_floor=floor)
        flaw = accuracy.flaw + self._where if accuracy.flaw else self._excess(limits)
        return replace(accuracy, flaw=flaw) if flaw else limits.carried or accuracy

    def worst_case(self) -> CaseInfo:
        return min(self._cosines, key=lambda pair: pair[0])[1]

    def count(self, case: Case, outputs: Values) -> None:
        """A repeated case counts only if it has changed."""
        info, tally = case.info, self.tally
        self._approximation = info.approximation
        # What a token that attends to nothing gives is arbitrary, but it must be a number.
        near = 1.0 if info.transient else cosine(case.expected, outputs)
        if case.is_repeat and (near, info) in self._cosines:
            return
        was_whole = tally.broken is None
        tally.add(case.expected, outputs, finite_only=info.transient)
        if was_whole and tally.broken:
            near, self._where = -2.0, f", {case.where}"
        self._cosines.append((near, info))

    def _within_reach(self, floor: float) -> float:
        """That floor if it holds, or else one that leaves another runtime room to round."""
        if self.tally.broken or not self.tally.flaw(floor):
            return floor
        lower = (each for each in _LOWER_FLOORS if each < floor)
        return next((each for each in lower if not self.tally.flaw((1 + each) / 2)), -1.0)

    def _excess(self, limits: Approximation) -> str | None:
        """A model well above its floor leaves room for a fault, which this takes away."""
        for name, error in self.tally.errors().items() if self._precision is None else ():
            before = limits.errors.get(name)
            if before is not None and error > _NOISE_FACTOR * before + _ROUNDING:
                return f"{name} is off by {error:.1%}, and was by {before:.1%} at import"
        return None
