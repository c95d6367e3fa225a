"""Rounding a convolution's activations and weights, so that its results change the least."""

from dataclasses import dataclass

import numpy as np

from zoo_plugins.passes.precision.convolutions.activations import Activation
from zoo_plugins.passes.precision.convolutions.layers import Layer
from zoo_plugins.passes.precision.editing import Array
from zoo_plugins.passes.precision.rounding import TINY, column_scales

_SHARES_OF_THE_RANGE = 0.85 ** np.arange(16)
_ENOUGH_VALUES, _ENOUGH_FILTERS = 1 << 18, 64
_DAMPING, _BLOCK = 0.1, 64
_LARGEST_BIAS = 2**30


@dataclass(frozen=True)
class Grid:
    scale: float
    zero_point: int

    def rounded(self, values: Array) -> Array:
        steps = np.clip(np.rint(values / self.scale), -self.zero_point, 255 - self.zero_point)
        result: Array = steps * np.float32(self.scale)
        return result


@dataclass(frozen=True)
class Kernel:
    weight: Array
    scales: Array
    """For each filter."""
    bias: Array
    """In steps of the input's scale times the filter's."""


def grid_for(seen: Activation, limit: float = np.inf) -> Grid:
    """Of ever narrower ranges, the one with the least squared error. Outliers are clipped."""
    high, low = max(float(seen.highs.max()), 0), min(float(seen.lows.min()), 0)
    rows = seen.rows[:: 1 + seen.rows.size // _ENOUGH_VALUES]
    extremes = np.concatenate([seen.highs, seen.lows])

    def error(grid: Grid) -> float:
        # The sample of places may well miss the extremes, each of which is at one place or more.
        clipped = np.square(grid.rounded(extremes) - extremes).sum() / seen.highs.size / seen.places
        return float(np.square(grid.rounded(rows) - rows).mean() + clipped)

    def spanning(share: float) -> Grid:
        reach = share * max(high, -low)
        top, bottom = min(high, reach), max(low, -reach)
        scale = max(top - bottom, 1e-12) / 255
        return Grid(scale, round(-bottom / scale))

    best = min(map(spanning, _SHARES_OF_THE_RANGE), key=error)
    return Grid(min(best.scale, limit / 255), best.zero_point)


def kernel_for(layer: Layer, seen: Activation, grid: Grid, before: Array, after: Array) -> Kernel:
    """The input, of which `seen` is a sample, is divided by `before`, and the output by `after`."""
    assert layer.weight is not None and layer.bias is not None
    weight, bias = _filters(layer, before) / after[:, None, None], layer.bias / after
    scales = np.maximum(_scales(layer, weight), np.abs(bias) / grid.scale / _LARGEST_BIAS)
    steps = weight / scales[:, None, None]
    rows = grid.rounded(seen.rows)
    can_make_up = layer.groups == 1 and weight.shape[2] % 2 == 0
    integers = _with_feedback(steps, rows) if can_make_up else np.rint(steps)

    def mean_result(filters: Array, inputs: Array) -> Array:
        result: Array = (filters.sum(axis=1) * _by_filter(layer, inputs.mean(axis=0))).sum(axis=1)
        return result

    # Rounding shifts each filter's mean result, and the bias takes that back.
    bias = bias + scales * (mean_result(steps, seen.rows) - mean_result(integers, rows))
    return Kernel(
        integers.transpose(0, 2, 1).reshape(layer.weight.shape).astype(np.int8),
        scales.astype(np.float32),
        np.rint(bias / scales / grid.scale).astype(np.int32),
    )


def noise_of(layer: Layer, seen: Activation, balance: Array) -> float:
    """The power that rounding its input and weights adds to a result, as a share of its own."""
    some = slice(None, None, 1 + layer.filters // _ENOUGH_FILTERS)
    weight = _filters(layer, balance, some)
    powers = _by_filter(layer, np.square(seen.rows[::8]).mean(axis=0) / balance**2)[some]
    step = ((seen.highs / balance).max(initial=0) - (seen.lows / balance).min(initial=0)) / 255
    of_input = step**2 * np.square(weight).sum(axis=(1, 2))
    of_weights = _scales(layer, weight) ** 2 * weight.shape[1] * powers.sum(axis=1)
    signal = (np.square(weight).sum(axis=1) * powers).sum(axis=1).mean()
    return float((of_input + of_weights).mean() / 12 / max(signal, TINY))


def _filters(layer: Layer, balance: Array, some: slice = slice(None)) -> Array:
    """By filter, place in the kernel and channel: the order in which integer kernels add."""
    assert layer.weight is not None
    weight = layer.weight.reshape(*layer.weight.shape[:2], -1)[some].transpose(0, 2, 1)
    filters: Array = weight * _by_filter(layer, balance)[some, None, :]
    return filters


def _by_filter(layer: Layer, by_channel: Array) -> Array:
    """For each filter, the figures of the channels that it reads."""
    return by_channel.reshape(layer.groups, -1).repeat(layer.filters // layer.groups, axis=0)


def _scales(layer: Layer, filters: Array) -> Array:
    columns = filters.reshape(len(filters), -1).T
    if filters.shape[2] == 1 and layer.groups == layer.filters:
        # Depthwise kernels add in 32 bits on every CPU.
        scales: Array = np.maximum(np.abs(columns).max(axis=0) / 127, TINY)
        return scales
    return column_scales(columns)


def _with_feedback(steps: Array, rows: Array) -> Array:
    """Rounds channel by channel, and those still to come make up for the error, as in GPTQ."""
    centred = (rows - rows.mean(axis=0)).astype(np.float64)
    covariance = centred.T @ centred
    variances = covariance.diagonal()
    covariance += np.diag(_DAMPING * (variances + variances.mean()) + 1e-20)
    # With covariance = U Uᵀ and U upper, column j of U says how earlier errors show in channel j.
    upper = np.linalg.cholesky(covariance[::-1, ::-1])[::-1, ::-1]
    shares = np.ascontiguousarray((upper / upper.diagonal()).T, np.float32)
    exact = np.ascontiguousarray(steps.reshape(-1, steps.shape[2]).T, np.float32)
    integers, errors = np.empty_like(exact), np.empty_like(exact)
    for start in range(0, len(exact), _BLOCK):
        block = slice(start, start + _BLOCK)
        wanted = exact[block] + shares[block, :start] @ errors[:start]
        for at, row in enumerate(wanted, start):
            rounded = np.rint(row + shares[at, start:at] @ errors[start:at])
            if at % 2:  # The sum of a pair has to stay within what `column_scales` allows.
                rounded = np.clip(rounded, -128 - integers[at - 1], 128 - integers[at - 1])
            integers[at] = np.clip(rounded, -127, 127)
            errors[at] = exact[at] - integers[at]
    return integers.T.reshape(steps.shape)
