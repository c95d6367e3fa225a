"""The cosine of outputs against the parent's, and the faults that a cosine does not show.

It judges graphs with no task, and runtimes on a variant's cases. A task has its own measure.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from zoo._types.kv_cache import as_input
from zoo._types.model import Accuracy, shown_cosine
from zoo._verify.tolerance import Array

# Two logits point the same way or the opposite one, so small outputs are joined over the samples.
_FEW_VALUES = 64
_MASKED = 1e4
_LEAST_NORM = 1e-6
# Each is a multiple of the relative error that the floor stands for.
_GAIN, _BULK, _ROW, _SPREAD = 1.0, 2.0, 3.0, 5.0
_UNRELATED = 0.7
_LEAST_GUARDED = 0.9
"""Under a lower floor the outputs are known to be far off, and only the cosine counts."""


def cosine(expected: Mapping[str, Any], actual: Mapping[str, Any]) -> float:
    """The lowest over the outputs. 0 for a NaN or infinity that the reference lacks."""
    tally = Tally()
    tally.add(expected, actual)
    return tally.lowest()[0]


def flaw_of(expected: Mapping[str, Any], actual: Mapping[str, Any], floor: float) -> str | None:
    """Why one sample is not near enough, if it is not."""
    tally = Tally()
    tally.add(expected, actual)
    return tally.flaw(floor)


def error_of(floor: float) -> float:
    """The relative error that a cosine stands for."""
    return max(math.sqrt(2 * (1 - floor)), 1e-3)


def blurs(error: float, spread: float, floor: float) -> bool:
    """Whether an error drowns how values vary around their mean, which a cosine leaves out."""
    return floor >= _LEAST_GUARDED and error > min(_SPREAD * error_of(floor), _UNRELATED) * spread


def differing_labels(other: int, count: int, floor: float) -> bool:
    """Whether that many are too many. A tie may fall either way, once."""
    return floor >= _LEAST_GUARDED and other > max(min(_BULK * error_of(floor), 0.3) * count, 1)


@dataclass(frozen=True)
class _Sums:
    """Enough of two vectors to tell their angle and distance. Adding joins them end to end."""

    wanted: float = 0.0
    got: float = 0.0
    both: float = 0.0

    @staticmethod
    def of(wanted: Array, got: Array) -> "_Sums":
        return _Sums(
            *(float(np.vdot(*pair)) for pair in ((wanted, wanted), (got, got), (wanted, got)))
        )

    def __add__(self, other: "_Sums") -> "_Sums":
        return _Sums(self.wanted + other.wanted, self.got + other.got, self.both + other.both)

    @property
    def cosine(self) -> float:
        if not self.wanted or not self.got:
            return float(max(self.wanted, self.got) < _LEAST_NORM**2)
        return min(1.0, self.both / math.sqrt(self.wanted) / math.sqrt(self.got))

    @property
    def error(self) -> float:
        distance = math.sqrt(max(self.wanted + self.got - 2 * self.both, 0.0))
        return distance / max(math.sqrt(self.wanted), _LEAST_NORM)

    @property
    def gain(self) -> float:
        return math.sqrt(self.got / self.wanted) if self.wanted else 1.0


@dataclass
class _Output:
    large: list[_Sums] = field(default_factory=list)
    small: _Sums = _Sums()
    bulk: _Sums = _Sums()
    """With the few huge values cut down to the size of the rest."""
    spread: _Sums = _Sums()
    """Around each vector's mean, since logits may share a large offset."""
    row_norms: list[float] = field(default_factory=list)
    row_errors: list[float] = field(default_factory=list)

    def add(self, wanted: Array, got: Array, joined: bool) -> None:
        if wanted.size > _FEW_VALUES and not joined:
            self.large.append(_Sums.of(wanted, got))
        else:
            self.small += _Sums.of(wanted, got)
        if limit := 2 * _bulk_size(wanted):
            wanted, got = wanted.clip(-limit, limit), got.clip(-limit, limit)
        self.bulk += _Sums.of(wanted, got)
        rows = len(wanted) if wanted.ndim > 1 else 1
        for norms, values in ((self.row_norms, wanted), (self.row_errors, got - wanted)):
            norms += np.sqrt(np.square(values).reshape(rows, -1).mean(axis=1)).tolist()
        if wanted.ndim and wanted.shape[-1] > _FEW_VALUES:
            self.spread += _Sums.of(*(v - v.mean(axis=-1, keepdims=True) for v in (wanted, got)))

    @property
    def parts(self) -> list[_Sums]:
        return [*self.large, self.small]

    def flaw(self, allowed: float) -> str | None:
        if abs(self.bulk.gain - 1) > _GAIN * allowed:
            return f"is {self.bulk.gain:.3g} times as large as it should be"
        if self.bulk.error > min(_BULK * allowed, _UNRELATED):
            return f"is off by {self.bulk.error:.0%} apart from its largest values"
        usual = max(math.sqrt(np.mean(np.square(self.row_norms))), _LEAST_NORM)
        row = float(np.max(self.row_errors / np.maximum(self.row_norms, usual)))
        if row > min(_ROW * allowed, _UNRELATED):
            return f"has a row that is off by {row:.0%}"
        is_flat = self.spread.wanted < _LEAST_NORM * self.bulk.wanted
        if not is_flat and self.spread.error > min(_SPREAD * allowed, _UNRELATED):
            return f"is off by {self.spread.error:.0%} around its mean"
        return None


