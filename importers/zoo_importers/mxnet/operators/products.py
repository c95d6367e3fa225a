"""Dense layers, matrix products and GluonNLP's interleaved attention."""

import math
from functools import reduce
from typing import Literal

from onnx_ir import Value

from zoo_importers.mxnet.network import (
    Network,
    Size,
    axis_of,
    dtype_of,
    expect_rank,
    rank,
)
from zoo_importers.mxnet.operators.table import (
    needed,
    operator,
)


@operator("FullyConnected")
def fully_connected(
    op: Network,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    num_hidden: int,
    no_bias: bool = False,
    flatten: bool = True,
) -> Value:
    op.expect_weight(weight, num_hidden, None)
    if bias is not None and op.dims(bias) == [num_hidden, 1]:  # That of a sparse layer.
        bias = op.reshape(bias, num_hidden)
    op.expect_weight(bias, num_hidden)
    x = op.flatten(x) if flatten else x
    op.expect(weight, num_hidden, op.dims(x)[-1])
    biases = [] if no_bias else [needed(bias)]
    if rank(x) == 2:
        return op.Gemm(x, weight, *biases, transB=1)
    return reduce(op.Add, biases, op.MatMul(x, op.transpose(weight, 1, 0)))


@operator("dot", ignoring="forward_stype")
def dot(
    op: Network, a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False
) -> Value:
    if transpose_a:
        a = op.transpose(a, *range(1, rank(a)), 0)
    if transpose_b:
        b = op.transpose(b, rank(b) - 1, *range(rank(b) - 1))
    op.dimensions.equate(op.dims(a)[-1], op.dims(b)[0])
    y = op.MatMul(a, op.flatten(b))
    return y if rank(b) == 2 else op.reshape(y, *([*op.sizes(a)[:-1], *op.sizes(b)[1:]] or [1]))


@operator("batch_dot", ignoring="forward_stype")
def batch_dot(
    op: Network, a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False
) -> Value:
    expect_rank(a, 3, 4, 5)
    return gemm2(op, a, b, transpose_a=transpose_a, transpose_b=transpose_b)


@operator("_linalg_gemm2 linalg_gemm2")
def gemm2(
    op: Network,
    a: Value,
    b: Value,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1,
    axis: Literal[-2] = -2,
) -> Value:
    a = op.swap(a, -1, -2) if transpose_a else a
    b = op.swap(b, -1, -2) if transpose_b else b
    dims = op.dims(a)
    op.expect(b, *dims[:-2], dims[-1], None)
    y = op.shaped(op.MatMul(a, b), [*op.dims(a)[:-1], op.dims(b)[-1]])
    return y if alpha == 1 else op.Mul(y, op.scalar(alpha, y))


@operator("_contrib_div_sqrt_dim")
def div_sqrt_dim(op: Network, x: Value) -> Value:
    if isinstance(width := op.sizes(x)[-1], int):
        return op.Div(x, op.scalar(math.sqrt(width), x))
    return op.Div(x, op.Sqrt(op.cast(op.vector(width), dtype_of(x))))


@operator("_contrib_interleaved_matmul_selfatt_qk")
def self_attention_scores(op: Network, packed: Value, *, heads: int) -> Value:
    return _scores(op, _part(op, packed, heads, 0, of=3), _part(op, packed, heads, 1, of=3))


@operator("_contrib_interleaved_matmul_selfatt_valatt")
def self_attention_values(op: Network, packed: Value, weights: Value, *, heads: int) -> Value:
    values = _part(op, packed, heads, 2, of=3)
    return _attended(op, weights, values, op.sizes(packed)[0], op.sizes(packed)[1], heads)


@operator("_contrib_interleaved_matmul_encdec_qk")
def cross_attention_scores(op: Network, queries: Value, packed: Value, *, heads: int) -> Value:
    op.expect(queries, None, op.dims(packed)[axis_of(packed, 1)], None)
    return _scores(op, _part(op, queries, heads, 0, of=1), _part(op, packed, heads, 0, of=2))


@operator("_contrib_interleaved_matmul_encdec_valatt")
def cross_attention_values(op: Network, packed: Value, weights: Value, *, heads: int) -> Value:
    expect_rank(weights, 3)
    values = _part(op, packed, heads, 1, of=2)
    return _attended(op, weights, values, op.sizes(weights)[1], op.sizes(packed)[1], heads)


def _part(op: Network, packed: Value, heads: int, index: int, *, of: int) -> Value:
    """From [length, batch, heads * parts * width], one part as [batch * heads, length, width]."""
    expect_rank(packed, 3)
    op.dimensions.name(op.dims(packed), "sequence", "batch")
    length, batch, features = op.sizes(packed)
    parts = op.reshape(packed, length, op.times(batch, heads), of, op.over(features, heads * of))
    return op.transpose(op.Gather(parts, op.constant(index), axis=2), 1, 0, 2)


def _scores(op: Network, queries: Value, keys: Value) -> Value:
    return op.MatMul(div_sqrt_dim(op, queries), op.transpose(keys, 0, 2, 1))


def _attended(
    op: Network, weights: Value, values: Value, length: Size, batch: Size, heads: int
) -> Value:
    expect_rank(weights, 3)
    mixed = op.transpose(op.MatMul(weights, values), 1, 0, 2)
    return op.reshape(mixed, length, batch, op.times(op.sizes(values)[2], heads))
