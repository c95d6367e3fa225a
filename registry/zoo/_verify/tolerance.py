"""Whether two values are the same but for float noise, and if not, where they part."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo._catalog.lock import Sample

Array = np.ndarray[Any, Any]

# The error allowed, as a share of the tensor's scale, for each precision.
_NOISE = {"float64": 1e-6, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2, "int8": 0.1}
_COARSEST_NOISE = 0.15
# A deep model amplifies rounding on some inputs, and the tail of that noise may cross the limit.
_TAIL_SHARE, _TAIL_FACTOR, _BODY_TO_TAIL = 0.01, 5.0, 10
# So few values have no telling median. Among them, one of the size of a logit is never "huge".
_FEW_VALUES, _ORDINARY_SIZE = 64, 10.0
# A probability carries the noise of its logit, times at most this slope.
_STEEPEST_SIGMOID = 0.25
_SAMPLE_SIZE = 40


@dataclass(frozen=True)
class Comparison:
    max_error: float = 0.0
    difference: str | None = None
    """The output, the place and the size of the worst difference, when one is too large."""
    excess: float = math.inf
    """How many times what is allowed that difference is."""


def worst(comparisons: list[Comparison]) -> Comparison:
    failed = [comparison for comparison in comparisons if comparison.difference]
    return max(failed or comparisons, key=lambda c: c.max_error, default=Comparison())


def compare(
    name: str, expected: Any, actual: Any, least_scale: float = 0.0, precision: str | None = None
) -> Comparison:
    """Compare tensors, or the lists and dicts of ONNX's sequences and maps.

    `least_scale` is for a tensor so small that all its values may be near zero by chance.
    `precision` is a type coarser than their own that the values went through.
    """
    if expected is None or actual is None:
        return Comparison() if expected is actual else _unlike(name, expected, actual)
    if isinstance(expected, list):
        if not isinstance(actual, list | tuple) or len(actual) != len(expected):
            return _unlike(name, expected, actual)
        pairs = enumerate(zip(expected, actual, strict=True))
        return worst([compare(f"{name}[{index}]", *pair, 0.0, precision) for index, pair in pairs])
    if isinstance(expected, Mapping):
        if not isinstance(actual, Mapping) or set(actual) != set(expected):
            return _unlike(name, expected, actual)
        keys = list(expected)
        wanted, got = (_plain([values[key] for key in keys]) for values in (expected, actual))
        # Runtimes hand a map's float32 values over as Python floats.
        noise = _NOISE["float32"] if _is_float(wanted) else 0.0
        return _compare_flat(wanted, got, noise, scale_of(wanted), lambda i: f"{name}[{keys[i]!r}]")
    if isinstance(actual, Mapping):
        return _unlike(name, expected, actual)
    wanted, got = _plain(expected), _plain(actual)
    if wanted.shape != got.shape:
        return _other_shape(name, wanted.shape, got.shape)
    return _compare_flat(
        wanted.ravel(),
        got.ravel(),
        max(_noise_of(wanted, precision), _noise_of(got)) if _is_float(wanted) else 0.0,
        max(scale_of(wanted), _scale_of_few(wanted), least_scale),
        lambda index: _place(name, index, wanted.shape),
    )


def compare_sample(
    name: str, sample: Sample, actual: Any, least_scale: float = 0.0, precision: str | None = None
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
    if _is_real(got):
        for kind, index in _not_finite(got.ravel()).items():
            if kind not in map(str, sample.values):
                return Comparison(
                    np.inf, f"{_place(name, index, shape)} is {kind}, and the reference has none"
                )
    is_whole = wanted.size == got.size
    return _compare_flat(
        wanted,
        got.ravel()[list(sample.indices)],
        _noise_of(got, precision),
        max(sample.scale, _scale_of_few(wanted) if is_whole else 0.0, least_scale),
        lambda index: _place(name, sample.indices[index], shape),
        sample.tolerance,
    )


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
        scale=float(f"{scale_of(flat):.4g}"),
    )


def golden_fractions(count: int) -> Array:
    """Points that cover [0, 1) evenly and never fall into step with a tensor's axes."""
    return np.arange(1, count + 1) * 0.6180339887498949 % 1.0


