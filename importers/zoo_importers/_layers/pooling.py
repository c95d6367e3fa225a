"""sentence-transformers' modules: from a vector for each token to one for the sentence."""

from collections.abc import Callable

import onnx_ir as ir
from onnx_ir import Value

from zoo_importers._layers.activations import activate
from zoo_importers._layers.network import MASKED, Network, named
from zoo_importers._pretrained.sentence_modules import (
    TORCH_ACTIVATIONS,
    Dense,
    Normalize,
    SentenceModules,
)
from zoo_importers._pretrained.weights.collection import Weights


def sentence_embedding(
    net: Network,
    hidden: Value,
    width: int,
    modules: SentenceModules,
    open_weights: Callable[[str], Weights],
) -> Value:
    op = net.op
    with op.scope("pooling"):
        mask = op.Cast(net.inputs["attention_mask"], to=ir.DataType.FLOAT)
        pooled = [_pool(net, hidden, mask, mode) for mode in modules.pooling]
        x = op.Concat(*pooled, axis=1) if len(pooled) > 1 else pooled[0]
        width *= len(pooled)
    for index, step in enumerate(modules.steps, start=2):
        scope = f"{index}_{type(step).__name__}"
        with op.scope(scope):
            if isinstance(step, Normalize):
                x = op.Div(x, op.Max(op.ReduceL2(x, axes=[1]), net.constant(1e-12)))
                continue
            weights = open_weights(step.weights)
            if isinstance(step, Dense):
                x, width = _dense(net, x, width, step, weights, scope), step.out_features
            else:
                scale, bias = (
                    net.stored(f"{scope}.{name}", weights.take(name, (width,)))
                    for name in ("norm.weight", "norm.bias")
                )
                x = op.LayerNormalization(x, scale, bias, axis=-1, epsilon=1e-5)
            weights.check_all_explained()
    return named(x, "sentence_embedding", ["batch", width])


def _pool(net: Network, hidden: Value, mask: Value, mode: str) -> Value:
    op, const = net.op, net.constant
    if mode == "max":
        penalty = op.Mul(op.Sub(const(1.0), mask), const(MASKED))
        return op.ReduceMax(op.Add(hidden, op.Unsqueeze(penalty, const([2]))), axes=[1], keepdims=0)
    shares = op.Unsqueeze(_shares(net, mask, mode), const([1]))
    return op.Squeeze(op.MatMul(shares, hidden), const([1]))


def _shares(net: Network, mask: Value, mode: str) -> Value:
    """How much each token counts: [batch, sequence]."""
    op, const = net.op, net.constant

    def total(x: Value) -> Value:
        return op.Max(op.ReduceSum(x, const([1])), const(1.0))

    if mode == "mean":
        return op.Div(mask, total(mask))
    if mode == "mean_sqrt_len_tokens":
        return op.Div(mask, op.Sqrt(total(mask)))
    seen = op.CumSum(mask, const(1))
    if mode == "weightedmean":
        # A token's weight is its place, counted from the first that is not padding.
        places = op.Mul(op.CumSum(op.Min(seen, const(1.0)), const(1)), mask)
        return op.Div(places, total(places))
    wanted = const(1.0) if mode == "cls" else total(mask)
    return op.Mul(op.Cast(op.Equal(seen, wanted), to=ir.DataType.FLOAT), mask)


def _dense(net: Network, x: Value, width: int, dense: Dense, weights: Weights, scope: str) -> Value:
    def project(name: str) -> Value:
        matrix = weights.take(name, (dense.out_features, width))
        return net.op.MatMul(x, net.stored(f"{scope}.{name}", matrix, transposed=True))

    y = project("linear.weight")
    if dense.bias:
        bias = weights.take("linear.bias", (dense.out_features,))
        y = net.op.Add(y, net.stored(f"{scope}.linear.bias", bias))
    y = activate(net, y, TORCH_ACTIVATIONS[dense.activation])
    if dense.use_residual:
        y = net.op.Add(y, x if width == dense.out_features else project("residual.weight"))
    return y
