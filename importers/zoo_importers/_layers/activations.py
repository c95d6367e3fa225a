"""transformers' activation functions, by the names that configs use.

The two GELUs are written in the forms that runtimes recognise and fuse.
"""

import math
from collections.abc import Callable

from onnx_ir import Value

from zoo_importers._layers.network import Network


def _gelu(net: Network, x: Value) -> Value:
    op, const = net.op, net.constant
    gate = op.Add(op.Erf(op.Div(x, const(math.sqrt(2)))), const(1.0))
    return op.Mul(op.Mul(x, gate), const(0.5))


def _tanh_gelu(net: Network, x: Value) -> Value:
    op, const = net.op, net.constant
    polynomial = op.Add(op.Mul(op.Mul(x, const(0.044715)), x), const(1.0))
    inner = op.Mul(op.Mul(x, const(math.sqrt(2 / math.pi))), polynomial)
    return op.Mul(op.Mul(x, const(0.5)), op.Add(op.Tanh(inner), const(1.0)))


def _laplace(net: Network, x: Value) -> Value:
    op, const = net.op, net.constant
    standard = op.Div(op.Sub(x, const(0.707107)), const(0.282095 * math.sqrt(2)))
    return op.Mul(op.Add(op.Erf(standard), const(1.0)), const(0.5))


def _squared_relu(net: Network, x: Value) -> Value:
    positive = net.op.Relu(x)
    return net.op.Mul(positive, positive)


def _silu(net: Network, x: Value) -> Value:
    return net.op.Mul(x, net.op.Sigmoid(x))


def _prelu(net: Network, x: Value, name: str) -> Value:
    return net.op.PRelu(x, net.weight(f"{name}.weight", 1))


def _xielu(net: Network, x: Value, name: str) -> Value:
    op = net.op
    beta, epsilon = net.weight(f"{name}.beta"), net.weight(f"{name}.eps")
    above = op.Mul(op.Softplus(net.weight(f"{name}.alpha_p", 1)), op.Mul(x, x))
    curve = op.Sub(op.Sub(op.Exp(op.Min(x, epsilon)), net.constant(1.0)), x)
    below = op.Mul(op.Add(op.Softplus(net.weight(f"{name}.alpha_n", 1)), beta), curve)
    return op.Add(op.Where(op.Greater(x, net.constant(0.0)), above, below), op.Mul(beta, x))


_FIXED: dict[str, Callable[[Network, Value], Value]] = {
    "gelu": _gelu,
    "gelu_python": _gelu,
    "gelu_10": lambda net, x: net.op.Clip(_gelu(net, x), net.constant(-10.0), net.constant(10.0)),
    "gelu_new": _tanh_gelu,
    "gelu_fast": _tanh_gelu,
    "gelu_accurate": _tanh_gelu,
    "gelu_pytorch_tanh": _tanh_gelu,
    "gelu_python_tanh": _tanh_gelu,
    "quick_gelu": lambda net, x: net.op.Mul(x, net.op.Sigmoid(net.op.Mul(x, net.constant(1.702)))),
    "hardswish": lambda net, x: net.op.HardSwish(x),
    "laplace": _laplace,
    "leaky_relu": lambda net, x: net.op.LeakyRelu(x, alpha=0.01),
    "linear": lambda net, x: x,
    "mish": lambda net, x: net.op.Mul(x, net.op.Tanh(net.op.Softplus(x))),
    "relu": lambda net, x: net.op.Relu(x),
    "relu2": _squared_relu,
    "relu6": lambda net, x: net.op.Clip(x, net.constant(0.0), net.constant(6.0)),
    "sigmoid": lambda net, x: net.op.Sigmoid(x),
    "silu": _silu,
    "swish": _silu,
    "sqrtsoftplus": lambda net, x: net.op.Sqrt(net.op.Softplus(x)),
    "tanh": lambda net, x: net.op.Tanh(x),
}
_LEARNED = {"prelu": _prelu, "xielu": _xielu}

ACTIVATIONS = (*_FIXED, *_LEARNED)


def activate(net: Network, x: Value, function: str, name: str = "") -> Value:
    """`name` is the prefix of the function's weights, if it has any."""
    with net.op.scope(function):
        if function in _LEARNED:
            return _LEARNED[function](net, x, name)
        return _FIXED[function](net, x)
