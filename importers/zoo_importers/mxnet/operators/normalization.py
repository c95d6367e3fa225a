"""Batch, layer, instance, group, L2 and local response normalisation."""

from functools import wraps
from typing import Any, Literal

import numpy as np
from onnx_ir import Value

from zoo_importers.mxnet.network import Network, axis_of, expect_rank, rank
from zoo_importers.mxnet.operators.table import Off, operator

_OF_TRAINING = "momentum use_global_stats cudnn_off min_calib_range max_calib_range"


@operator("BatchNorm BatchNorm_v1 CuDNNBatchNorm", ignoring=_OF_TRAINING)
@operator("_contrib_SyncBatchNorm", ignoring=f"{_OF_TRAINING} ndev key")
def batch_norm(
    op: Network,
    x: Value,
    gamma: Value,
    beta: Value,
    moving_mean: Value,
    moving_var: Value,
    *,
    eps: float = 1e-3,
    fix_gamma: bool = True,
    axis: int = 1,
    output_mean_var: Off = 0,
) -> Value:
    axis = axis_of(x, axis)
    for weight in (gamma, beta, moving_mean, moving_var):
        op.expect(weight, op.dims(x)[axis])
    if fix_gamma:
        ones = op.expand(op.scalar(1, gamma), *op.sizes(gamma))
        gamma = op.rearranged(ones, [gamma], np.ones_like)
    y = op.BatchNormalization(
        op.swap(x, 1, axis), gamma, beta, moving_mean, moving_var, epsilon=eps
    )
    return op.swap(y, 1, axis)


@operator("_contrib_BatchNormWithReLU", ignoring=_OF_TRAINING)
@wraps(batch_norm)  # It takes the same inputs and attributes.
def batch_norm_with_relu(op: Network, *inputs: Value, **attributes: Any) -> Value:
    return op.Relu(batch_norm(op, *inputs, **attributes))


@operator("LayerNorm")
def layer_norm(
    op: Network,
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    axis: int = -1,
    eps: float = 1e-5,
    output_mean_var: Off = 0,
) -> Value:
    for weight in (gamma, beta):
        op.expect(weight, op.dims(x)[axis_of(x, axis)])
    y = op.LayerNormalization(op.swap(x, axis, -1), gamma, beta, axis=-1, epsilon=eps)
    return op.swap(y, axis, -1)


@operator("InstanceNorm")
def instance_norm(op: Network, x: Value, gamma: Value, beta: Value, *, eps: float = 1e-3) -> Value:
    expect_rank(x, 3, 4, 5)
    for weight in (gamma, beta):
        op.expect(weight, op.dims(x)[1])
    return op.InstanceNormalization(x, gamma, beta, epsilon=eps)


@operator("GroupNorm")
def group_norm(
    op: Network,
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    num_groups: int = 1,
    eps: float = 1e-5,
    output_mean_var: Off = 0,
) -> Value:
    expect_rank(x, 3, 4, 5)
    # MXNet 1 has a scale for each group, not for each channel.
    for weight in (gamma, beta):
        op.expect_weight(weight, num_groups)
    groups = op.reshape(x, op.sizes(x)[0], num_groups, -1)
    return op.reshape(op.InstanceNormalization(groups, gamma, beta, epsilon=eps), *op.sizes(x))


@operator("L2Normalization")
def l2_normalization(
    op: Network,
    x: Value,
    *,
    eps: float = 1e-10,
    mode: Literal["instance", "channel", "spatial"] = "instance",
) -> Value:
    first = axis_of(x, 2 if mode == "spatial" else 1)
    squares = op.ReduceSumSquare(x, axes=[1] if mode == "channel" else list(range(first, rank(x))))
    return op.Div(x, op.Sqrt(op.Add(squares, op.scalar(eps, x))))


@operator("LRN")
def local_response(
    op: Network, x: Value, *, nsize: int, alpha: float = 1e-4, beta: float = 0.75, knorm: float = 2
) -> Value:
    expect_rank(x, 4)
    return op.LRN(x, size=nsize, alpha=alpha, beta=beta, bias=float(knorm))
