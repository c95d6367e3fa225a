"""Rounding weights to 8 bits."""

import numpy as np

from zoo_plugins.passes.precision.editing import Array

TINY = np.float32(1e-30)


def round_channels(weight: Array, axis: int) -> tuple[Array, Array]:
    """Integers, and a scale for each index of `axis` in a shape that broadcasts."""
    others = tuple(other for other in range(weight.ndim) if other != axis)
    scale = np.maximum(np.abs(weight).max(axis=others, keepdims=True) / 127, TINY)
    return np.rint(weight / scale).astype(np.int8), scale


def round_matrix(weight: Array) -> tuple[Array, Array]:
    """Integers and a scale for each column, whose products are exact on every CPU."""
    scale = column_scales(weight)
    return np.rint(weight / scale).astype(np.int8), scale


def column_scales(weight: Array) -> Array:
    """Without VNNI, x86 adds the products of each pair of rows in 16 bits, and saturates.

    A pair is safe while its sum is at most 128, which rounding leaves true of one at most 127.
    That keeps about half a bit more than the usual remedy of 7-bit weights.
    """
    pairs = weight[:-1:2] + weight[1::2]
    peak = np.maximum(np.abs(weight).max(axis=0), np.abs(pairs).max(axis=0, initial=0))
    scale: Array = np.maximum(peak / 127, TINY)
    return scale
