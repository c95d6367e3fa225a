"""Activations that have parameters, and the softmax family."""

from collections.abc import Callable
from typing import Literal

import torch
from torch.nn import functional

from zoo_plugins.backends.torch_runtime.kernels.table import kernel
from zoo_plugins.backends.torch_runtime.tensors import Tensor, widened


@kernel("Gelu", "com.microsoft.Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return functional.gelu(x, approximate=approximate)


@kernel("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return functional.leaky_relu(x, alpha)


@kernel("PRelu")
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    return torch.where(x < 0, x * slope, x)


@kernel("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return torch.where(x > alpha, x, 0)


@kernel("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return functional.elu(x, alpha)


@kernel("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return functional.celu(x, alpha)


@kernel("Selu")
def selu(x: Tensor, *, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Tensor:
    return functional.elu(x, alpha) * gamma


@kernel("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return (x * alpha + beta).clamp(0, 1)


@kernel("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return functional.silu(x) if alpha == 1 else x * torch.sigmoid(x * alpha)


@kernel("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return torch.where(x < -lambd, x + bias, torch.where(x > lambd, x - bias, 0)).to(x.dtype)


def _one_at_largest(x: Tensor, axis: int) -> Tensor:
    return torch.zeros_like(x).scatter(axis, x.argmax(axis, keepdim=True), 1)


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """torch's own rounds the logarithm of a probability near 1 to zero."""
    if not x.numel():
        return x
    highest, place = widened(x).max(axis, keepdim=True)
    below = x - highest
    others = below.exp().scatter(axis, place, 0).sum(axis, keepdim=True)
    return (below - others.log1p()).to(x.dtype)


def _along_axis(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def run(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
        if opset >= 13:
            return function(x, -1 if axis is None else axis)
        # In older opsets it works on all the axes from `axis` on.
        return function(x.flatten(1 if axis is None else axis), -1).reshape(x.shape)

    return run


kernel("Softmax")(_along_axis(torch.softmax))
kernel("LogSoftmax")(_along_axis(_log_softmax))
kernel("Hardmax")(_along_axis(_one_at_largest))
