"""Comparing values: what is plainly the same, what plainly differs, and what is in doubt."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from zoo._catalog.lock import Sample

Array = np.ndarray[Any, Any]

ROUNDING = {
    "float64": 2.0**-24,
    "float32": 2.0**-18,
    "float16": 2.0**-9,
    "bfloat16": 2.0**-7,
    "int8": 2.0**-7,
    "float8": 2.0**-5,
}
"""How far, as a share of its result, one operator may be off. A sum rounds many times over, and
a float64 graph still has float32 attributes."""
ONE_ROUNDING = {"float64": 2.0**-48, "float32": 2.0**-22}
"""The same for adding an offset, which rounds just once. The narrow types are as tight already."""
MARGIN = 4
"""An element may be off by this many times what rounding does to it."""

_OTHER_NAMES = {"fp16": "float16", "tf32": "float16", "bf16": "bfloat16"}
# Below it a type loses digits, and some processors give zero. Others have float16's.
_SMALLEST_NORMAL = dict.fromkeys(("float64", "float32", "bfloat16"), 2.0**-126)
# A deep float32 network gathers this many times one operator's rounding.
_DEPTH = 16
_SAMPLE_SIZE, _MOST_SORTED = 40, 100_000
_FEWEST_ROWS, _MOST_COLUMNS = 4, 64
_SHARE_OF_PUBLISHED, _TAIL_SHARE, _SHARE_OF_RANGE, _LOST_SHARE = 0.1, 0.01, 0.002, 0.05

Keys = tuple[Any, ...]
"""An output's name, and the way from there through sequences and maps to a tensor."""


@dataclass(frozen=True)
class Comparison:
    max_error: float = 0.0
    difference: str | None = None
    """The output, the place and the size of the worst difference, when one is too large."""
    excess: float = math.inf
    """How many times what is allowed that difference is."""
    doubts: tuple["Doubt", ...] = ()
    """What only `Sensitivity` can settle. Until then, `difference` rests on an estimate."""


@dataclass(frozen=True)
class _Tensor:
    keys: Keys
    shape: tuple[int, ...]
    map_keys: Keys = ()
    """Where the elements are the values of a map."""

    def place(self, index: int) -> str:
        if self.map_keys:
            return _named((*self.keys, self.map_keys[index]))
        at = [int(i) for i in np.unravel_index(index, self.shape)] if self.shape else ""
        return f"{_named(self.keys)}{at}"

    def found_in(self, outputs: Mapping[str, Any]) -> Array | None:
        value: Any = outputs
        try:
            for key in self.keys:
                value = value[key]
            array = _plain([value[key] for key in self.map_keys] if self.map_keys else value)
        except (LookupError, TypeError):
            return None
        return array.ravel() if array.size == math.prod(self.shape) else None


@dataclass(frozen=True, kw_only=True)
class Doubt:
    """The elements of one tensor that are off by more than is granted without measuring."""

    tensor: _Tensor
    compared: int
    """How many elements were compared in all."""
    indices: Array
    wanted: Array
    got: Array
    error: Array
    granted: Array
    usual: float
    """The size of the tensor's ordinary elements."""
    looks_like_noise: bool
    """They are few and barely off, or lack only further rows to tell their columns' sizes."""
    precision: str | None
    """One coarser than float32 that the values went through."""

    @property
    def is_float(self) -> bool:
        return _is_float(self.wanted)

    def found_in(self, outputs: Mapping[str, Any]) -> Array | None:
        """The same elements among other outputs."""
        flat = self.tensor.found_in(outputs)
        return None if flat is None else flat[self.indices]

    def verdict(self, allowed: Array) -> Comparison:
        outside = np.flatnonzero(self.error > allowed)
        if outside.size == 0:
            return Comparison(float(self.error.max()) * self.is_float)
        at = int(outside[np.argmax(self.error[outside])])
        place, error = self.tensor.place(int(self.indices[at])), float(self.error[at])
        if "U" in (self.wanted.dtype.kind, self.got.dtype.kind):
            return Comparison(
                0.0, f"{place} is {str(self.got[at])!r}, not {str(self.wanted[at])!r}"
            )
        count = f"{outside.size:,} of {self.compared:,} values differ"
        return Comparison(
            error,
            f"{place} is {_shown(self.got[at])}, not {_shown(self.wanted[at])}: off by {error:.3g} "
            f"where {allowed[at]:.2g} is allowed ({count})",
            error / float(allowed[at]) if allowed[at] else math.inf,
        )


