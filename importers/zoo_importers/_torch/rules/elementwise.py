"""Rules for division, comparisons, functions of one value and activations."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch

from zoo_importers._torch.tensors import Tensor, promoted

_HIGHEST_UNROLLED_POWER = 63
# From here on, softplus is its argument to within the precision of float32.
_SOFTPLUS_IS_LINEAR = 20


def _is_short(rest: Tensor, y: Tensor) -> Tensor:
    """Where a division that rounds towards zero left a rest of the other sign than the divisor."""
    return ~rest.equals(0) & ((rest < 0) ^ (y < 0))


def floor_divide(x: Tensor, y: Tensor) -> Tensor:
    are_sizes = x.is_natural and y.is_natural
    x, y = promoted(x, y)
    if not x.is_float:
        return x / y if are_sizes else (x - x.op("Mod", y)) / y
    # Floor(x / y) would round twice, and make 1 // 0.1 ten.
    rest = x.op("Mod", y, fmod=1)
    whole = ((x - rest) / y).op("Round") - _is_short(rest, y).to(x.dtype)
    return whole.unless(y.equals(0), x / y)


def _remainder(x: Tensor, y: Tensor) -> Tensor:
    x, y = promoted(x, y)
    if not x.is_float:
        return x.op("Mod", y)
    rest = x.op("Mod", y, fmod=1)
    return rest.unless(_is_short(rest, y), rest + y)


def _div(x: Tensor, y: Tensor, rounding: str | None = None) -> Tensor | None:
    if rounding is None:
        return None
    if rounding == "floor":
        return floor_divide(x, y)
    x, y = promoted(x, y)
    return _trunc(x / y)


def _trunc(x: Tensor) -> Tensor:
    return x.op("Sign") * abs(x).op("Floor") if x.is_float else x


def _two_to(count: Tensor, dtype: Any) -> Tensor:
    exponent = count.to(torch.float64)
    return exponent.like(2).op("Pow", exponent).to(dtype)


def _shift_right(x: Tensor, count: Tensor) -> Tensor:
    x, count = promoted(x, count)
    # The last bit is shifted apart, since a signed type does not hold two to its width less one.
    most = count.op("Min", torch.iinfo(x.dtype).bits - 2)
    return floor_divide(floor_divide(x, _two_to(most, x.dtype)), _two_to(count - most, x.dtype))


def _pow(x: Tensor, exponent: Tensor) -> Tensor | None:
    """onnxruntime raises integers by way of float64, which loses their last digits."""
    power = exponent.number
    if power == 0.5:
        return x.floating().op("Sqrt")
    if x.is_float or type(power) is not int or not 1 < power <= _HIGHEST_UNROLLED_POWER:
        return None
    return reduce(Tensor.__mul__, promoted(x, exponent)[:1] * power)


def _signbit(x: Tensor) -> Tensor:
    return (x < 0) | (x.like(1) / x < 0) if x.is_float else x.ordered() < 0


def _sign(x: Tensor) -> Tensor:
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype) if x.is_float else x.ordered().op("Sign")


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    y, x = (one.floating() for one in promoted(y, x))
    rise, run = abs(y), abs(x)
    # Two zeros and two infinities have no ratio.
    angle = (rise / run).unless(rise.equals(run), (rise > 0).to(x.dtype)).op("Atan")
    angle = angle.unless(_signbit(x), angle.like(math.pi) - angle)
    return angle * x.like(1).unless(_signbit(y), -1)


def _log1p(x: Tensor) -> Tensor:
    # The factor makes up for the digits of a small x that the sum lost.
    total = x + 1
    factor = (x / (total - 1)).unless(x > 1, 1)
    return (total.op("Log") * factor).unless(total.equals(1), x)


def _expm1(x: Tensor) -> Tensor:
    # Exp(x) - 1 loses the digits of a small x, and this form keeps them.
    return (x * 0.5).op("Tanh") * (x.op("Exp") + 1)


def _logaddexp(x: Tensor, y: Tensor, *, scale: float) -> Tensor:
    # Two equal infinities have no difference.
    gap = (abs(x - y) * -scale).unless(x.equals(y), 0)
    return x.op("Max", y) + gap.op("Softplus") / scale


def _xlogy(x: Tensor, y: Tensor) -> Tensor:
    x, y = (one.floating() for one in promoted(x, y))
    return (x * y.op("Log")).unless(x.equals(0) & ~y.is_nan(), 0)


def _logit(x: Tensor, eps: float | None = None) -> Tensor:
    x = x.floating()
    if eps is not None and eps >= 0:
        x = x.unless(x > 1 - eps, 1 - eps).unless(x < eps, eps)
    return (x / (x.like(1) - x)).op("Log")


def _clamp(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    """A Clip that lacks a bound takes the largest finite value for it."""
    x, *bounds = promoted(x, *(bound for bound in (low, high) if bound is not None))
    if low is None or high is None:
        return x.op("Min" if low is None else "Max", *bounds)
    if low.number is None or high.number is None:
        return x.op("Max", bounds[0]).op("Min", bounds[1])
    return x.op("Clip", *bounds)


def _where(condition: Tensor, x: Tensor | None = None, y: Tensor | None = None) -> Tensor | None:
    if x is None or y is None or not (x.is_bool and y.is_bool):
        return None
    return y.unless(condition.to(torch.bool), x)


def _masked_fill(x: Tensor, mask: Tensor, value: Tensor) -> Tensor | None:
    return x.unless(mask.to(torch.bool), value.to(x.dtype)) if x.is_bool else None


def _add(x: Tensor, y: Tensor, alpha: Tensor | None = None) -> Tensor | None:
    if not (x.is_bool and y.is_bool):
        return None
    return x | (y if alpha is None else y & alpha.to(torch.bool))


def _nan_to_num(
    x: Tensor, nan: float | None = None, high: float | None = None, low: float | None = None
) -> Tensor:
    if not x.is_float:
        return x
    largest = torch.finfo(x.dtype).max
    y = x.unless(x.is_nan(), nan or 0).unless(x > largest, largest if high is None else high)
    return y.unless(x < -largest, -largest if low is None else low)


def _scalar_tensor(
    x: Tensor, dtype: int | None, _layout: Any, _device: Any, _is_pinned: Any
) -> Tensor | None:
    """torch's own rounds a float64 by way of float32."""
    return x.to(torch.float64) if x.site.dtype(dtype) == torch.float64 else None


