"""Weights that are stored in 8 bits and used in float32: embeddings, convolutions and the like."""

from collections.abc import Set
from functools import partial

import onnx_ir as ir

from zoo.graph import constant_of
from zoo_plugins.passes.precision.editing import FLOAT, Editor
from zoo_plugins.passes.precision.rounding import round_channels

# The inputs that are weights, and for each the axis that gets a scale for every index.
_WEIGHTS = {
    "Attention": {1: 1},
    "Conv": {1: 0},
    "ConvTranspose": {1: 1},
    "EmbedLayerNormalization": {2: 0},
    "FusedConv": {1: 0},
    "FusedGemm": {1: 0},
    "FusedMatMul": {1: -1},
    "Gather": {0: 0},
    "Gemm": {0: 0, 1: 0},
    "GRU": {1: 1, 2: 1},
    "LSTM": {1: 1, 2: 1},
    "MatMul": {0: -2, 1: -1},
    "RNN": {1: 1, 2: 1},
}
# With fewer for each scale, there is little to save. Depthwise kernels are also the most sensitive.
_FEWEST_PER_SCALE = 16
_FEWEST_ROWS = 64


def store_in_bytes(editor: Editor, nodes: list[ir.Node], kept: Set[ir.Node]) -> bool:
    """Whether any weight of these nodes was converted."""
    stored: dict[tuple[ir.Value, int], tuple[ir.Value, ir.Value]] = {}
    for node in (node for node in nodes if node.domain in ("", "com.microsoft")):
        for index, axis in _WEIGHTS.get(node.op_type, {}).items():
            weight = node.inputs[index]
            if weight is None or not kept.isdisjoint(weight.consumers()):
                continue
            if (tensor := constant_of(weight)) is None or not _is_worthwhile(node, tensor, axis):
                continue
            if (weight, axis) not in stored:
                integers, scales = round_channels(tensor.numpy(), axis % len(tensor.shape))
                stored[weight, axis] = (
                    editor.weight(f"{weight.name}_int8", integers),
                    editor.weight(f"{weight.name}_scale", scales),
                )
            _read_from(editor, node, index, *stored[weight, axis])
    return bool(stored)


def is_table(node: ir.Node) -> bool:
    """Whether it looks up whole rows of a matrix of weights."""
    if (node.domain, node.op_type) != ("", "Gather"):
        return False
    tensor = constant_of(node.inputs[0])
    return tensor is not None and len(tensor.shape) == 2 and _is_worthwhile(node, tensor, 0)


def _is_worthwhile(node: ir.Node, tensor: ir.TensorProtocol, axis: int) -> bool:
    shape = tensor.shape.numpy()
    if tensor.dtype != ir.DataType.FLOAT or len(shape) < 2 or not tensor.size:
        return False
    if node.op_type == "Gather" and (node.attributes.get_int("axis") or shape[0] < _FEWEST_ROWS):
        return False
    # A table with huge values is a mask, whose small values would be lost.
    values = tensor.numpy()
    is_usual = bool(values.max() < 1e4 and values.min() > -1e4)
    return tensor.size >= _FEWEST_PER_SCALE * shape[axis] and is_usual


def _read_from(
    editor: Editor, node: ir.Node, index: int, integers: ir.Value, scales: ir.Value
) -> None:
    op = partial(editor.add, node)
    if node.op_type == "Gather":
        rows, row_scales = (op("Gather", table, node.inputs[1]) for table in (integers, scales))
        editor.replace(node, op("Mul", op("Cast", rows, to=FLOAT), row_scales))
    else:
        # onnxruntime folds this as it loads. It would run a DequantizeLinear every time.
        node.replace_input_with(index, op("Mul", op("Cast", integers, to=FLOAT), scales))
