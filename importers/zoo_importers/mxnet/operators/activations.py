"""Activations, softmax, and the layers that only do something in training."""

import math
from functools import wraps
from typing import Any, Literal

import numpy as np
from onnx_ir import Value

from zoo_importers.mxnet.network import (
    Network,
    axis_of,
    rank,
)
from zoo_importers.mxnet.operators.sequences import lengths
from zoo_importers.mxnet.operators.table import (
    Off,
    needed,
    operator,
)

_FloatType = Literal["float16", "float32", "float64"]
_SOFTMAX_LOSS = "grad_scale ignore_label use_ignore normalization out_grad smooth_alpha"


@operator("Activation")
def activation(
    op: Network, x: Value, *, act_type: Literal["relu", "sigmoid", "tanh", "softrelu", "softsign"]
) -> Value:
    return op.node("Softplus" if act_type == "softrelu" else act_type.capitalize(), x)[0]


@operator("LeakyReLU")
def leaky_relu(
    op: Network,
    x: Value,
    gamma: Value | None = None,
    *,
    act_type: Literal["leaky", "prelu", "rrelu", "elu", "selu", "gelu"] = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
) -> Value:
    match act_type:
        case "leaky":
            return op.LeakyRelu(x, alpha=slope)
        case "rrelu":
            return op.LeakyRelu(x, alpha=(lower_bound + upper_bound) / 2)
        case "elu":
            return op.Elu(x, alpha=slope)
        case "selu":
            return op.Selu(x)
        case "gelu":
            gate = op.Add(op.Erf(op.Div(x, op.scalar(math.sqrt(2), x))), op.scalar(1, x))
            return op.shaped(op.Mul(op.Mul(x, gate), op.scalar(0.5, x)), op.dims(x))
    gamma = needed(gamma)
    if rank(gamma) == 1 and rank(x) > 1:
        if op.dims(gamma) != [1]:
            op.expect(gamma, op.dims(x)[1])
        gamma = op.along(gamma, 1, rank(x))
    return op.PRelu(x, gamma)


@operator("hard_sigmoid")
def hard_sigmoid(op: Network, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return op.HardSigmoid(x, alpha=alpha, beta=beta)


@operator("softmax")
def softmax(
    op: Network,
    x: Value,
    length: Value | None = None,
    *,
    axis: int = -1,
    temperature: float = 1,
    dtype: _FloatType = "float32",
    use_length: bool = False,
) -> Value:
    axis, x = axis_of(x, axis), _tempered(op, x, temperature)
    if not use_length:
        return op.Softmax(x, axis=axis)
    dims, length = op.dims(x), needed(length)
    op.expect(length, *dims[:axis], *dims[axis + 1 :])
    places = op.along(op.steps(op.sizes(x)[axis]), axis, rank(x))
    inside = op.Less(places, op.unsqueeze(lengths(op, length, dims[axis]), axis))
    masked = op.Where(inside, x, op.scalar(float(np.finfo(np.float32).min), x))
    # A row of length 0 is all zeros.
    return op.shaped(op.Where(inside, op.Softmax(masked, axis=axis), op.scalar(0, x)), dims)


@operator("log_softmax")
def log_softmax(
    op: Network,
    x: Value,
    *,
    axis: int = -1,
    temperature: float = 1,
    dtype: _FloatType = "float32",
    use_length: Off = 0,
) -> Value:
    return op.LogSoftmax(_tempered(op, x, temperature), axis=axis_of(x, axis))


@operator("softmin")
@wraps(log_softmax)  # It takes the same attributes.
def softmin(op: Network, x: Value, **attributes: Any) -> Value:
    return softmax(op, op.Neg(x), **attributes)


@operator("SoftmaxActivation")
def softmax_activation(
    op: Network, x: Value, *, mode: Literal["instance", "channel"] = "instance"
) -> Value:
    return softmax_output(op, x, multi_output=mode == "channel", preserve_shape=True)


@operator("SoftmaxOutput Softmax", ignoring=_SOFTMAX_LOSS)
def softmax_output(
    op: Network, x: Value, *, multi_output: bool = False, preserve_shape: bool = False
) -> Value:
    if multi_output or preserve_shape or rank(x) == 2:
        return softmax(op, x, axis=1 if multi_output else -1)
    return op.reshape(op.Softmax(op.flatten(x), axis=1), *op.sizes(x))


@operator("LogisticRegressionOutput", ignoring="grad_scale")
def logistic_output(op: Network, x: Value) -> Value:
    return op.Sigmoid(x)


@operator("Dropout", ignoring="p axes cudnn_off")
def dropout(op: Network, x: Value, *, mode: Literal["training"] = "training") -> Value:
    return x


@operator("_copy identity BlockGrad stop_gradient make_loss _CrossDeviceCopy")
@operator("LinearRegressionOutput MAERegressionOutput", ignoring="grad_scale")
@operator("MakeLoss", ignoring="grad_scale valid_thresh normalization")
@operator("SVMOutput", ignoring="margin regularization_coefficient use_linear")
@operator("IdentityAttachKLSparseReg", ignoring="sparseness_target penalty momentum")
@operator("_contrib_gradientmultiplier", ignoring="scalar is_int")
@operator("cast_storage", ignoring="stype")
def identity(op: Network, x: Value) -> Value:
    return x


def _tempered(op: Network, x: Value, temperature: float) -> Value:
    return x if temperature == 1 else op.Div(x, op.scalar(temperature, x))
