"""Graphs for backends, with their results from numpy."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from zoo._conformance.graphs import Values, floats
from zoo._verification.compare import Array


@dataclass(frozen=True)
class Case:
    text: str
    inputs: Values
    expected: Values
    weights: Mapping[str, Array] = field(default_factory=dict)


def relu(x: Array) -> Array:
    return np.asarray(np.maximum(x, 0))


def relu_case(
    shape: tuple[int, ...] = (2, 3), seed: int = 0, names: tuple[str, str] = ("x", "y")
) -> Case:
    (x, y), value = names, floats(*shape, seed=seed)
    kind = f"float{list(shape)}" if shape else "float"
    return Case(
        f"g ({kind} {x}) => ({kind} {y}) {{ {y} = Relu ({x}) }}", {x: value}, {y: relu(value)}
    )


_X, _ROWS, _W = floats(2, 3), floats(16, 32), floats(16, 32, seed=1)
_LARGE = np.array([2**20 + 1, -7], np.int64)


def _of_x(kind: str, nodes: str, y: Array | list[Array]) -> Case:
    return Case(f"g (float[2, 3] x) => ({kind} y) {{ {nodes} }}", {"x": _X}, {"y": y})


def _doubling(kind: str, x: Array) -> Case:
    return Case(f"g ({kind}[2] x) => ({kind}[2] y) {{ y = Add (x, x) }}", {"x": x}, {"y": x + x})


def _with_weights(kind: str, nodes: str, y: Array, w: Array) -> Case:
    return Case(
        f"g (float[16, 32] x) => ({kind} y) {{ {nodes} }}", {"x": _ROWS}, {"y": y}, {"w": w}
    )


TYPES = (
    relu_case(shape=()),
    relu_case(shape=(1, 3, 1)),
    relu_case(shape=(0, 3)),
    _doubling("int64", _LARGE),
    _doubling("int32", _LARGE.astype(np.int32)),
    _doubling("double", np.array([0.5, -3], np.float64)),
    _doubling("float16", np.array([0.5, -3], np.float16)),
    _of_x("bool[2, 3]", "r = Relu (x)  y = Greater (r, x)", _X < 0),
    _of_x("int64[2]", "y = Shape (x)", np.array([2, 3], np.int64)),
    _of_x("int64[2]", "y = ArgMax <axis = 1, keepdims = 0> (x)", _X.argmax(1).astype(np.int64)),
    _of_x("float", "y = ReduceMax <keepdims = 0> (x)", np.asarray(_X.max())),
    _of_x("seq(float[2, 3])", "r = Relu (x)  y = SequenceConstruct (x, r)", [_X, relu(_X)]),
)


def _wide(kind: str, nodes: str, x: Array, y: Array, **weights: Array) -> Case:
    result = {"int64": "int64", "float64": "double"}[y.dtype.name]
    text = f"g ({kind}[2] x) => ({result}{list(y.shape)} y) {{ {nodes} }}"
    return Case(text, {"x": x}, {"y": y}, weights)


_SMALL, _HALF_WAY, _HUGE = (np.array([3, n], np.int64) for n in (5, 2 * 10**9, 4 * 10**9))
_FINE, _ONES = np.array([1 + 2.0**-40, 0.1]), np.ones(2)

WIDE_VALUES = (
    _doubling("int64", _HUGE),
    _doubling("int64", _HALF_WAY),
    _wide("int64", "y = Add (x, w)", _SMALL, _SMALL + _HUGE, w=_HUGE),
    _wide("int64", "s = Mul (x, x)  y = Div (s, x)", _HALF_WAY, _HALF_WAY),
    _wide("int64", "y = ReduceSum (x)", _HUGE, _HUGE.sum(keepdims=True)),
    _wide("int64", "y = ReduceSum (x)", _SMALL + 2**60, np.array([2**61 + 8], np.int64)),
    _wide("float", "y = Cast <to = 7> (x)", _HUGE.astype(np.float32), _HUGE),
    _doubling("double", _FINE),
    _wide("double", "y = Mul (x, w)", _ONES, _FINE, w=_FINE),
    _wide("double", "y = Add (x, w)", _ONES, _ONES + 2.0**-40, w=_ONES * 2.0**-40),
)

OPERATORS = (
    _of_x("float[2, 3]", "y = LeakyRelu <alpha = 0.3> (x)", np.where(_X < 0, 0.3 * _X, _X)),
    _of_x("float[2, 3]", "y = Softmax <axis = 0> (x)", np.exp(_X) / np.exp(_X).sum(0)),
    _of_x("float[2, 2]", "y = Gemm <transB = 1, alpha = 2.0> (x, x)", 2 * _X @ _X.T),
    _of_x("float[2, 3]", "y = Transpose <perm = [0, 1]> (x)", _X),
    _of_x("float[4, 3]", "r = Relu (x)  y = Concat <axis = 0> (r, x)", np.vstack([relu(_X), _X])),
    _of_x("float[2, 3]", "r = Relu (x)  y = Sub (x, r)", _X - relu(_X)),
)

WEIGHTED = (
    _with_weights("float[16, 32]", "y = Add (x, w)", _ROWS + _W, _W),
    _with_weights("float[16, 16]", "y = MatMul (x, w)", _ROWS @ _W.T, _W.T),
    _with_weights("float[16, 32]", "y = Relu (w)", relu(_W), _W),
)
