"""Functions of one element, and arithmetic between tensors and with scalars."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

from onnx_ir import DataType, Value

from zoo_importers.mxnet.network import (
    Network,
    dtype_of,
    expect_rank,
    rank,
)
from zoo_importers.mxnet.operators.table import (
    TypeName,
    computed_type,
    operator,
)

Binary = Callable[[Network, Value, Value], Value]


def _log(op: Network, x: Value, base: float) -> Value:
    return op.Div(op.Log(x), op.scalar(math.log(base), x))


def _outwards(op: Network, x: Value, of_size: Callable[[Value], Value]) -> Value:
    return op.Mul(op.Sign(x), of_size(op.Abs(x)))


def _cube_root(op: Network, x: Value) -> Value:
    return _outwards(op, x, lambda size: op.Pow(size, op.scalar(1 / 3, x)))


def _is_set(op: Network, x: Value) -> Value:
    return op.cast(x, DataType.BOOL)


def _modulo(op: Network, a: Value, b: Value) -> Value:
    """With the sign of the divisor, and 0 where that is 0."""
    zero = op.scalar(0, a)
    b = op.Where(by_zero := op.Equal(b, zero), op.scalar(1, a), b)
    rest = op.Mod(a, b, fmod=1)
    is_across = op.Less(op.Mul(op.Sign(rest), op.Sign(b)), zero)
    return op.Where(by_zero, zero, op.Where(is_across, op.Add(rest, b), rest))


def _standard(op_type: str) -> Callable[..., Value]:
    return lambda op, *inputs: op.node(op_type, *inputs)[0]


def _logical(op_type: str) -> Binary:
    return lambda op, a, b: op.node(op_type, _is_set(op, a), _is_set(op, b))[0]


_SAME_NAME = "abs ceil floor exp log sqrt erf sign sin cos tan sinh cosh tanh relu sigmoid softsign"
_UNARY: dict[str, Callable[[Network, Value], Value]] = {
    **{name: _standard(name.capitalize()) for name in _SAME_NAME.split()},
    **{f"arc{name}": _standard(f"A{name}") for name in _SAME_NAME.split()[8:14]},
    "negative": _standard("Neg"),
    "reciprocal": _standard("Reciprocal"),
    "square": lambda op, x: op.Mul(x, x),
    "rsqrt": lambda op, x: op.Reciprocal(op.Sqrt(x)),
    "cbrt": _cube_root,
    "rcbrt": lambda op, x: op.Reciprocal(_cube_root(op, x)),
    "log2": lambda op, x: _log(op, x, 2),
    "log10": lambda op, x: _log(op, x, 10),
    "log1p": lambda op, x: op.Log(op.Add(x, op.scalar(1, x))),
    "expm1": lambda op, x: op.Sub(op.Exp(x), op.scalar(1, x)),
    "degrees": lambda op, x: op.Mul(x, op.scalar(180 / math.pi, x)),
    "radians": lambda op, x: op.Mul(x, op.scalar(math.pi / 180, x)),
    "trunc fix": lambda op, x: _outwards(op, x, op.Floor),
    # Halves go away from zero in one and down in the other, and to even in ONNX's Round.
    "round": lambda op, x: _outwards(op, x, lambda a: op.Floor(op.Add(a, op.scalar(0.5, x)))),
    "rint": lambda op, x: op.Ceil(op.Sub(x, op.scalar(0.5, x))),
    "logical_not": lambda op, x: op.cast(op.Not(_is_set(op, x)), dtype_of(x)),
}
_BINARY: dict[str, Binary] = {
    "plus": _standard("Add"),
    "minus": _standard("Sub"),
    "mul": _standard("Mul"),
    "div": _standard("Div"),
    "mod": _modulo,
    "power": _standard("Pow"),
    "maximum": _standard("Max"),
    "minimum": _standard("Min"),
    "hypot": lambda op, a, b: op.Sqrt(op.Add(op.Mul(a, a), op.Mul(b, b))),
    "equal": _standard("Equal"),
    "not_equal": lambda op, a, b: op.Not(op.Equal(a, b)),
    "greater": _standard("Greater"),
    "greater_equal": _standard("GreaterOrEqual"),
    "lesser": _standard("Less"),
    "lesser_equal": _standard("LessOrEqual"),
    "logical_and": _logical("And"),
    "logical_or": _logical("Or"),
    "logical_xor": _logical("Xor"),
}
_MORE_NAMES = {
    "plus": ("elemwise_add _add _grad_add", "broadcast_add"),
    "minus": ("elemwise_sub _sub", "broadcast_sub"),
    "mul": ("elemwise_mul", ""),
    "div": ("elemwise_div", ""),
}


def _unary(function: Callable[[Network, Value], Value], op: Network, x: Value) -> Value:
    return op.shaped(function(op, x), op.dims(x))


def _broadcast(function: Binary, op: Network, a: Value, b: Value) -> Value:
    # An input that `--input` made an integer may meet one of MXNet's floats.
    dtype = dtype_of(b if dtype_of(b).is_floating_point() else a)
    y = op.cast(function(op, op.cast(a, dtype), op.cast(b, dtype)), dtype)
    count = max(rank(a), rank(b))
    left, right = ([1] * (count - rank(each)) + op.dims(each) for each in (a, b))
    # Of two unknown sizes, either may be 1. A derived one only guides the guess of a range.
    dims = [
        found if found is not None or op.dimensions.is_root(own) else own if own != 1 else other
        for found, own, other in zip(op.dims(y), left, right, strict=True)
    ]
    return op.shaped(y, dims)


def _same_shape(function: Binary, op: Network, a: Value, b: Value) -> Value:
    expect_rank(b, rank(a))
    # The zeros that start a recurrence have a batch of 1 here.
    dims = [
        other if own == 1 else own if other == 1 else op.dimensions.equate(own, other)
        for own, other in zip(op.dims(a), op.dims(b), strict=True)
    ]
    return op.shaped(_broadcast(function, op, a, b), dims)


def _with_scalar(
    function: Binary, op: Network, x: Value, *, scalar: float = 1, is_int: bool = True
) -> Value:
    if not is_int and not dtype_of(x).is_floating_point():
        x = op.cast(x, DataType.FLOAT)
    return _broadcast(function, op, x, op.scalar(scalar, x))


def _reversed(function: Binary) -> Binary:
    return lambda op, a, b: function(op, b, a)


def _register() -> None:
    for names, unary in _UNARY.items():
        operator(names)(partial(_unary, unary))
    for name, binary in _BINARY.items():
        same, broadcast = _MORE_NAMES.get(name, ("", ""))
        old = name.title().replace("_", "")
        operator(f"_{name} _{name.title()} {same}")(partial(_same_shape, binary))
        operator(f"broadcast_{name} {broadcast}")(partial(_broadcast, binary))
        operator(f"_{name}_scalar _{old}Scalar")(partial(_with_scalar, binary))
        if name in ("minus", "div", "mod", "power"):
            operator(f"_r{name}_scalar _R{old}Scalar")(partial(_with_scalar, _reversed(binary)))


_register()


@operator("add_n ElementWiseSum", ignoring="num_args")
def add_n(op: Network, first: Value, *others: Value) -> Value:
    return reduce(partial(_same_shape, _BINARY["plus"], op), others, first)


@operator("clip")
def clip(op: Network, x: Value, *, a_min: float, a_max: float) -> Value:
    return op.Clip(x, op.scalar(a_min, x), op.scalar(a_max, x))


@operator("smooth_l1", ignoring="is_int")
def smooth_l1(op: Network, x: Value, *, scalar: float = 1) -> Value:
    size, square = op.Abs(x), scalar**2
    near = op.Mul(op.Mul(x, x), op.scalar(square / 2, x))
    far = op.Sub(size, op.scalar(0.5 / square, x))
    return op.Where(op.Less(size, op.scalar(1 / square, x)), near, far)


@operator("where")
def where(op: Network, condition: Value, x: Value, y: Value) -> Value:
    op.expect(y, *op.dims(x))
    if rank(condition) == 1:
        op.expect(condition, op.dims(x)[0])
        condition = op.along(condition, 0, rank(x))
    else:
        op.expect(condition, *op.dims(x))
    return op.shaped(op.Where(_is_set(op, condition), x, y), op.dims(x))


@operator("Cast cast")
def cast(op: Network, x: Value, *, dtype: TypeName) -> Value:
    if dtype == "float16":
        x = op.cast(x, DataType.FLOAT16)  # For its rounding.
    return op.cast(x, computed_type(dtype))


@operator("amp_cast")
def mixed_precision_cast(op: Network, x: Value, *, dtype: TypeName) -> Value:
    return cast(op, x, dtype=dtype) if dtype_of(x).is_floating_point() else x


@operator("amp_multicast", ignoring="num_outputs cast_narrow")
def mixed_precision_casts(op: Network, *inputs: Value) -> Sequence[Value]:
    return inputs
