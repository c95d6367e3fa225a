"""Choosing how an activation is turned into bytes, from a sample of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from zoo_plugins.passes.precision.editing import Array
from zoo_plugins.passes.precision.rounding import TINY, column_scales, round_matrix

_ZERO_POINTS = (8, 16, 32, 48, 64, 96, 128, 160, 192)
_BALANCING_POWERS = (0.5, 0.75)
# Balancing costs a pass over the activations at every run, so it has to remove this much noise.
_WORTHWHILE = 5e-5
_ENOUGH_ROWS, _ENOUGH_COLUMNS = 256, 512


@dataclass(frozen=True)
class Encoding:
    """Every encoding holds every input. The sample only decides which holds it most finely."""

    zero_point: int = 128
    balance: Array | None = None
    """Each channel is divided by this, and its weights are multiplied by it."""
    noise: float = 0.0
    """The power of the rounding error, as a share of the signal that it is added to."""


def choose_encoding(
    sample: Array,
    matrices: Sequence[Array],
    residual: Array | None,
    *,
    per_token: bool,
    may_balance: bool,
) -> Encoding:
    """The sample is multiplied by each of the matrices, and the product added to `residual`."""
    if not sample.size or not np.isfinite(sample).all():
        return Encoding()
    rows = _rows(sample)
    weight = np.hstack([m[:, :: max(1, m.shape[1] // _ENOUGH_COLUMNS)] for m in matrices])
    signal = _variance(rows @ weight)
    if residual is not None and residual.size and np.isfinite(residual).all():
        signal += _variance(_rows(residual))
    balances = _balances(rows) if may_balance else []
    encodings = [_encoding(rows, weight, each, per_token) for each in (None, *balances)]
    scaled = [replace(e, noise=e.noise / max(signal, float(TINY))) for e in encodings]
    return min(scaled, key=lambda e: e.noise + _WORTHWHILE * (e.balance is not None))


def error_of(x: Array, matrix: Array, encoding: Encoding, *, per_token: bool) -> Array:
    """What doing this product in integers adds to it."""
    if encoding.balance is not None:
        x, matrix = x / encoding.balance, matrix * encoding.balance[:, None]
    axis, zero = -1 if per_token else None, encoding.zero_point
    high, low = x.max(axis, keepdims=True, initial=0), -x.min(axis, keepdims=True, initial=0)
    step = np.maximum(high / (255 - zero), low / zero) if per_token else (high + low) / 255
    step = np.maximum(step, TINY)
    integers, scales = round_matrix(matrix)
    return np.asarray((np.rint(x / step) * step) @ (integers * scales) - x @ matrix, np.float32)


def _rows(sample: Array) -> Array:
    rows = sample.reshape(-1, sample.shape[-1] if sample.ndim else 1)
    return rows[:: 1 + len(rows) // _ENOUGH_ROWS]


def _variance(rows: Array) -> float:
    """That of a usual row. A few tokens hold values hundreds of times those of the others."""
    varying = rows - np.median(rows, axis=0) if len(rows) > 2 else rows
    return float(np.median(np.mean(np.square(varying, dtype=np.float64), axis=1)))


def _balances(rows: Array) -> list[Array]:
    """A few channels are far larger than the rest, and would take most of the 256 steps.

    Only those are scaled down: a channel that is quiet in the sample may not be on real input.
    """
    peaks = np.abs(rows).max(axis=0)
    if not (usual := np.quantile(peaks, 0.75)):
        return []
    excess = np.clip(peaks / usual, 1, 1e4)
    return [(excess**power).astype(np.float32) for power in _BALANCING_POWERS]


def _encoding(rows: Array, weight: Array, balance: Array | None, per_token: bool) -> Encoding:
    if balance is not None:
        rows, weight = rows / balance, weight * balance[:, None]
    high, low = rows.max(axis=1, initial=0), -rows.min(axis=1, initial=0)
    if per_token:
        steps = {zero: np.maximum(high / (255 - zero), low / zero) for zero in _ZERO_POINTS}
    else:
        steps = {128: (high.max() + low.max()) / 255}
    zero_point = min(steps, key=lambda zero: float(np.mean(np.log(steps[zero] + TINY))))
    of_rows = _power(steps[zero_point]) * _power(weight)
    of_weights = _power(column_scales(weight)) * _power(rows)
    # Rounding to steps of size s adds an error of variance s²/12, to each term of the sum.
    return Encoding(zero_point, balance, len(weight) * (of_rows + of_weights) / 12)


def _power(values: Array) -> float:
    return float(np.mean(np.square(values, dtype=np.float64)))
