"""Normalisations."""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from zoo_coreml.kernels.table import Array, kernel


@kernel
def batch_norm(
    x: Array,
    mean: Array,
    variance: Array,
    gamma: Array | None = None,
    beta: Array | None = None,
    epsilon: float = 1e-5,
) -> Array:
    deviation = np.sqrt(_along(variance, x, [1]) + epsilon)
    return _affine((x - _along(mean, x, [1])) / deviation, gamma, beta, [1])


@kernel
def instance_norm(
    x: Array, gamma: Array | None = None, beta: Array | None = None, epsilon: float = 1e-5
) -> Array:
    return _affine(_standardized(x, range(2, x.ndim), epsilon), gamma, beta, [1])


@kernel
def layer_norm(
    x: Array,
    axes: Array | None = None,
    gamma: Array | None = None,
    beta: Array | None = None,
    epsilon: float = 1e-5,
) -> Array:
    # Without `axes`, coremltools takes the sizes of `x` for them.
    over = list(range(x.ndim)) if axes is None else (axes % x.ndim).tolist()
    return _affine(_standardized(x, over, epsilon), gamma, beta, over)


@kernel
def local_response_norm(
    x: Array, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Array:
    margins = [(0, 0), (size // 2, (size - 1) // 2), *[(0, 0)] * (x.ndim - 2)]
    energy = sliding_window_view(np.pad(x * x, margins), int(size), axis=1).mean(axis=-1)
    return np.asarray(x / (k + alpha * energy) ** beta)


def _standardized(x: Array, axes: Iterable[int], epsilon: float) -> Array:
    over = tuple(axes)
    centered = x - x.mean(over, keepdims=True)
    return np.asarray(centered / np.sqrt(np.square(centered).mean(over, keepdims=True) + epsilon))


def _affine(x: Array, gamma: Array | None, beta: Array | None, axes: list[int]) -> Array:
    scaled = x if gamma is None else x * _along(gamma, x, axes)
    return scaled if beta is None else scaled + _along(beta, x, axes)


def _along(values: Array, x: Array, axes: list[int]) -> Array:
    return values.reshape([size if axis in axes else 1 for axis, size in enumerate(x.shape)])