def scale_of(expected: Array) -> float:
    """The size of a tensor's values: its largest, unless that stands far above the rest."""
    if not _is_float(expected):
        return 0.0
    flat = expected.ravel()
    if flat.size > 100_000:
        flat = flat[(golden_fractions(100_000) * flat.size).astype(int)]
    flat = _sizes(flat) if flat.dtype.kind == "c" else flat.astype(np.float64)
    flat = flat[np.isfinite(flat) & (flat != 0)]
    if flat.size == 0:
        return 0.0
    sizes = np.abs(flat)
    if flat.min() >= 0 and flat.max() <= 1:
        # Probabilities: most are next to nothing, and none is huge.
        return _STEEPEST_SIGMOID * _ORDINARY_SIZE * float(flat.max())
    return float(min(sizes.max(), 8 * np.quantile(sizes, 0.5, method="lower")))


def scales_of_small(values: Mapping[str, Any], samples: Mapping[str, Sample]) -> dict[str, float]:
    """The scale of each tensor that is too small to be judged by its own values alone."""
    tensors = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    return {name: scale_of(t) for name, t in tensors.items() if t.size <= _FEW_VALUES} | {
        name: sample.scale
        for name, sample in samples.items()
        if math.prod(sample.shape) <= _FEW_VALUES
    }


def _scale_of_few(expected: Array) -> float:
    if expected.size > _FEW_VALUES or not _is_float(expected):
        return 0.0
    sizes = _sizes(expected)
    return min(_ORDINARY_SIZE, float(sizes[sizes <= 3 * _ORDINARY_SIZE].max(initial=0)))


def _sizes(array: Array) -> Array:
    sizes: Array = np.abs(array.astype(np.complex128))
    return sizes


def _compare_flat(
    wanted: Array,
    got: Array,
    noise: float,
    scale: float,
    place: Callable[[int], str],
    tolerance: float | None = None,
) -> Comparison:
    if wanted.size == 0:
        return Comparison()
    if "U" in (wanted.dtype.kind, got.dtype.kind):
        wrong = np.flatnonzero(wanted.astype(str) != got.astype(str))
        if wrong.size == 0:
            return Comparison()
        at = int(wrong[0])
        return Comparison(0.0, f"{place(at)} is {str(got[at])!r}, not {str(wanted[at])!r}")
    kinds = {wanted.dtype.kind, got.dtype.kind}
    small = max(wanted.itemsize, got.itemsize) <= 4 and not kinds & {"i", "u"}
    wide: Any = np.complex128 if "c" in kinds else np.float32 if small else np.float64
    left, right = wanted.astype(wide, copy=False), got.astype(wide, copy=False)
    with np.errstate(all="ignore"):
        error = np.abs(right - left)
        allowed = np.abs(left)
        if tolerance is not None:
            allowed[:] = tolerance
        else:
            # An all-zero reference has no scale, and rounding still leaves a trace.
            np.multiply(np.maximum(allowed, scale or 0.1), noise, out=allowed)
        if (odd := ~np.isfinite(error)).any():
            same = (left[odd] == right[odd]) | (np.isnan(left[odd]) & np.isnan(right[odd]))
            error[odd], allowed[odd] = np.where(same, 0, np.inf), 0
        # Large integers lose their last digits as floats, so they are compared as they are.
        outside = np.flatnonzero(wanted != got if kinds <= {"i", "u"} else error > allowed)
    if outside.size == 0 or (tolerance is None and noise and _is_tail(error, allowed, outside)):
        return Comparison(float(error.max()))
    at = int(outside[np.argmax(error[outside])])
    return Comparison(
        float(error[at]),
        f"{place(at)} is {_shown(got[at])}, not {_shown(wanted[at])}: off by {error[at]:.3g} "
        f"where {allowed[at]:.2g} is allowed ({outside.size:,} of {wanted.size:,} values differ)",
        float(error[at]) / float(allowed[at]) if allowed[at] else math.inf,
    )


def _is_tail(error: Array, allowed: Array, outside: Array) -> bool:
    """Noise thins out towards its largest errors. A changed weight's stand alone."""
    return bool(
        outside.size <= _TAIL_SHARE * error.size
        and (error[outside] <= _TAIL_FACTOR * allowed[outside]).all()
        and np.count_nonzero(error > allowed / _TAIL_FACTOR) >= _BODY_TO_TAIL * outside.size
    )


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


def _noise_of(array: Array, precision: str | None = None) -> float:
    if not _is_float(array):
        return 0.0
    return max(_NOISE.get(array.real.dtype.name, _COARSEST_NOISE), _NOISE.get(precision or "", 0))


def _place(name: str, index: int, shape: tuple[int, ...]) -> str:
    return f"{name}{[int(i) for i in np.unravel_index(index, shape)]}" if shape else name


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
