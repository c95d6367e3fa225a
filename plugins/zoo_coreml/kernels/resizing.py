"""Resizing and resampling pictures."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from zoo_coreml.kernels.table import Array, kernel

# Where output `i` of `new` lies among `old` inputs.
_POSITIONS: dict[str, Callable[[Array, int, int], Array]] = {
    "DEFAULT": lambda i, old, new: i * old / new,
    "UNALIGN_CORNERS": lambda i, old, new: (i + 0.5) * old / new - 0.5,
    "OFFSET_CORNERS": lambda i, old, new: (i + 0.5) * max(old - 1, 1) / new,
    "STRICT_ALIGN_CORNERS": lambda i, old, new: i * (old - 1) / max(new - 1, 1),
    "ALIGN_CORNERS": lambda i, old, new: (i / (new - 1) if new > 1 else i + 0.5) * (old - 1),
}


@kernel
def upsample_nearest_neighbor(
    x: Array, scale_factor_height: float = 1, scale_factor_width: float = 1
) -> Array:
    return _nearest(x, _scaled(x, scale_factor_height, scale_factor_width), centered=False)


@kernel
def resize_nearest_neighbor(x: Array, target_size_height: int, target_size_width: int) -> Array:
    # coremltools writes this for TensorFlow's resize with `half_pixel_centers`.
    return _nearest(x, [target_size_height, target_size_width], centered=True)


@kernel
def upsample_bilinear(
    x: Array,
    scale_factor_height: float = 1,
    scale_factor_width: float = 1,
    align_corners: bool = True,
    half_pixel_centers: bool = True,
) -> Array:
    unaligned = "UNALIGN_CORNERS" if half_pixel_centers else "DEFAULT"
    sizes = _scaled(x, scale_factor_height, scale_factor_width)
    return _linear(x, sizes, "STRICT_ALIGN_CORNERS" if align_corners else unaligned)


@kernel
def resize_bilinear(
    x: Array,
    target_size_height: int = 1,
    target_size_width: int = 1,
    sampling_mode: str = "DEFAULT",
) -> Array:
    return _linear(x, [target_size_height, target_size_width], sampling_mode)


@kernel
def resize(
    x: Array,
    shape: Array,
    resized_dims: int,
    interpolation_mode: str = "LINEAR",
    sampling_mode: str = "DEFAULT",
) -> Array:
    sizes = [shape[axis] or x.shape[axis] for axis in range(-int(resized_dims), 0)]
    if interpolation_mode == "LINEAR":
        return _linear(x, sizes, sampling_mode)
    if sampling_mode not in ("DEFAULT", "UNALIGN_CORNERS"):
        raise NotImplementedError(f"the nearest neighbour with {sampling_mode}")
    return _nearest(x, sizes, centered=True)


@kernel
def resample(
    x: Array,
    coordinates: Array,
    sampling_mode: str,
    padding_mode: str,
    padding_value: float,
    coordinates_mode: str,
    align_corners: bool,
) -> Array:
    sizes = np.array([x.shape[3], x.shape[2]])
    points = coordinates.astype(np.float64)
    if coordinates_mode != "unnormalized":
        share = (points + 1) / 2 if coordinates_mode == "normalized_minus_one_to_one" else points
        points = share * (sizes - 1) if align_corners else share * sizes - 0.5
    if sampling_mode == "nearest":
        points = np.round(points)

    result = np.zeros((*points.shape[:-1], x.shape[1]))
    pictures = np.arange(len(x)).reshape(-1, 1, 1)
    for corner in itertools.product((0, 1), repeat=2):
        pixel = np.floor(points).astype(np.int64) + corner
        inside = _brought_inside(pixel, sizes, padding_mode)
        values = x[pictures, :, inside[..., 1], inside[..., 0]]
        if padding_mode == "constant":
            values = np.where((pixel == inside).all(-1, keepdims=True), values, padding_value)
        result += values * (1 - abs(points - pixel)).prod(-1, keepdims=True)
    return np.moveaxis(result, -1, 1)


@kernel
def affine(
    x: Array,
    transform_matrix: Array,
    output_height: int,
    output_width: int,
    sampling_mode: str,
    padding_mode: str,
    padding_value: float,
    coordinates_mode: str,
    align_corners: bool,
) -> Array:
    # coremltools builds it only with aligned corners, and coordinates from -1 to 1.
    sides = np.meshgrid(np.linspace(-1, 1, output_width), np.linspace(-1, 1, output_height))
    grid = np.stack([*sides, np.ones_like(sides[0])], axis=-1)
    matrices = np.broadcast_to(transform_matrix.reshape(-1, 2, 3), (len(x), 2, 3))
    points = np.einsum("bij,hwj->bhwi", matrices, grid)
    return resample(
        x, points, sampling_mode, padding_mode, padding_value, coordinates_mode, align_corners
    )


def _brought_inside(pixel: Array, sizes: Array, padding_mode: str) -> Array:
    if padding_mode == "symmetric":
        pixel = np.minimum(pixel % (2 * sizes), (-1 - pixel) % (2 * sizes))
    elif padding_mode == "reflection":
        period = np.maximum(2 * sizes - 2, 1)
        pixel = np.minimum(pixel % period, -pixel % period)
    return np.asarray(np.clip(pixel, 0, sizes - 1))


def _scaled(x: Array, height: float, width: float) -> list[int]:
    return [int(height * x.shape[-2]), int(width * x.shape[-1])]


def _nearest(x: Array, sizes: Sequence[int], *, centered: bool) -> Array:
    for axis, new in enumerate(map(int, sizes), -len(sizes)):
        x = x.take((2 * np.arange(new) + centered) * x.shape[axis] // (2 * new), axis)
    return x


def _linear(x: Array, sizes: Sequence[int], mode: str) -> Array:
    for axis, new in enumerate(map(int, sizes), -len(sizes)):
        old = x.shape[axis]
        position = np.clip(_POSITIONS[mode](np.arange(new), old, new), 0, old - 1)
        below = position.astype(np.int64)
        share = (position - below).astype(np.float32).reshape(-1, *[1] * (-axis - 1))
        x = x.take(below, axis) * (1 - share) + x.take(below + 1, axis, mode="clip") * share
    return x
