"""Pooling, over all windows at once."""

import math
from functools import reduce
from typing import Any

import numpy as np

from zoo_plugins.backends.reference.kernel import Node, operator, widened
from zoo_plugins.backends.reference.windows import padded, slide, taps


def max_pool(
    node: Node, x: np.ndarray, *, storage_order: int = 0, **window: Any
) -> tuple[np.ndarray, ...]:
    axes = slide(x.shape[2:], **window)
    data = padded(widened(x), axes, np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf)
    largest = reduce(np.maximum, taps(data, axes))
    if not any(node.output[1:]):
        return (largest.astype(x.dtype),)
    area = math.prod(x.shape[2:])
    within = np.arange(area).reshape(x.shape[2:], order="F" if storage_order else "C")
    starts = np.arange(0, x.size, area).reshape(x.shape[:2] + (1,) * len(axes))
    places = padded(starts + within, axes, -1)
    found = np.full(largest.shape, -1, np.int64)
    for values, place in zip(taps(data, axes), taps(places, axes), strict=True):
        found = np.where((found < 0) & (values == largest), place, found)
    return largest.astype(x.dtype), found


def average_pool(
    node: Node, x: np.ndarray, *, count_include_pad: int = 0, **window: Any
) -> np.ndarray:
    axes = slide(x.shape[2:], **window)
    total = reduce(np.add, taps(padded(widened(x), axes), axes))
    counted = np.ones(x.shape[2:], total.dtype)
    counted = np.pad(
        counted, [(axis.before, axis.after) for axis in axes], constant_values=count_include_pad
    )
    counted = np.pad(counted, [(0, axis.overhang) for axis in axes])
    return np.asarray(total / reduce(np.add, taps(counted, axes))).astype(x.dtype)


def lp_pool(node: Node, x: np.ndarray, *, p: int, **window: Any) -> np.ndarray:
    axes = slide(x.shape[2:], **window)
    total = reduce(np.add, taps(padded(np.abs(widened(x)) ** p, axes), axes))
    return np.asarray(total ** (1 / p)).astype(x.dtype)


OPERATORS = (
    operator("MaxPool", max_pool),
    operator("AveragePool", average_pool),
    operator("LpPool", lp_pool),
)