def worst(comparisons: list[Comparison]) -> Comparison:
    """With the doubts of them all, unless one differs beyond doubt."""
    failed = [comparison for comparison in comparisons if comparison.difference]
    if certain := [comparison for comparison in failed if not comparison.doubts]:
        return max(certain, key=lambda c: c.max_error)
    found = max(failed or comparisons, key=lambda c: c.max_error, default=Comparison())
    return replace(found, doubts=tuple(doubt for c in comparisons for doubt in c.doubts))


def coarsest(*precisions: str | None) -> str | None:
    names = [_OTHER_NAMES.get(name, name) for name in precisions if name]
    known = (n if n in ROUNDING else "float8" if n.startswith("float") else "int8" for n in names)
    return max(known, key=list(ROUNDING).index, default=None)


def compare(name: str, expected: Any, actual: Any, precision: str | None = None) -> Comparison:
    """Compare tensors, or the lists and dicts of ONNX's sequences and maps.

    `precision` is a type coarser than their own that the values went through.
    """
    return _compare((name,), expected, actual, precision)


def _compare(keys: Keys, expected: Any, actual: Any, precision: str | None) -> Comparison:
    name = _named(keys)
    if expected is None or actual is None:
        return Comparison() if expected is actual else _unlike(name, expected, actual)
    if isinstance(expected, list):
        if not isinstance(actual, list | tuple) or len(actual) != len(expected):
            return _unlike(name, expected, actual)
        pairs = enumerate(zip(expected, actual, strict=True))
        return worst([_compare((*keys, index), *pair, precision) for index, pair in pairs])
    if isinstance(expected, Mapping):
        if not isinstance(actual, Mapping) or set(actual) != set(expected):
            return _unlike(name, expected, actual)
        wanted, got = (_plain([values[key] for key in expected]) for values in (expected, actual))
        # Runtimes hand a map's float32 values over as Python floats.
        tensor = _Tensor(keys, wanted.shape, tuple(expected))
        return _compare_elements(tensor, wanted, got, coarsest(precision, "float32"))
    if isinstance(actual, Mapping):
        return _unlike(name, expected, actual)
    wanted, got = _plain(expected), _plain(actual)
    if wanted.shape != got.shape:
        return _other_shape(name, wanted.shape, got.shape)
    return _compare_elements(_Tensor(keys, wanted.shape), wanted, got, precision)


def compare_sample(
    name: str, sample: Sample, actual: Any, precision: str | None = None
) -> Comparison:
    got = _plain(actual)
    wanted = np.array([float(v) for v in sample.values] if _is_real(got) else sample.values)
    shape = sample.shape
    if sample.corner:
        shape = (1,) * (got.ndim - len(shape)) + shape
        if got.ndim == len(shape):
            got = got[tuple(slice(size) for size in shape)]
    if got.shape != shape:
        return _other_shape(name, shape, np.shape(actual))
    tensor = _Tensor((name,), shape)
    if _is_real(got):
        for kind, index in _not_finite(got.ravel()).items():
            if kind not in map(str, sample.values):
                return Comparison(
                    np.inf, f"{tensor.place(index)} is {kind}, and the reference has none"
                )
        precision = coarsest(precision, got.dtype.name)
    indices = np.array(sample.indices, np.intp)
    return _compare_elements(tensor, wanted, got, precision, indices, sample.tolerance)


