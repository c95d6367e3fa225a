"""Arithmetic, logic and casts, element by element."""

from collections.abc import Callable
from functools import reduce
from typing import Any, Literal

import torch
from torch.nn import functional

from zoo_plugins.backends.torch_runtime.kernels.table import ElementType, Number, kernel
from zoo_plugins.backends.torch_runtime.tensors import DTYPES, Tensor, widened

_UNARY = {
    "Abs": torch.abs,
    "Acos": torch.acos,
    "Acosh": torch.acosh,
    "Asin": torch.asin,
    "Asinh": torch.asinh,
    "Atan": torch.atan,
    "Atanh": torch.atanh,
    "BitwiseNot": torch.bitwise_not,
    "Ceil": torch.ceil,
    "Cos": torch.cos,
    "Cosh": torch.cosh,
    "Erf": lambda x: torch.erf(x).to(x.dtype),
    "Exp": torch.exp,
    "Expm1": torch.expm1,
    "Floor": torch.floor,
    "IsNaN": torch.isnan,
    "Log": torch.log,
    "Log1p": torch.log1p,
    "Neg": torch.neg,
    "Not": torch.logical_not,
    "Reciprocal": torch.reciprocal,
    "Relu": torch.relu,
    "Round": torch.round,
    "Sigmoid": torch.sigmoid,
    "Sign": lambda x: torch.where(x.isnan(), x, x.sign()),
    "Sin": torch.sin,
    "Sinh": torch.sinh,
    "Sqrt": torch.sqrt,
    "Tan": torch.tan,
    "Tanh": torch.tanh,
    "HardSwish": functional.hardswish,
    "Mish": functional.mish,
    "Softplus": functional.softplus,
    "Softsign": functional.softsign,
}
_BINARY = {
    "Add": torch.add,
    "And": torch.logical_and,
    "BitwiseAnd": torch.bitwise_and,
    "BitwiseOr": torch.bitwise_or,
    "BitwiseXor": torch.bitwise_xor,
    "Equal": torch.eq,
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "Mul": torch.mul,
    "Or": torch.logical_or,
    "Sub": torch.sub,
    "Xor": torch.logical_xor,
}
_VARIADIC = {"Max": torch.maximum, "Min": torch.minimum, "Sum": torch.add}


def _unary(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x: function(x)


def _binary(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda a, b: function(a, b)


def _variadic(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *operands: reduce(function, operands)


for _table, _signed in ((_UNARY, _unary), (_BINARY, _binary), (_VARIADIC, _variadic)):
    for _name, _function in _table.items():
        kernel(_name)(_signed(_function))


@kernel("Div")
def divide(a: Tensor, b: Tensor) -> Tensor:
    return torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc")


@kernel("Mod")
def modulo(a: Tensor, b: Tensor, *, fmod: Literal[0, 1] = 0) -> Tensor:
    return torch.fmod(a, b) if fmod else torch.remainder(a, b)


@kernel("Pow")
def power(base: Tensor, exponent: Tensor) -> Tensor:
    if base.dtype == exponent.dtype:
        return torch.pow(base, exponent)
    wide = torch.float64 if base.is_floating_point() or exponent.is_floating_point() else torch.long
    return torch.pow(base.to(wide), exponent.to(wide)).to(base.dtype)


@kernel("Mean")
def mean(*operands: Tensor) -> Tensor:
    return (reduce(torch.add, map(widened, operands)) / len(operands)).to(operands[0].dtype)


@kernel("BitShift")
def shift(x: Tensor, by: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    return x << by if direction == "LEFT" else x >> by


@kernel("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return (x.isneginf() & bool(detect_negative)) | (x.isposinf() & bool(detect_positive))


@kernel("Clip")
def clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    """The bounds are tensors, or numbers where they are attributes."""
    return x if min is None and max is None else torch.clamp(x, min, max)


@kernel("Where")
def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return torch.where(condition, a, b)


@kernel("Cast")
def cast(x: Tensor, *, to: ElementType, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`saturate` and `round_mode` concern only the 8-bit floats, which are refused."""
    return x.to(DTYPES[to])


@kernel("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return x.to(like.dtype)


@kernel("Identity")
def identity(x: Any) -> Any:
    return x


@kernel("Dropout", outputs=2)
def dropout(
    x: Tensor, ratio: Any = None, training: Number = False, *, seed: int = 0, output_count: int
) -> tuple[Tensor, ...]:
    if training:
        raise ValueError("it is in training mode")
    return (x, torch.ones_like(x, dtype=torch.bool)) if output_count > 1 else (x,)
