"""Activations that coremltools lacks, computes in a slow loop, or computes in place."""

import math

import numpy as np

from zoo_coreml.kernels.table import Array, kernel


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


@kernel
def silu(x: Array) -> Array:
    return np.asarray(x * sigmoid(x))


@kernel
def erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, np.ravel(x).data), np.float32, x.size).reshape(x.shape)


@kernel
def gelu(x: Array, mode: str = "EXACT") -> Array:
    if mode == "SIGMOID_APPROXIMATION":
        share = sigmoid(1.702 * x)
    elif mode == "TANH_APPROXIMATION":
        share = (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))) / 2
    else:
        share = (1 + erf(x / math.sqrt(2))) / 2
    return np.asarray(x * share)


@kernel
def thresholded_relu(x: Array, alpha: float) -> Array:
    return np.where(x < alpha, 0, x)
