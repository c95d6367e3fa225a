"""Multi-head attention and its masks."""

import math
from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir import Value

from zoo_importers._layers.network import MASKED, Network


@dataclass(frozen=True)
class RelativePositions:
    """Learned embeddings of the distance from each query to each key."""

    embeddings: Value
    """[query, 1, key, head size]"""
    also_for_keys: bool
    scaled: bool
    """Whether their scores are divided like the others, by the root of the head size."""


def padding_bias(net: Network) -> Value:
    """What to add to the scores so that padding is not attended to: [batch, 1, 1, key]."""
    op, const = net.op, net.constant
    with op.scope("mask"):
        mask = op.Unsqueeze(op.Unsqueeze(net.inputs["attention_mask"], const([1])), const([2]))
        return _bias(net, mask)


def causal_bias(net: Network) -> Value:
    """What to add to the scores so that later tokens are not attended to: [query, key]."""
    with net.op.scope("mask"):
        keys = net.positions()
        return _bias(net, net.op.LessOrEqual(keys, net.op.Unsqueeze(keys, net.constant([1]))))


def distances(net: Network, max_length: int) -> Value:
    """The row of a table of relative positions for each pair of tokens: [query, 1, key]."""
    with net.op.scope("distances"):
        keys = net.positions()
        queries = net.op.Unsqueeze(keys, net.constant([1, 2]))
        return net.op.Add(net.op.Sub(queries, keys), net.constant(max_length - 1))


def attend(
    net: Network,
    query: Value,
    key: Value,
    value: Value,
    bias: Value,
    *,
    heads: int,
    head_size: int,
    relative: RelativePositions | None = None,
) -> Value:
    """Scaled dot-product attention over projections of shape [batch, sequence, width]."""
    op, const = net.op, net.constant
    query, key, value = (
        op.Reshape(x, const([0, 0, heads, head_size])) for x in (query, key, value)
    )
    scores = op.MatMul(op.Transpose(query, perm=[0, 2, 1, 3]), op.Transpose(key, perm=[0, 2, 3, 1]))
    root = const(math.sqrt(head_size))
    scores = op.Div(scores, root)
    if relative is not None:
        extra = _relative_scores(net, query, key, relative)
        scores = op.Add(scores, op.Div(extra, root) if relative.scaled else extra)
    shares = op.Softmax(op.Add(scores, bias), axis=3)
    context = op.MatMul(shares, op.Transpose(value, perm=[0, 2, 1, 3]))
    return op.Reshape(op.Transpose(context, perm=[0, 2, 1, 3]), const([0, 0, heads * head_size]))


def _bias(net: Network, allowed: Value) -> Value:
    blocked = net.op.Sub(net.constant(1.0), net.op.Cast(allowed, to=ir.DataType.FLOAT))
    return net.op.Mul(blocked, net.constant(MASKED))


def _relative_scores(net: Network, query: Value, key: Value, relative: RelativePositions) -> Value:
    """Each token has its own matrix of distances, so the sequence becomes the outer axis."""
    op = net.op

    def scores(x: Value, embeddings_order: list[int], result_order: list[int]) -> Value:
        embeddings = op.Transpose(relative.embeddings, perm=embeddings_order)
        product = op.MatMul(op.Transpose(x, perm=[1, 0, 2, 3]), embeddings)
        return op.Transpose(product, perm=result_order)

    of_queries = scores(query, [0, 1, 3, 2], [1, 2, 0, 3])
    if not relative.also_for_keys:
        return of_queries
    return op.Add(of_queries, scores(key, [2, 1, 3, 0], [1, 2, 3, 0]))