def _compare_elements(
    tensor: _Tensor,
    wanted: Array,
    whole: Array,
    precision: str | None,
    indices: Array | None = None,
    published: float | None = None,
) -> Comparison:
    """`wanted` is all of `whole`, or its elements at `indices`. `published` is a tolerance."""
    if wanted.size == 0:
        return Comparison()
    wanted, got = wanted.ravel(), whole.ravel() if indices is None else whole.ravel()[indices]
    types = [array.real.dtype.name for array in (wanted, got) if _is_float(array)]
    precision = coarsest(precision, *types) if _is_float(wanted) else None
    error, sizes = _errors_and_sizes(wanted, got)
    share = MARGIN * ROUNDING[precision] if precision else 0.0
    granted = sizes * share
    if precision in ONE_ROUNDING and indices is None and _is_real(wanted):
        # What a value says lies in how it differs from the others, and not in a common offset.
        ranges = _ranges(wanted.reshape(whole.shape))
        least = sizes.reshape(-1, len(ranges)) * ONE_ROUNDING[precision]
        varies, by_column = least < ranges / MARGIN, granted.reshape(least.shape)
        least += _SHARE_OF_RANGE * ranges
        np.minimum(by_column, least, out=by_column, where=varies)
    if precision:
        np.maximum(granted, _SMALLEST_NORMAL.get(precision, 2.0**-14), out=granted)
    if published is not None:
        # A tolerance as large as the values would pass anything.
        granted[:] = min(published, _SHARE_OF_PUBLISHED * sizes.max() or published)
    max_error = float(error.max())
    if (at := np.flatnonzero(error > granted)).size == 0:
        return Comparison(max_error)

    # Masks and padding come out bit for bit, and say nothing about the rest.
    above, below = _usual_sizes(wanted, error > 0)
    deep_share = share * _DEPTH if precision == "float32" else share
    signed = min(above, below) if published is None else 0.0
    if signed:
        # Among values of both signs a small one is a sum that happened to cancel, with the noise
        # of its neighbours. This spares most networks the measuring.
        around = _smallest_slices(sizes.reshape(whole.shape) if indices is None else _sizes(whole))
        near = around.flat[at if indices is None else indices[at]]
        by_neighbours = deep_share * np.minimum(near, signed)
        # Few sums cancel to their last digits by chance. Where more do, they are measured.
        lost = error > _LOST_SHARE * sizes
        if precision == "float32" and np.count_nonzero(lost) > _TAIL_SHARE * lost.size:
            by_neighbours[lost[at]] = 0
        granted[at] = np.maximum(granted[at], by_neighbours)
        at = at[error[at] > granted[at]]
    if at.size == 0:
        return Comparison(max_error)

    usual = min(above, below) or max(above, below)
    is_few = precision == "float32" and at.size <= _TAIL_SHARE * wanted.size
    is_tail = is_few and (error[at] <= _DEPTH * granted[at]).all()
    is_chance = _is_long_row(whole) and (error[at] <= deep_share * signed).all()
    doubt = Doubt(
        tensor=tensor,
        compared=wanted.size,
        indices=at if indices is None else indices[at],
        wanted=wanted[at],
        got=got[at],
        error=error[at],
        granted=granted[at],
        usual=_median(sizes[error > 0]),
        looks_like_noise=bool(is_tail or is_chance),
        precision=precision if precision not in ("float32", "float64") else None,
    )
    if published is not None or max_error == np.inf:
        return doubt.verdict(doubt.granted)
    estimate = doubt.verdict(np.maximum(doubt.granted, deep_share * np.maximum(sizes[at], usual)))
    return replace(
        estimate,
        max_error=estimate.max_error if estimate.difference else max_error,
        doubts=(doubt,),
    )


def _errors_and_sizes(wanted: Array, got: Array) -> tuple[Array, Array]:
    """A NaN or infinity has no size, and is either the same or infinitely far off."""
    kinds = {wanted.dtype.kind, got.dtype.kind}
    if "U" in kinds:
        return (wanted.astype(str) != got.astype(str)).astype(float), np.zeros(wanted.shape)
    small = max(wanted.itemsize, got.itemsize) <= 4 and not kinds & {"i", "u"}
    wide: Any = np.complex128 if "c" in kinds else np.float32 if small else np.float64
    left, right = wanted.astype(wide, copy=False), got.astype(wide, copy=False)
    with np.errstate(all="ignore"):
        error = right - left
        error = np.abs(error, out=None if "c" in kinds else error)
    if kinds <= {"i", "u"}:
        error = np.maximum(error, wanted != got)  # Large integers lose their last digits as floats.
    if (odd := ~np.isfinite(error)).any():
        same = (left[odd] == right[odd]) | (np.isnan(left[odd]) & np.isnan(right[odd]))
        error[odd] = np.where(same, 0, np.inf)
    return error, _sizes(left)


def _sizes(array: Array) -> Array:
    sizes: Array = np.abs(array if array.itemsize >= 4 else array.astype(np.float32))
    sizes = np.asarray(sizes)
    sizes[~np.isfinite(sizes)] = 0
    return sizes


