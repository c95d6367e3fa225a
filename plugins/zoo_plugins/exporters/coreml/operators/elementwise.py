"""Arithmetic, logic, activations and casts."""

from functools import partial, reduce

import numpy as np
import onnx_ir as ir

from zoo_plugins.exporters.coreml.program import Unsupported, Value, dtype_of, is_constant, is_float
from zoo_plugins.exporters.coreml.site import Converter, Site

_SAME_NAME = "Abs Acos Asin Atan Ceil Cos Cosh Erf Exp Floor Relu Sigmoid Sign Sin Sinh Softplus"
_UNARY = {name: name.lower() for name in f"{_SAME_NAME} Softsign Sqrt Tan Tanh".split()}
_BINARY = {
    "Add": "add",
    "And": "logical_and",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Max": "maximum",
    "Min": "minimum",
    "Mul": "mul",
    "Or": "logical_or",
    "Sub": "sub",
    "Sum": "add",
    "Xor": "logical_xor",
}


def unary(operation: str, site: Site) -> Value:
    return site.emit(operation, x=site.x)


def binary(operation: str, site: Site) -> Value:
    return reduce(lambda x, y: site.emit(operation, x=x, y=y), site.inputs)


def as_number(site: Site, value: Value) -> Value:
    """Few operations take truth values."""
    return site.cast(value, "int32") if dtype_of(value).kind == "b" else value


def equal(site: Site) -> Value:
    return site.emit("equal", x=as_number(site, site.x), y=as_number(site, site.inputs[1]))


def divide(site: Site) -> Value:
    x, y = site.inputs
    if is_float(x):
        return site.emit("real_div", x=x, y=y)
    # ONNX rounds towards zero, and Core ML down.
    size = site.emit("floor_div", x=site.emit("abs", x=x), y=site.emit("abs", x=y))
    sign = site.emit("mul", x=site.emit("sign", x=x), y=site.emit("sign", x=y))
    return site.emit("mul", x=size, y=sign)


def remainder(site: Site) -> Value:
    site.require("fmod", 0)
    x, y = site.inputs
    return site.emit("sub", x=x, y=site.emit("mul", x=site.emit("floor_div", x=x, y=y), y=y))


def power(site: Site) -> Value:
    x, y = site.inputs
    return site.emit(
        "pow", x=x, y=site.cast(y, site.program.float_type if is_float(x) else "int32")
    )


def where(site: Site) -> Value:
    condition, a, b = site.inputs
    if not _spans(a, condition) and not _spans(b, condition):
        # coremltools takes the result's shape from the two choices alone.
        if dtype_of(a).kind == "b":
            a = site.emit("logical_and", x=condition, y=a)
        else:
            ones = site.cast(condition, site.program.float_type if is_float(a) else "int32")
            zeros = site.emit("mul", x=ones, y=0.0 if is_float(a) else 0)
            a = site.emit("add", x=a, y=zeros)
    return site.emit("select", cond=condition, a=a, b=b)


def _spans(value: Value, other: Value) -> bool:
    pairs = zip(value.shape[::-1], other.shape[::-1], strict=False)
    return len(value.shape) >= len(other.shape) and all(size in (1, own) for own, size in pairs)


def clip(site: Site) -> Value:
    result = site.x
    for index, name, operation in ((1, "min", "maximum"), (2, "max", "minimum")):
        bound = site.attribute(name, site.input(index))
        # Exporters write the largest float for no bound, which must not be taken for a mask.
        if bound is not None and not (_is_number(bound) and abs(float(bound)) > 1e38):
            result = site.emit(operation, x=result, y=bound)
    return result


def _is_number(bound: Value) -> bool:
    return isinstance(bound, float) or (is_constant(bound) and not bound.shape)


def cast(site: Site) -> Value:
    site.attribute("saturate")
    wanted = ir.DataType(site.attribute("to"))
    if wanted.name in ("FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16"):
        return site.cast(site.x, site.program.float_type)
    # A narrower integer wraps around, unless it only holds a truth value.
    if wanted.name in ("INT32", "INT64") or (wanted.is_integer() and dtype_of(site.x).kind == "b"):
        return site.cast(site.x, "int32")
    if wanted == ir.DataType.BOOL:
        return site.cast(site.x, "bool")
    raise Unsupported(f"to {wanted.name.lower()}")


def cast_like(site: Site) -> Value:
    return site.cast(site.x, dtype_of(site.inputs[1]).name.replace("64", "32"))


def hard_sigmoid(site: Site, alpha: float = 0.2) -> Value:
    alpha, beta = site.attribute("alpha", alpha), site.attribute("beta", 0.5)
    return site.emit("sigmoid_hard", x=site.x, alpha=alpha, beta=beta)


def gelu(site: Site) -> Value:
    exact = site.require("approximate", "none", "tanh") == "none"
    return site.emit("gelu", x=site.x, mode="EXACT" if exact else "TANH_APPROXIMATION")


def prelu(site: Site) -> Value:
    below = site.emit("mul", x=site.emit("minimum", x=site.x, y=0.0), y=site.inputs[1])
    return site.emit("add", x=site.emit("relu", x=site.x), y=below)


def dropout(site: Site) -> Value:
    site.unread.clear()
    if site.input(2) is not None and site.constant(2).item():
        raise Unsupported("training_mode=1")
    return site.x


OPERATORS: dict[str, Converter] = {
    **{name: partial(unary, operation) for name, operation in _UNARY.items()},
    **{name: partial(binary, operation) for name, operation in _BINARY.items()},
    "Cast": cast,
    "CastLike": cast_like,
    "Clip": clip,
    "Div": divide,
    "Dropout": dropout,
    "Elu": lambda site: site.emit("elu", x=site.x, alpha=site.attribute("alpha", 1.0)),
    "Equal": equal,
    "Gelu": gelu,
    "HardSigmoid": hard_sigmoid,
    "HardSwish": lambda site: site.emit("mul", x=site.x, y=hard_sigmoid(site, 1 / 6)),
    "Identity": lambda site: site.x,
    "IsNaN": lambda site: site.emit("not_equal", x=site.x, y=site.x),
    "LeakyRelu": lambda s: s.emit("leaky_relu", x=s.x, alpha=s.attribute("alpha", 0.01)),
    "Log": lambda site: site.emit("log", x=site.x, epsilon=0.0),
    "Mod": remainder,
    "Neg": lambda site: site.emit("mul", x=site.x, y=np.array(-1, dtype_of(site.x))),
    "Not": partial(unary, "logical_not"),
    "Pow": power,
    "PRelu": prelu,
    "Reciprocal": lambda site: site.emit("real_div", x=1.0, y=site.x),
    "Where": where,
}