class Tally:
    """Gathers the figures of one sample after another. `joined`, an output has one cosine."""

    def __init__(self, *, joined: bool = False) -> None:
        self._joined = joined
        self.max_error = 0.0
        self.broken: str | None = None
        """What leaves nothing to measure: a NaN, or another shape."""
        self._reals: dict[str, _Output] = defaultdict(_Output)
        self._labels: Counter[str] = Counter()
        self._other_labels: Counter[str] = Counter()

    def add(
        self, expected: Mapping[str, Any], actual: Mapping[str, Any], *, finite_only: bool = False
    ) -> None:
        try:
            for name, value in expected.items():
                if name not in actual:
                    raise _Broken(f"the output {name} is missing")
                for wanted, got in _tensors(name, value, actual[name]):
                    if "float" in wanted.dtype.name or wanted.dtype.kind == "c":
                        wanted, got = _finite(name, wanted, got)
                        if wanted.size and not finite_only:
                            self._add_reals(name, wanted, got)
                    elif wanted.size and not finite_only:
                        self._labels[name] += wanted.size
                        self._other_labels[name] += int(np.sum(wanted != got))
        except _Broken as broken:
            self.broken = self.broken or str(broken)

    def lowest(self) -> tuple[float, str]:
        """The cosine and its output. That of labels, as one-hot vectors, is the share alike."""
        if self.broken:
            return 0.0, ""
        results = {name: out for name, out in self._reals.items() if as_input(name) == name}
        cosines = [
            (part.cosine, name)
            for name, output in (results or self._reals).items()
            for part in output.parts
        ] or [(1 - self._other_labels[name] / count, name) for name, count in self._labels.items()]
        return min(cosines, default=(1.0, ""))

    def errors(self) -> dict[str, float]:
        """Each output's relative error over all the samples."""
        return {name: output.bulk.error for name, output in self._reals.items()}

    def accuracy(self, floor: float, samples: str) -> Accuracy:
        return Accuracy(
            cosine=self.lowest()[0],
            floor=floor,
            max_error=math.inf if self.broken else self.max_error,
            samples=samples,
            flaw=self.flaw(floor),
        )

    def flaw(self, floor: float) -> str | None:
        if self.broken:
            return self.broken
        lowest, name = self.lowest()
        if lowest < floor:
            return f"{name} has cosine {shown_cosine(lowest)}, below the floor of {floor:g}"
        for name, output in self._reals.items() if floor >= _LEAST_GUARDED else ():
            if flaw := output.flaw(error_of(floor)):
                return f"{name} {flaw}"
        for name, count in self._labels.items():
            if differing_labels(other := self._other_labels[name], count, floor):
                return f"{name} differs in {other:,} of {count:,} values"
        return None

    def _add_reals(self, name: str, wanted: Array, got: Array) -> None:
        self._reals[name].add(wanted, got, self._joined)
        self.max_error = max(self.max_error, float(np.abs(got - wanted).max()))


class _Broken(Exception):
    pass


def _tensors(name: str, expected: Any, actual: Any) -> Iterator[tuple[Array, Array]]:
    """The items of a sequence, and the values of a map, count as parts of one output."""
    if expected is None and actual is None:
        return
    if isinstance(expected, Mapping):
        if not isinstance(actual, Mapping) or set(actual) != set(expected):
            raise _Broken(f"{name} is no map with the keys {list(expected)[:10]}")
        yield np.array(list(expected.values())), np.array([actual[key] for key in expected])
    elif isinstance(expected, list):
        if not isinstance(actual, list | tuple) or len(actual) != len(expected):
            raise _Broken(f"{name} is no sequence of {len(expected)}")
        for pair in zip(expected, actual, strict=True):
            yield from _tensors(name, *pair)
    elif expected is None or actual is None or isinstance(actual, Mapping):
        raise _Broken(f"{name} is another kind of value")
    elif (shape := np.shape(actual)) != np.shape(expected):
        raise _Broken(f"{name} has the shape {list(shape)}, not {list(np.shape(expected))}")
    else:
        yield np.asarray(expected), np.asarray(actual)


def _finite(name: str, wanted: Array, got: Array) -> tuple[Array, Array]:
    """Both as float64, with zeros where the parent itself is not finite."""
    if wanted.dtype.kind == "c":
        wanted, got = (np.stack([v.real, v.imag], axis=-1) for v in (wanted, got))
    wanted, got = wanted.astype(np.float64), got.astype(np.float64)
    usable = np.isfinite(wanted)
    if (odd := got[usable & ~np.isfinite(got)]).size:
        what = "NaN" if np.isnan(odd).any() else "infinite"
        raise _Broken(f"{name} is {what} in {odd.size:,} of {got.size:,} values")
    if usable.all():
        return wanted, got
    infinite = np.isinf(wanted)
    # A narrower type writes a mask's infinity as a large number.
    if not (got[infinite] * np.sign(wanted[infinite]) >= _MASKED).all():
        raise _Broken(f"{name} lacks an infinity that it should have")
    return np.where(usable, wanted, 0), np.where(usable, got, 0)


def _bulk_size(values: Array) -> float:
    """The largest of the values, unless that stands far above the rest."""
    sizes = np.abs(values[values != 0])
    if sizes.size == 0 or (values.min() >= 0 and values.max() <= 1):
        return float(sizes.max(initial=0)) * 2.5  # Among probabilities none is huge.
    return float(min(sizes.max(), 8 * np.quantile(sizes, 0.5, method="lower")))