def _usual_sizes(wanted: Array, counts: Array) -> tuple[float, float]:
    """Of the values above zero and of those below. Large ones cannot outvote a tenth of small."""
    if not _is_float(wanted):
        return 0.0, 0.0
    values = _thinned(wanted)[_thinned(counts)].real.astype(np.float64)
    sides = (side[np.isfinite(side) & (side > 0)] for side in (values, -values))
    above, below = (
        min(_median(s), 5 * float(np.quantile(s, 0.1))) if s.size else 0.0 for s in sides
    )
    return above, below


def _smallest_slices(sizes: Array) -> Array:
    """For each element, the mean size of its row, column or channel, whichever is least."""
    least = np.full((1,) * sizes.ndim, np.inf, sizes.dtype)
    for axis in range(sizes.ndim):
        others = tuple(other for other in range(sizes.ndim) if other != axis)
        with np.errstate(over="ignore"):
            least = np.minimum(least, sizes.mean(axis=others, keepdims=True))
    return np.broadcast_to(least, sizes.shape)


def _ranges(array: Array) -> Array:
    """How far the values of each column lie apart. With few rows, all values are one column."""
    table = array.reshape(-1, array.shape[-1] if array.ndim else 1)
    if len(table) < _FEWEST_ROWS:
        table = table.reshape(-1, 1)
    with np.errstate(all="ignore"):
        return np.asarray(np.ptp(table, axis=0))


def _is_long_row(array: Array) -> bool:
    longest = max(array.shape, default=0)
    return bool(longest > _MOST_COLUMNS and array.size < _FEWEST_ROWS * longest)


def _median(flat: Array) -> float:
    return float(np.quantile(_thinned(flat), 0.5, method="lower")) if flat.size else 0.0


def _thinned(flat: Array) -> Array:
    if flat.size <= _MOST_SORTED:
        return flat
    return np.take(flat, (golden_fractions(_MOST_SORTED) * flat.size).astype(int))


def sample_of(tensor: Any) -> Sample:
    """The largest element, which is often the answer, and others spread over the tensor."""
    array = _plain(tensor)
    flat = array.ravel()
    usable = np.flatnonzero(np.isfinite(flat)) if _is_float(flat) else np.arange(flat.size)
    if usable.size > _SAMPLE_SIZE:
        spread = usable[(golden_fractions(_SAMPLE_SIZE) * usable.size).astype(int)]
        usable = np.unique([*spread, usable[np.argmax(flat[usable])]])
    values = flat[usable].tolist()
    if _is_real(flat):
        values = [float(f"{value:.8g}") for value in values]
    # One of each kind, as text since JSON has no such numbers, tells that the original has them.
    odd = _not_finite(flat) if _is_real(flat) else {}
    return Sample(
        shape=array.shape,
        indices=(*usable.tolist(), *odd.values()),
        values=(*values, *odd),
    )


def golden_fractions(count: int) -> Array:
    """Points that cover [0, 1) evenly and never fall into step with a tensor's axes."""
    return np.arange(1, count + 1) * 0.6180339887498949 % 1.0


def _plain(value: Any) -> Array:
    array = np.asarray(value)
    if array.dtype.kind in "OS":
        text = [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in array.flat]
        return np.array(text, dtype=str).reshape(array.shape)
    return array


def _is_float(array: Array) -> bool:
    return "float" in array.dtype.name or array.dtype.kind == "c"


def _is_real(array: Array) -> bool:
    return "float" in array.dtype.name


def _not_finite(flat: Array) -> dict[str, int]:
    """The first place of a NaN and of each infinity."""
    kinds = {"nan": np.isnan(flat), "inf": flat == np.inf, "-inf": flat == -np.inf}
    return {kind: int(found.argmax()) for kind, found in kinds.items() if found.any()}


def _named(keys: Keys) -> str:
    return str(keys[0]) + "".join(f"[{key!r}]" for key in keys[1:])


def _shown(value: Any) -> str:
    return f"{float(value):.6g}" if "float" in value.dtype.name else str(value)


def _other_shape(name: str, expected: tuple[int, ...], actual: tuple[int, ...]) -> Comparison:
    return Comparison(np.inf, f"{name} has the shape {list(actual)}, not {list(expected)}")


def _unlike(name: str, expected: Any, actual: Any) -> Comparison:
    def kind(value: Any) -> str:
        if isinstance(value, Mapping):
            return f"a map with the keys {list(value)[:10]}"
        if isinstance(value, list | tuple):
            return f"a sequence of {len(value)}"
        return "empty" if value is None else "a tensor"

    return Comparison(np.inf, f"{name} is {kind(actual)}, not {kind(expected)}")
