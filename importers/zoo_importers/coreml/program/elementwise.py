"""Operations on each element by itself: arithmetic, comparisons and activations."""

import math

import numpy as np
import onnx_ir as ir

from zoo_importers.coreml.program.calls import FLOAT, Call, Converter

_UNARY = {
    **{name: name.title() for name in ("abs", "acos", "asin", "atan", "atanh", "ceil", "cos")},
    **{name: name.title() for name in ("cosh", "erf", "exp", "floor", "identity", "relu")},
    **{name: name.title() for name in ("round", "sigmoid", "sign", "sin", "sinh", "softplus")},
    **{name: name.title() for name in ("softsign", "sqrt", "tan", "tanh")},
    "logical_not": "Not",
}
_ARITHMETIC = {
    "add": "Add",
    "logical_and": "And",
    "logical_or": "Or",
    "logical_xor": "Xor",
    "maximum": "Max",
    "minimum": "Min",
    "mul": "Mul",
    "pow": "Pow",
    "real_div": "Div",
    "sub": "Sub",
}
_COMPARISONS = {
    "equal": "Equal",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "less": "Less",
    "less_equal": "LessOrEqual",
}


def _unary(call: Call) -> ir.Value:
    return call.op.node(_UNARY[call.type], call["x"])[0]


def _operands(call: Call) -> list[ir.Value]:
    return [call.cast(name, call.results[0].dtype) for name in ("x", "y")]


def _arithmetic(call: Call) -> ir.Value:
    return call.op.node(_ARITHMETIC[call.type], *_operands(call))[0]


def _comparison(call: Call) -> ir.Value:
    return call.op.node(_COMPARISONS[call.type], call["x"], call["y"])[0]


def _floor_div(call: Call) -> ir.Value:
    op, (x, y) = call.op, _operands(call)
    if call.results[0].dtype == FLOAT:
        return op.Floor(op.Div(x, y))
    # Div rounds integers towards zero.
    return op.Div(op.Sub(x, op.Mod(x, y)), y)


def _mod(call: Call) -> ir.Value:
    op, (x, y) = call.op, _operands(call)
    if call.results[0].dtype == FLOAT:
        return op.Sub(x, op.Mul(_floor_div(call), y))
    return op.Mod(x, y)


def _cast(call: Call) -> ir.Value:
    call.ignore("dtype")
    return call.cast("x", call.results[0].dtype)


def _select(call: Call) -> ir.Value:
    op, condition = call.op, call.cast("cond", ir.DataType.BOOL)
    if call.results[0].dtype == ir.DataType.BOOL:
        return op.Or(op.And(condition, call["a"]), op.And(op.Not(condition), call["b"]))
    return op.Where(condition, call["a"], call["b"])


def _plus_epsilon(call: Call, default: float) -> ir.Value:
    return call.op.Add(call["x"], call.number(call.item("epsilon", default)))


def _gelu(call: Call) -> ir.Value:
    op, x, number = call.op, call["x"], call.number
    modes = {"exact": "erf", "tanh_approximation": "tanh", "sigmoid_approximation": "sigmoid"}
    mode = call.choice("mode", modes, "EXACT")
    if mode == "sigmoid":
        return op.Mul(x, op.Sigmoid(op.Mul(x, number(1.702))))
    if mode == "erf":
        curve = op.Erf(op.Div(x, number(math.sqrt(2))))
    else:
        cubic = op.Add(x, op.Mul(op.Pow(x, number(3)), number(0.044715)))
        curve = op.Tanh(op.Mul(cubic, number(math.sqrt(2 / math.pi))))
    return op.Mul(op.Mul(x, op.Add(curve, number(1))), number(0.5))


def _leaky_relu(call: Call) -> ir.Value:
    return call.op.LeakyRelu(call["x"], alpha=float(call.item("alpha")))


def _softplus_parametric(call: Call) -> ir.Value:
    alpha, beta = (call.along(name, 1, call.rank()) for name in ("alpha", "beta"))
    return call.op.Mul(call.op.Softplus(call.op.Mul(call["x"], beta)), alpha)


def _thresholded_relu(call: Call) -> ir.Value:
    # ONNX's operator drops the threshold itself.
    return call.op.Where(call.op.Less(call["x"], call["alpha"]), call.number(0), call["x"])


def _scale_and_zero(call: Call) -> tuple[ir.Value, ir.Value]:
    axis, rank = call.axis(0, of="input"), call.rank("input")
    return call.along("scale", axis, rank), call.along("zero_point", axis, rank, 0)


def _quantize(call: Call) -> ir.Value:
    op, (scale, zero), dtype = call.op, _scale_and_zero(call), call.results[0].dtype
    limits = call.choice("output_dtype", {"int8": np.iinfo(np.int8), "uint8": np.iinfo(np.uint8)})
    steps = op.Add(op.Round(op.Div(call["input"], scale)), zero)
    low, high = op.constant(limits.min, FLOAT), op.constant(limits.max, FLOAT)
    return op.Cast(op.Clip(steps, low, high), to=dtype)


def _dequantize(call: Call) -> ir.Value:
    scale, zero = _scale_and_zero(call)
    return call.op.Mul(call.op.Sub(call.cast("input", FLOAT), zero), scale)


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(_UNARY, _unary),
    **dict.fromkeys(_ARITHMETIC, _arithmetic),
    **dict.fromkeys(_COMPARISONS, _comparison),
    "cast": _cast,
    "clamped_relu": lambda c: c.op.Min(_leaky_relu(c), c["beta"]),
    "clip": lambda c: c.op.Clip(c["x"], c["alpha"], c["beta"]),
    "dequantize": _dequantize,
    "elu": lambda c: c.op.Elu(c["x"], alpha=float(c.item("alpha"))),
    "exp2": lambda c: c.op.Pow(c.number(2), c["x"]),
    "floor_div": _floor_div,
    "gelu": _gelu,
    "inverse": lambda c: c.op.Reciprocal(_plus_epsilon(c, 1e-4)),
    "leaky_relu": _leaky_relu,
    "linear_activation": lambda c: c.op.Add(c.op.Mul(c["x"], c["alpha"]), c["beta"]),
    "log": lambda c: c.op.Log(_plus_epsilon(c, 1e-45)),
    "mod": _mod,
    "not_equal": lambda c: c.op.Not(c.op.Equal(c["x"], c["y"])),
    "prelu": lambda c: c.op.PRelu(c["x"], c.along("alpha", 1, c.rank())),
    "quantize": _quantize,
    "relu6": lambda c: c.op.Clip(c["x"], c.number(0), c.number(6)),
    "rsqrt": lambda c: c.op.Reciprocal(c.op.Sqrt(_plus_epsilon(c, 1e-12))),
    "scaled_tanh": lambda c: c.op.Mul(c.op.Tanh(c.op.Mul(c["x"], c["beta"])), c["alpha"]),
    "select": _select,
    "sigmoid_hard": lambda c: c.op.HardSigmoid(
        c["x"], alpha=float(c.item("alpha")), beta=float(c.item("beta"))
    ),
    "silu": lambda c: c.op.Mul(c["x"], c.op.Sigmoid(c["x"])),
    "softplus_parametric": _softplus_parametric,
    "square": lambda c: c.op.Mul(c["x"], c["x"]),
    "threshold": lambda c: c.op.Max(c["x"], c["alpha"]),
    "thresholded_relu": _thresholded_relu,
}
