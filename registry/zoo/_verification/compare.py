"""Whether two values are the same but for float noise, and if not, where they part."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo._catalog.lock import Sample

Array = np.ndarray[Any, Any]

# The error allowed, as a share of the tensor's scale, for each precision.
_NOISE = {"float64": 1e-6, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
_COARSEST_NOISE = 0.15
# Rounding is heavy-tailed: in a large tensor a few elements land several times further out.
_RARE_SHARE, _RARE_FACTOR = 1e-3, 5.0
_SAMPLE_SIZE = 40


@dataclass(frozen=True)
class Comparison:
    max_error: float = 0.0
    difference: str | None = None
    """The output, the place and the size of the worst difference, when one is too large."""


def worst(comparisons: list[Comparison]) -> Comparison:
    failed = [comparison for comparison in comparisons if comparison.difference]
    return max(failed or comparisons, key=lambda c: c.max_error, default=Comparison())


def compare(name: str, expected: Any, actual: Any) -> Comparison:
    """Compare tensors, or the lists and dicts of ONNX's sequences and maps."""
    if expected is None or actual is None:
        return Comparison() if expected is actual else _unlike(name, expected, actual)
    if isinstance(expected, list):
        if not isinstance(actual, list | tuple) or len(actual) != len(expected):
            return _unlike(name, expected, actual)
        pairs = enumerate(zip(expected, actual, strict=True))
        return worst([compare(f"{name}[{index}]", *pair) for index, pair in pairs])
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
        max(_noise_of(wanted), _noise_of(got)) if _is_float(wanted) else 0.0,
        scale_of(wanted),
        lambda index: _place(name, index, wanted.shape),
    )


def compare_sample(name: str, sample: Sample, actual: Any) -> Comparison:
    got = _plain(actual)
    shape = sample.shape
    if sample.corner:
        shape = (1,) * (got.ndim - len(shape)) + shape
        if got.ndim == len(shape):
            got = got[tuple(slice(size) for size in shape)]
    if got.shape != shape:
        return _other_shape(name, shape, np.shape(actual))
    return _compare_flat(
        np.array(sample.values),
        got.ravel()[list(sample.indices)],
        _noise_of(got),
        sample.scale,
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
    return Sample(
        shape=array.shape,
        indices=tuple(usable.tolist()),
        values=tuple(float(f"{value:.8g}") for value in values) if _is_float(flat) else (*values,),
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
    flat = flat.astype(np.float64)
    flat = flat[np.isfinite(flat) & (flat != 0)]
    if flat.size == 0:
        return 0.0
    sizes = np.abs(flat)
    if flat.min() >= 0 and flat.max() <= 1:
        return float(flat.max())  # Probabilities: most are next to nothing, and none is huge.
    return float(min(sizes.max(), 8 * np.quantile(sizes, 0.5, method="lower")))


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
        excess = error[outside] / allowed[outside]
    if outside.size == 0 or (
        tolerance is None
        and outside.size <= _RARE_SHARE * wanted.size
        and excess.max() <= _RARE_FACTOR
    ):
        return Comparison(float(error.max()))
    at = int(outside[np.argmax(error[outside])])
    return Comparison(
        float(error[at]),
        f"{place(at)} is {_shown(got[at])}, not {_shown(wanted[at])}: off by {error[at]:.3g} "
        f"where {allowed[at]:.2g} is allowed ({outside.size:,} of {wanted.size:,} values differ)",
    )


def _plain(value: Any) -> Array:
    array = np.asarray(value)
    if array.dtype.kind in "OS":
        text = [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in array.flat]
        return np.array(text, dtype=str).reshape(array.shape)
    return array


def _is_float(array: Array) -> bool:
    return "float" in array.dtype.name or array.dtype.kind == "c"


def _noise_of(array: Array) -> float:
    return _NOISE.get(array.real.dtype.name, _COARSEST_NOISE) if _is_float(array) else 0.0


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
