"""Resize, Upsample and GridSample."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, Literal

import numpy as np
import torch
from torch.nn import functional

from zoo_plugins.backends.torch_runtime.kernels.table import Numbers, kernel
from zoo_plugins.backends.torch_runtime.tensors import Tensor, widened

Transformation = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "asymmetric",
    "align_corners",
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

# Each rounding as a direction and a shift before it. A place on an edge must not cross it by noise.
_NOISE = 1e-6
_ROUNDINGS = {
    "round_prefer_floor": (torch.ceil, -0.5 - _NOISE),
    "round_prefer_ceil": (torch.floor, 0.5 + _NOISE),
    "floor": (torch.floor, _NOISE),
    "ceil": (torch.ceil, -_NOISE),
}


@kernel("Resize", "Upsample")
def resize(
    x: Tensor,
    roi: Numbers = None,
    scales: Numbers = None,
    sizes: Numbers = None,
    *,
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    coordinate_transformation_mode: Transformation = "half_pixel",
    nearest_mode: Rounding = "round_prefer_floor",
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    axes: Sequence[int] = (),
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    opset: int,
) -> Tensor:
    if is_old := opset < 11:
        scales, coordinate_transformation_mode = scales or roi, "asymmetric"
    axes = axes or range(x.ndim)
    targets = _targets([x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
    y = x if mode == "nearest" else widened(x) if x.is_floating_point() else x.double()
    for axis, (length, scale) in zip(axes, targets, strict=True):
        if (size := x.shape[axis]) == length and scale == 1:
            continue
        steps = torch.arange(length, dtype=torch.float64, device=x.device)
        slope, offset = _line(coordinate_transformation_mode, size, length, scale)
        places = steps * slope + offset
        if mode == "nearest":
            rounded, shift = _ROUNDINGS[
                ("ceil" if scale < 1 else "floor") if is_old else nearest_mode
            ]
            y = y.index_select(axis, rounded(places + shift).long().clamp(0, size - 1))
        else:
            sharpness = cubic_coeff_a if mode == "cubic" else None
            width = max(1 / scale, 1) if antialias else 1
            y = _blend(y, axis, places, sharpness, width, bool(exclude_outside))
    if y.dtype != x.dtype and not x.is_floating_point():
        y = y.round().clamp(torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max)
    return y.to(x.dtype)


def _targets(old: Sequence[int], scales: Any, sizes: Any, policy: str) -> list[tuple[int, float]]:
    """Each axis's new length and its scale."""
    if not sizes:
        pairs = zip(old, scales, strict=True)
        return [(int(np.float32(size) * np.float32(scale)), scale) for size, scale in pairs]
    ratios = [new / max(size, 1) for size, new in zip(old, sizes, strict=True)]
    if policy == "stretch":
        return list(zip(sizes, ratios, strict=True))
    common = min(ratios) if policy == "not_larger" else max(ratios)
    return [(int(size * common + 0.5), common) for size in old]


def _line(transformation: str, size: int, length: int, scale: float) -> tuple[float, float]:
    """Element i of the output lies at `slope * i + offset` in the input."""
    if transformation == "align_corners":
        return (size - 1) / max(length - 1, 1), 0
    if transformation == "asymmetric" or (transformation, length) == ("pytorch_half_pixel", 1):
        return 1 / scale, 0
    offset = 0.5 / scale - (0 if transformation == "tf_half_pixel_for_nn" else 0.5)
    if transformation == "half_pixel_symmetric":
        offset += (size - length / scale) / 2
    return 1 / scale, offset


def _blend(
    x: Tensor, axis: int, places: Tensor, sharpness: float | None, width: float, inside: bool
) -> Tensor:
    """The weighted mean of the neighbours of each place: linear, or cubic with that sharpness."""
    size, radius = x.shape[axis], math.ceil(width * (1 if sharpness is None else 2))
    around = torch.arange(1 - radius, radius + 1, device=x.device)
    neighbours = places.floor().long().unsqueeze(1) + around
    far = (neighbours - places.unsqueeze(1)).abs() / width
    if sharpness is None:
        weights = (1 - far).clamp(min=0)
    else:
        inner = (far - 1) * ((sharpness + 2) * far * far - far - 1)
        outer = sharpness * (far - 1) * (far - 2) ** 2
        weights = torch.where(far <= 1, inner, outer) * (far < 2)
    clamped = neighbours.clamp(0, size - 1)
    if inside:
        weights = weights * (clamped == neighbours)
    weights = (weights / weights.sum(1, keepdim=True)).to(x.dtype)
    x = x.movedim(axis, -1)
    terms = (x[..., i] * w for i, w in zip(clamped.unbind(1), weights.unbind(1), strict=True))
    return reduce(torch.add, terms).movedim(-1, axis)


@kernel("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: Literal["linear", "bilinear", "nearest", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    name = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    wide = widened(x)
    sampled = functional.grid_sample(
        wide, grid.to(wide.dtype), name, padding_mode, bool(align_corners)
    )
    return sampled.to(x.dtype)