def _softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    if beta == 1 and threshold >= _SOFTPLUS_IS_LINEAR:
        return x.op("Softplus")
    return ((x * beta).op("Softplus") / beta).unless(x * beta > threshold, x)


def _elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    if scale == input_scale == 1:
        return x.op("Elu", alpha=float(alpha))
    return (_expm1(x * input_scale) * alpha).unless(x > 0, x) * scale


def _of_integers(rule: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor | None]:
    return lambda x: None if x.is_float else rule(x)


def _of_floats(rule: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: rule(x.floating())


def _unary(op_type: str) -> Callable[[Tensor], Tensor]:
    return lambda x: x.floating().op(op_type)


def _binary(rule: Callable[..., Tensor], **options: Any) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda x, y: rule(*promoted(x, y), **options)


_UNARY = "exp log sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf sigmoid"

ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: _unary(name.title()) for name in _UNARY.split()},
    **dict.fromkeys(("ceil", "floor", "round"), _of_integers(lambda x: x)),
    **dict.fromkeys(("floor_divide", "floordiv"), floor_divide),
    **dict.fromkeys(("__rshift__", "__irshift__", "bitwise_right_shift"), _shift_right),
    **dict.fromkeys(("sign", "sgn"), lambda x: _sign(x).to(x.dtype)),
    "add": _add,
    "angle": _of_floats(lambda x: ((x < 0).to(x.dtype) * math.pi).unless(x.is_nan(), x)),
    "atan2": _atan2,
    "bitwise_not": lambda x: ~x if x.is_bool else x.like(-1) - x,
    "clamp": _clamp,
    "clamp_max": lambda x, high: _clamp(x, None, high),
    "clamp_min": lambda x, low: _clamp(x, low),
    "div": _div,
    "elu": _elu,
    "erfc": _of_floats(lambda x: x.like(1) - x.op("Erf")),
    "exp2": _of_floats(lambda x: (x * math.log(2)).op("Exp")),
    "expm1": _of_floats(_expm1),
    "frac": lambda x: x - _trunc(x),
    "ge": lambda x, y: x | ~y if x.is_bool and y.is_bool else None,
    "hardshrink": lambda x, limit: x.unless(abs(x) <= limit.to(x.dtype), 0),
    "heaviside": _binary(lambda x, at_zero: (x > 0).to(x.dtype).unless(x.equals(0), at_zero)),
    "isfinite": _of_integers(lambda x: x.equals(x)),
    "isnan": _of_integers(lambda x: ~x.equals(x)),
    "isneginf": lambda x: x.floating().op("IsInf", gives=torch.bool, detect_positive=0),
    "isposinf": lambda x: x.floating().op("IsInf", gives=torch.bool, detect_negative=0),
    "le": lambda x, y: ~x | y if x.is_bool and y.is_bool else None,
    "log10": _of_floats(lambda x: x.op("Log") / math.log(10)),
    "log1p": _of_floats(_log1p),
    "log2": _of_floats(lambda x: x.op("Log") / math.log(2)),
    "log_sigmoid": lambda x: -(-x).op("Softplus"),
    "logaddexp": _binary(_logaddexp, scale=1),
    "logaddexp2": _binary(_logaddexp, scale=math.log(2)),
    "logit": _logit,
    "masked_fill": _masked_fill,
    "nan_to_num": _nan_to_num,
    "pow": _pow,
    "relu": _of_integers(lambda x: x.op("Max", 0)),
    "remainder": _remainder,
    "scalar_tensor": _scalar_tensor,
    "signbit": _signbit,
    "softplus": _softplus,
    "softshrink": lambda x, limit: x - x.op("Clip", -limit.to(x.dtype), limit.to(x.dtype)),
    "threshold": lambda x, limit, value: x.unless(x <= limit.to(x.dtype), value.to(x.dtype)),
    "trunc": _trunc,
    "where": _where,
    "xlogy": _xlogy,
}
