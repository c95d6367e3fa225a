"""Products of matrices, attention and normalisation."""

import numpy as np
import onnx_ir as ir

from zoo_importers.coreml.program.calls import Call, Converter


def _transposed(call: Call, name: str, flip: bool = True) -> ir.Value:
    operand, rank = call.operand(name), call.rank(name)
    if not flip or rank < 2:
        return call[name]
    if operand.array is not None:
        return call.weight(operand.array.swapaxes(-1, -2))
    return call.op.Transpose(call[name], perm=[*range(rank - 2), rank - 1, rank - 2])


def _linear(call: Call) -> ir.Value:
    product = call.op.MatMul(call["x"], _transposed(call, "weight"))
    return call.op.Add(product, call["bias"]) if "bias" in call else product


def _matmul(call: Call) -> ir.Value:
    return call.op.MatMul(
        *(_transposed(call, name, call.item(f"transpose_{name}", False)) for name in "xy")
    )


def _einsum(call: Call) -> ir.Value:
    return call.op.Einsum(*call.values("values"), equation=call.item("equation"))


def _attention(call: Call) -> ir.Value:
    op = call.op
    scores = op.MatMul(call["query"], _transposed(call, "key"))
    scores = op.Mul(scores, call.number(call.fixed_size("query", -1) ** -0.5))
    if "attn_mask" in call and call.operand("attn_mask").dtype == ir.DataType.BOOL:
        scores = op.Where(call["attn_mask"], scores, call.number(np.finfo(np.float32).min))
    elif "attn_mask" in call:
        scores = op.Add(scores, call["attn_mask"])
    return op.MatMul(op.Softmax(scores, axis=-1), call["value"])


def _gamma_and_beta(call: Call, shape: list[int]) -> list[ir.Value]:
    return [
        call.weight(call.array(name, np.full(shape, neutral, np.float32)).reshape(shape))
        for name, neutral in (("gamma", 1), ("beta", 0))
    ]


def _epsilon(call: Call) -> float:
    return float(call.item("epsilon", 1e-5))


def _batch_norm(call: Call) -> ir.Value:
    affine = _gamma_and_beta(call, [call.array("mean").size])
    return call.op.BatchNormalization(
        call["x"], *affine, call["mean"], call["variance"], epsilon=_epsilon(call)
    )


def _instance_norm(call: Call) -> ir.Value:
    affine = _gamma_and_beta(call, [call.fixed_size("x", 1)])
    return call.op.InstanceNormalization(call["x"], *affine, epsilon=_epsilon(call))


def _layer_norm(call: Call) -> ir.Value:
    op, x, shape, rank = call.op, call["x"], call.operand("x").shape, call.rank()
    axes = sorted(axis % rank for axis in call.items("axes", range(rank)))
    sizes = [size for size in shape[axes[0] :] if size is not None]
    if len(axes) == len(sizes) == rank - axes[0]:
        affine = _gamma_and_beta(call, sizes)
        return op.LayerNormalization(x, *affine, axis=axes[0] - rank, epsilon=_epsilon(call))
    centred = op.Sub(x, op.ReduceMean(x, axes=axes))
    variance = op.ReduceMean(op.Mul(centred, centred), axes=axes)
    result = op.Div(centred, op.Sqrt(op.Add(variance, call.number(_epsilon(call)))))
    others = tuple(axis for axis in range(rank) if axis not in axes)
    for name, apply in (("gamma", op.Mul), ("beta", op.Add)):
        if name in call:
            result = apply(result, call.weight(np.expand_dims(call.array(name), others)))
    return result


def _l2_norm(call: Call) -> ir.Value:
    op, x = call.op, call["x"]
    squares = op.ReduceSumSquare(x, axes=[-3, -2, -1])
    return op.Div(x, op.Sqrt(op.Add(squares, call.number(call.item("epsilon", 1e-6)))))


def _local_response_norm(call: Call) -> ir.Value:
    """onnxruntime's LRN takes only pictures and odd sizes, so the channels are pooled."""
    op, x, size = call.op, call["x"], call.item("size")
    squares = op.Reshape(op.Mul(x, x), call.ints(0, 1, call.size("x", 1), -1))
    pads = [size // 2, 0, (size - 1) // 2, 0]
    means = op.AveragePool(squares, kernel_shape=[size, 1], pads=pads, count_include_pad=1)
    scaled = op.Mul(op.Reshape(means, op.Shape(x)), call.number(call.item("alpha", 1e-4)))
    base = op.Add(scaled, call.number(call.item("k", 1.0)))
    return op.Div(x, op.Pow(base, call.number(call.item("beta", 0.75))))


CONVERTERS: dict[str, Converter] = {
    "batch_norm": _batch_norm,
    "einsum": _einsum,
    "instance_norm": _instance_norm,
    "l2_norm": _l2_norm,
    "layer_norm": _layer_norm,
    "linear": _linear,
    "local_response_norm": _local_response_norm,
    "matmul": _matmul,
    "scaled_dot_product_attention": _attention,
}
