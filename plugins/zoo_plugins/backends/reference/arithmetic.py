"""Erf, MatMul and the softmax family."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from zoo_plugins.backends.reference.kernel import Node, operator, widened

_ERF_STEPS = 256
_ERF_LIMIT = 6
_ERF_GRID = np.arange(_ERF_LIMIT * _ERF_STEPS + 1) / _ERF_STEPS
_ERF_VALUES = np.array([math.erf(point) for point in _ERF_GRID])
_ERF_SLOPES = 2 / math.sqrt(math.pi) * np.exp(-(_ERF_GRID**2))


def erf(node: Node, x: np.ndarray) -> np.ndarray:
    if x.dtype == np.float64:
        return np.asarray(np.vectorize(math.erf, otypes=[np.float64])(x))
    # numpy has no erf. Three Taylor terms from the nearest grid point are exact in float32.
    size = np.minimum(np.abs(x.astype(np.float64)), _ERF_LIMIT)
    nearest = np.rint(np.fmin(size, _ERF_LIMIT) * _ERF_STEPS).astype(np.intp)
    point = _ERF_GRID[nearest]
    step = size - point
    rise = _ERF_SLOPES[nearest] * step * (1 - step * (point - step * (2 * point**2 - 1) / 3))
    return np.asarray(np.copysign(_ERF_VALUES[nearest] + rise, widened(x))).astype(x.dtype)


def matmul(node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype != b.dtype:
        raise TypeError(f"its inputs are {a.dtype} and {b.dtype}")
    return np.asarray(widened(a) @ widened(b)).astype(a.dtype, copy=False)


def _softmax(x: np.ndarray, axis: int) -> np.ndarray:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


def _log_softmax(x: np.ndarray, axis: int) -> np.ndarray:
    shifted = x - x.max(axis, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))


def _hardmax(x: np.ndarray, axis: int) -> np.ndarray:
    result = np.zeros_like(x)
    np.put_along_axis(result, x.argmax(axis, keepdims=True), 1, axis)
    return result


def along_axis(
    function: Callable[[np.ndarray, int], np.ndarray], node: Node, x: np.ndarray, *, axis: int
) -> np.ndarray:
    """Before opset 13, all the axes from `axis` on count as one."""
    if x.size == 0:
        return x
    if node.opset >= 13:
        return function(widened(x), axis).astype(x.dtype, copy=False)
    rows = widened(x).reshape(math.prod(x.shape[:axis]), -1)
    return function(rows, 1).reshape(x.shape).astype(x.dtype, copy=False)


OPERATORS = (
    operator("Erf", erf),
    operator("MatMul", matmul),
    operator("Softmax", partial(along_axis, _softmax)),
    operator("LogSoftmax", partial(along_axis, _log_softmax)),
    operator("Hardmax", partial(along_axis, _hardmax)),
)
