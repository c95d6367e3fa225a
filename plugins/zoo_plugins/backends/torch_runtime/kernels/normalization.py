"""The normalisations. Each has its statistics in float32 at least."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch.nn import functional

from zoo_plugins.backends.torch_runtime.kernels.table import kernel
from zoo_plugins.backends.torch_runtime.tensors import Tensor, widened


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (x.ndim - 2))


def _fits(x: Tensor, shape: Sequence[int], *weights: Tensor) -> bool:
    """Whether torch's own kernel takes these weights, which ONNX lets broadcast."""
    return all(w is None or (w.shape == shape and w.dtype == x.dtype) for w in weights)


@kernel("LayerNormalization", outputs=3)
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
    output_count: int,
) -> tuple[Tensor, ...]:
    shape = x.shape[axis:]
    if output_count == 1 and _fits(x, shape, scale, bias):
        return (functional.layer_norm(x, shape, scale, bias, epsilon),)
    y, mean, inverse_deviation = torch.native_layer_norm(widened(x), shape, None, None, epsilon)
    y = y * scale if bias is None else y * scale + bias
    return y.to(scale.dtype), mean.float(), inverse_deviation.float()


@kernel("RMSNormalization")
def rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Literal[1] = 1
) -> Tensor:
    shape = x.shape[axis:]
    if _fits(x, shape, scale):
        return functional.rms_norm(x, shape, scale, epsilon)
    return (functional.rms_norm(widened(x), shape, None, epsilon) * scale).to(scale.dtype)


@kernel("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: Literal[0] = 0,
    is_test: Literal[1] = 1,
) -> Tensor:
    weights = (mean, variance, scale, bias)
    if x.ndim > 1 and all(w.dtype == x.dtype for w in weights):
        return functional.batch_norm(x, *weights, eps=epsilon)
    mean, variance, scale, bias = (_by_channel(widened(w), x) for w in weights)
    return ((x - mean) * (variance + epsilon).rsqrt() * scale + bias).to(x.dtype)


@kernel("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return torch.group_norm(x, x.shape[1], scale, bias, epsilon)


@kernel("GroupNormalization")
def group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> Tensor:
    # Before opset 21 there is a weight for each group, and since then one for each channel.
    each = x.shape[1] // len(scale)
    scale, bias = (w.unsqueeze(1).expand(-1, each).flatten() for w in (scale, bias))
    return torch.group_norm(x, num_groups, scale.contiguous(), bias.contiguous(), epsilon)


@kernel("LpNormalization")
def lp_norm(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    norm = torch.linalg.vector_norm(widened(x), p, axis, keepdim=True)
    return torch.where(norm == 0, 0, x / norm).to(x.dtype)


@kernel("LRN")
def local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    # For an even size, torch's own has the longer side of the window first.
    squares = functional.pad(widened(x).square().movedim(1, -1), ((size - 1) // 2, size // 2))
    near = squares.unfold(-1, size, 1).sum(-1).movedim(-1, 1)
    return (x / (bias + alpha / size * near) ** beta).to(x.dtype)
