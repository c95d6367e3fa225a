"""Activations, arithmetic, comparisons and logic."""

import functools
import math

import numpy as np
from onnx_ir import Value

from zoo.plugin import ZooError
from zoo_importers.coreml.networks import weights
from zoo_importers.coreml.networks.network import Layer, Network, Params, choice


def activation(net: Network, p: Params, x: Value) -> Value:
    kind = p.WhichOneof("NonlinearityType")
    if kind is None:
        raise ZooError("its activation is of an unknown kind")
    given = getattr(p, kind)
    match kind:
        case "linear":
            return net.affine(x, given.alpha, given.beta)
        case "leakyReLU":
            return net.LeakyRelu(x, alpha=given.alpha)
        case "thresholdedReLU":
            # ONNX's ThresholdedRelu drops the threshold itself, and Core ML keeps it.
            return net.Where(net.Less(x, net.number(given.alpha)), net.number(0), x)
        case "PReLU":
            return net.PRelu(x, net.weight(weights.per_channel(given.alpha)))
        case "scaledTanh":
            return net.affine(net.Tanh(net.affine(x, given.beta)), given.alpha)
        case "sigmoidHard":
            return net.HardSigmoid(x, alpha=given.alpha, beta=given.beta)
        case "ELU":
            return net.Elu(x, alpha=given.alpha)
        case "parametricSoftplus":
            alpha, beta = (net.weight(weights.per_channel(w)) for w in (given.alpha, given.beta))
            return net.Mul(net.Softplus(net.Mul(x, beta)), alpha)
    # ReLU, tanh, sigmoid, softsign and softplus have the same names in ONNX.
    return net.node(kind.capitalize(), x)[0]


def unary(net: Network, p: Params, x: Value) -> Value:
    x = net.affine(x, p.scale or 1, p.shift)
    match kind := choice(p, "type"):
        case "RSQRT":
            return net.Reciprocal(net.Sqrt(net.affine(x, 1, p.epsilon or 1e-6)))
        case "INVERSE":
            return net.Reciprocal(net.affine(x, 1, p.epsilon or 1e-6))
        case "LOG":
            return net.Log(net.affine(x, 1, p.epsilon))
        case "POWER":
            return net.Pow(x, net.number(p.alpha))
        case "THRESHOLD":
            return net.Max(x, net.number(p.alpha))
    return net.node(kind.capitalize(), x)[0]


def gelu(net: Network, p: Params, x: Value) -> Value:
    mode = choice(p, "mode")
    if mode == "SIGMOID_APPROXIMATION":
        return net.Mul(x, net.Sigmoid(net.affine(x, 1.702)))
    if mode == "EXACT":
        curve = net.Erf(net.Div(x, net.number(math.sqrt(2))))
    else:
        cubic = net.Add(x, net.affine(net.Pow(x, net.number(3)), 0.044715))
        curve = net.Tanh(net.affine(cubic, math.sqrt(2 / math.pi)))
    return net.affine(net.Mul(x, net.affine(curve, 1, 1)), 0.5)


def scale(net: Network, p: Params, x: Value) -> Value:
    scaled = net.Mul(x, _broadcast_weight(net, p.scale, p.shapeScale))
    return net.Add(scaled, _broadcast_weight(net, p.bias, p.shapeBias)) if p.hasBias else scaled


def average(net: Network, p: Params, x: Value, *others: Value) -> Value:
    return net.affine(functools.reduce(net.Add, others, x), 1 / (1 + len(others)))


def _broadcast_weight(net: Network, stored: Params, shape: list[int]) -> Value:
    values = weights.read(stored, [math.prod(shape)])
    if values.size == 1:
        return net.weight(values)
    return net.weight(np.reshape(values, [*shape, 1, 1] if len(shape) == 1 else list(shape)))


def _floor_divide(net: Network, p: Params, x: Value, y: Value) -> Value:
    return net.Floor(net.Div(x, y))


def _function(op_type: str) -> Layer:
    return lambda net, p, x: net.node(op_type, x)[0]


def _binary(op_type: str) -> Layer:
    return lambda net, p, x, y: net.node(op_type, x, y)[0]


def _folded(op_type: str) -> Layer:
    """A layer of any number of inputs. With one, `alpha`, if any, is the other operand."""

    def layer(net: Network, p: Params, x: Value, *others: Value) -> Value:
        operands = [net.number(p.alpha)] if not others and hasattr(p, "alpha") else others
        return functools.reduce(lambda a, b: net.node(op_type, a, b)[0], operands, x)

    return layer


def _comparison(op_type: str, negated: bool = False) -> Layer:
    def layer(net: Network, p: Params, x: Value, y: Value | None = None) -> Value:
        holds = net.node(op_type, x, net.number(p.alpha) if y is None else y)[0]
        return net.floats(net.Not(holds) if negated else holds)

    return layer


def _logical(op_type: str) -> Layer:
    return lambda net, p, *xs: net.floats(net.node(op_type, *map(net.truth, xs))[0])


_SAME_IN_ONNX = "ceil floor sign round sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"

LAYERS: dict[str, Layer] = {
    "erf": _function("Erf"),
    "activation": activation,
    "unary": unary,
    "gelu": gelu,
    "exp2": lambda net, p, x: net.Pow(net.number(2), x),
    "clip": lambda net, p, x: net.Clip(x, net.number(p.minVal), net.number(p.maxVal)),
    "clampedReLU": lambda net, p, x: net.Min(net.LeakyRelu(x, alpha=p.alpha), net.number(p.beta)),
    "copy": lambda net, p, x: x,
    "scale": scale,
    "bias": lambda net, p, x: net.Add(x, _broadcast_weight(net, p.bias, p.shape)),
    "add": _folded("Add"),
    "multiply": _folded("Mul"),
    "average": average,
    "max": _folded("Max"),
    "min": _folded("Min"),
    "addBroadcastable": _binary("Add"),
    "subtractBroadcastable": _binary("Sub"),
    "multiplyBroadcastable": _binary("Mul"),
    "divideBroadcastable": _binary("Div"),
    "powBroadcastable": _binary("Pow"),
    "maxBroadcastable": _binary("Max"),
    "minBroadcastable": _binary("Min"),
    "floorDivBroadcastable": _floor_divide,
    "modBroadcastable": lambda net, p, x, y: net.Sub(x, net.Mul(_floor_divide(net, p, x, y), y)),
    "equal": _comparison("Equal"),
    "notEqual": _comparison("Equal", negated=True),
    "lessThan": _comparison("Less"),
    "lessEqual": _comparison("LessOrEqual"),
    "greaterThan": _comparison("Greater"),
    "greaterEqual": _comparison("GreaterOrEqual"),
    "logicalAnd": _logical("And"),
    "logicalOr": _logical("Or"),
    "logicalXor": _logical("Xor"),
    "logicalNot": _logical("Not"),
    "whereBroadcastable": lambda net, p, mask, x, y: net.Where(net.truth(mask), x, y),
}
LAYERS |= {name: _function(name.capitalize()) for name in _SAME_IN_ONNX.split()}
