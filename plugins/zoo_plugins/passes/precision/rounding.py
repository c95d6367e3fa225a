"""Rounding weights to 8 bits, and choosing how the activations that meet them are rounded."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from zoo_plugins.passes.precision.editing import Array

_TINY = np.float32(1e-30)
_ZERO_POINTS = (8, 16, 32, 48, 64, 96, 128, 160, 192)
# Balancing costs a pass over the activations at every run.
_WORTHWHILE = 0.8
_ENOUGH_COLUMNS = 512


@dataclass(frozen=True)
class Encoding:
    """How one activation is turned into bytes."""

    zero_point: int = 128
    balance: Array | None = None
    """Each channel is divided by this, and its weights are multiplied by it."""
    noise: float = 0.0
    """The power of the rounding error in the product, as a share of the product's variance."""


def round_channels(weight: Array, axis: int) -> tuple[Array, Array]:
    """Integers, and a scale for each index of `axis` in a shape that broadcasts."""
    others = tuple(other for other in range(weight.ndim) if other != axis)
    scale = np.maximum(np.abs(weight).max(axis=others, keepdims=True) / 127, _TINY)
    return np.rint(weight / scale).astype(np.int8), scale


def round_matrix(weight: Array) -> tuple[Array, Array]:
    """Integers and a scale for each column, whose products are exact on every CPU."""
    scale = _column_scales(weight)
    return np.rint(weight / scale).astype(np.int8), scale


def _column_scales(weight: Array) -> Array:
    """Without VNNI, x86 adds the products of each pair of rows in 16 bits, and saturates.

    A pair is safe while its sum is at most 128, which rounding leaves true of one at most 127.
    That keeps about half a bit more than the usual remedy of 7-bit weights.
    """
    pairs = weight[:-1:2] + weight[1::2]
    peaks = [sign * f(x, axis=0, initial=0) for x in (weight, pairs) for sign, f in _EXTREMES]
    scale: Array = np.maximum(np.max(peaks, axis=0) / 127, _TINY)
    return scale


_EXTREMES = ((1, np.max), (-1, np.min))


def choose_encoding(
    rows: Array, weights: Sequence[Array], *, per_token: bool, may_balance: bool
) -> Encoding:
    """The least noisy for these sample activations, and the matrices that they meet."""
    weight = np.hstack([w[:, :: max(1, w.shape[1] // _ENOUGH_COLUMNS)] for w in weights])
    variance = max(float((rows @ weight).var(axis=0).sum()), float(_TINY))
    plain = _encoding(rows, weight, None, variance, per_token)
    if not may_balance:
        return plain
    balanced = min(
        (_encoding(rows, weight, each, variance, per_token) for each in _balances(rows, weight)),
        key=lambda encoding: encoding.noise,
    )
    return balanced if balanced.noise < _WORTHWHILE * plain.noise else plain


def _balances(rows: Array, weight: Array) -> list[Array]:
    """A few channels are far larger than the rest, and would take most of the 256 steps.

    Only those are scaled down: a channel that is quiet in the sample may not be on real input.
    """
    peaks = np.abs(rows).max(axis=0)
    excess = np.maximum(peaks / max(np.quantile(peaks, 0.75), _TINY), 1).clip(max=1e4)
    return [(excess**power).astype(np.float32) for power in (0.5, 0.75)]


def _encoding(
    rows: Array, weight: Array, balance: Array | None, variance: float, per_token: bool
) -> Encoding:
    if balance is not None:
        rows, weight = rows / balance, weight * balance[:, None]
    high, low = rows.max(axis=1, initial=0), -rows.min(axis=1, initial=0)
    if per_token:
        squares = {
            zero: float(np.mean(np.maximum(high / (255 - zero), low / zero) ** 2))
            for zero in _ZERO_POINTS
        }
    else:
        squares = {128: float((high.max() + low.max()) / 255) ** 2}
    zero_point = min(squares, key=squares.__getitem__)
    of_rows = squares[zero_point] * float(np.sum(weight**2))
    of_weights = float(np.sum(_column_scales(weight) ** 2) * np.mean(np.sum(rows**2, axis=1)))
    # Rounding to steps of size s adds an error of variance s²/12.
    return Encoding(zero_point, balance, (of_rows + of_weights) / 12 / variance)
