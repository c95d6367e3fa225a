"""Resize and Upsample, one axis at a time."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from zoo_plugins.backends.reference.kernel import Node, operator

_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def resize(node: Node, x: np.ndarray, *inputs: np.ndarray | None, **attributes: Any) -> np.ndarray:
    if node.opset < 11:
        return upsample(node, x, *inputs, **attributes)
    return _resize(x, *inputs, **attributes)


def upsample(node: Node, x: np.ndarray, scales: Any = None, *, mode: str) -> np.ndarray:
    return _resize(
        x,
        None,
        np.asarray(scales, np.float32),
        mode=mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="",
    )


def _resize(
    x: np.ndarray,
    roi: np.ndarray | None = None,
    scales: np.ndarray | None = None,
    sizes: np.ndarray | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
) -> np.ndarray:
    axes = axes or range(x.ndim)
    old = np.array([x.shape[axis] for axis in axes])
    factors, new = _targets(old, scales, sizes, keep_aspect_ratio_policy)
    cropping = coordinate_transformation_mode == "tf_crop_and_resize"
    crops = roi.reshape(2, -1).T if cropping and roi is not None else [(0, 1)] * len(old)
    result: Any = x if mode == "nearest" else x.astype(np.float64)
    outside = np.array(False)
    for axis, size, count, factor, crop in zip(axes, old, new, factors, crops, strict=True):
        if size == count and factor == 1 and not cropping:
            continue
        places = _places(coordinate_transformation_mode, size, count, factor, crop)
        along_axis = [-1] + [1] * (x.ndim - 1 - axis % x.ndim)
        if cropping:
            outside = outside | ((places < 0) | (places > size - 1)).reshape(along_axis)
        if mode == "nearest":
            # Before opset 11 there is no choice: the rounding follows the direction.
            rounding = _ROUNDINGS[nearest_mode or ("ceil" if factor < 1 else "floor")]
            nearest = rounding(places.round(6)).astype(np.intp)
            result = np.take(result, nearest, axis, mode="clip")
            continue
        radius, curve = (2, partial(_cubic, cubic_coeff_a)) if mode == "cubic" else (1, _linear)
        stretch = min(factor, 1) if antialias else 1
        reach = math.ceil(radius / stretch)
        sources = np.floor(places).astype(np.intp) + np.arange(1 - reach, reach + 1)[:, None]
        weights = curve(np.abs(sources - places) * stretch)
        if exclude_outside:
            weights = weights * ((sources >= 0) & (sources < size))
        result = sum(
            np.take(result, source, axis, mode="clip") * weight.reshape(along_axis)
            for source, weight in zip(sources, weights / weights.sum(0), strict=True)
        )
    if cropping:
        result = np.where(outside, extrapolation_value, result)
    if x.dtype.kind in "iu" and mode != "nearest":
        result = np.clip(np.rint(result), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return np.asarray(result, x.dtype)


def _targets(
    old: np.ndarray, scales: np.ndarray | None, sizes: np.ndarray | None, policy: str
) -> tuple[np.ndarray, np.ndarray]:
    """The scale and the new size of each axis."""
    if sizes is None or sizes.size == 0:
        if scales is None:
            raise ValueError("it has neither scales nor sizes")
        return scales.astype(np.float64), (old.astype(np.float32) * scales).astype(np.int64)
    if policy == "stretch":
        return sizes / old, sizes
    factor = (sizes / old).min() if policy == "not_larger" else (sizes / old).max()
    return np.full(len(old), factor), np.floor(old * factor + 0.5).astype(np.int64)


def _places(transformation: str, size: int, count: int, factor: float, crop: Any) -> np.ndarray:
    """Where in the input each element of the output lies."""
    index = np.arange(count, dtype=np.float64)
    centres = (index + 0.5) / factor - 0.5
    match transformation:
        case "half_pixel":
            return centres
        case "half_pixel_symmetric":
            return centres + size / 2 * (1 - count / (size * factor))
        case "pytorch_half_pixel":
            return centres if count > 1 else index
        case "tf_half_pixel_for_nn":
            return centres + 0.5
        case "asymmetric":
            return index / factor
        case "align_corners":
            return index * (size - 1) / max(count - 1, 1)
        case "tf_crop_and_resize":
            start, end = map(float, crop)
            share = index / (count - 1) if count > 1 else index + 0.5
            return (start + share * (end - start)) * (size - 1)
    raise ValueError(f"ONNX defines no coordinate transformation {transformation!r}")


def _linear(distance: np.ndarray) -> np.ndarray:
    return np.asarray(np.maximum(1 - distance, 0))


def _cubic(a: float, distance: np.ndarray) -> np.ndarray:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


OPERATORS = (operator("Resize", resize), operator("Upsample", upsample))
