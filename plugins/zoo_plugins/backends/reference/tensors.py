"""Older forms of tensor operators, which the evaluator lacks or reads as the newest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx.reference.ops import load_op

from zoo_plugins.backends.reference.kernel import Node, operator

_FIRST_DEQUANTIZE = 19


def squeeze(node: Node, x: np.ndarray, axes: Sequence[int] | None = None) -> np.ndarray:
    listed = () if axes is None else tuple(np.ravel(axes))
    return np.squeeze(x, listed or None)


def unsqueeze(node: Node, x: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    return np.expand_dims(x, tuple(np.ravel(axes)))


def scatter(
    node: Node, x: np.ndarray, indices: np.ndarray, updates: np.ndarray, *, axis: int
) -> np.ndarray:
    places: list[np.ndarray] = list(np.indices(indices.shape, sparse=True))
    places[axis] = indices
    result = x.copy()
    result[tuple(places)] = updates
    return result


def dequantize_linear(node: Node, *inputs: np.ndarray | None, **attributes: Any) -> Any:
    """The evaluator starts at opset 19, which only adds types to what quantisers write."""
    kernel = load_op("", "DequantizeLinear", max(node.opset, _FIRST_DEQUANTIZE))
    return kernel(node.onnx_node, node.run_params).run(*inputs)


OPERATORS = (
    operator("Squeeze", squeeze),
    operator("Unsqueeze", unsqueeze),
    operator("Scatter", scatter),
    operator("DequantizeLinear", dequantize_linear),
)
