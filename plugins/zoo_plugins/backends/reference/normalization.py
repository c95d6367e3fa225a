"""Batch and layer normalisation, in every opset and precision."""

import numpy as np
import onnx

from zoo_plugins.backends.reference.kernel import Node, operator, widened


def batch_normalization(
    node: Node,
    x: np.ndarray,
    scale: np.ndarray,
    bias: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
    spatial: int = 1,
) -> tuple[np.ndarray, ...]:
    def by_channel(values: np.ndarray) -> np.ndarray:
        return widened(values).reshape(values.shape + (1,) * (x.ndim - 1 - values.ndim))

    data = widened(x)
    running: tuple[np.ndarray, ...] = ()
    # Before opset 14, it is the further outputs that ask for training mode.
    if training_mode or any(node.output[1:]):
        axes = (0, *range(2, x.ndim)) if spatial else (0,)
        seen = data.mean(axes), data.var(axes)
        running = tuple(
            (old * momentum + new * (1 - momentum)).astype(old.dtype)
            for old, new in zip((mean, variance), seen, strict=True)
        )
        mean, variance = seen
    normal = (data - by_channel(mean)) / np.sqrt(by_channel(variance) + epsilon)
    return (normal * by_channel(scale) + by_channel(bias)).astype(x.dtype), *running


def layer_normalization(
    node: Node,
    x: np.ndarray,
    scale: np.ndarray,
    bias: np.ndarray | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> tuple[np.ndarray, ...]:
    axes = tuple(range(np.lib.array_utils.normalize_axis_index(axis, x.ndim), x.ndim))
    data = widened(x)
    mean = data.mean(axes, keepdims=True)
    centred = data - mean
    inverse_deviation = 1 / np.sqrt(np.square(centred).mean(axes, keepdims=True) + epsilon)
    result = centred * inverse_deviation * widened(scale)
    if bias is not None:
        result = result + widened(bias)
    stash = onnx.helper.tensor_dtype_to_np_dtype(stash_type)
    return result.astype(scale.dtype), mean.astype(stash), inverse_deviation.astype(stash)


OPERATORS = (
    operator("BatchNormalization", batch_normalization),
    operator("LayerNormalization", layer_normalization),
)
