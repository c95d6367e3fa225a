"""Writing rounded weights as onnxruntime's MatMulNBits and GatherBlockQuantized."""

from functools import partial

import numpy as np
import onnx_ir as ir

from zoo.graph import constant_of, nodes_under
from zoo_plugins.passes.precision.blocks.layers import Weight
from zoo_plugins.passes.precision.blocks.rounding import Rounded
from zoo_plugins.passes.precision.editing import FLOAT, Array, Editor
from zoo_plugins.passes.precision.products import complete

DOMAIN = "com.microsoft"
_IN_INTEGERS = 4
"""The accuracy level at which onnxruntime rounds each block of an activation to 8 bits."""


def write(editor: Editor, weight: Weight, rounded: Rounded) -> None:
    bits, block, (rows, columns) = rounded.form.bits, rounded.form.block, weight.shape
    # The padding is met by zeros, or cut off.
    padded = np.pad(rounded.codes.T, [(0, 0), (0, -rows % block)])
    shape = (columns, -1, block * bits // 8) if weight.products else (columns, -1)
    name = weight.value.name
    codes = editor.weight(f"{name}_int{bits}", _packed(padded, bits).reshape(shape))
    scales = editor.weight(f"{name}_scale", rounded.scales.T)
    zeros = editor.weight(f"{name}_zero", _packed(rounded.zeros.T, bits))

    def add(before: ir.Node, op_type: str, *inputs: ir.Value | None, **more: int) -> ir.Value:
        node = editor.insert(before, op_type, inputs, {"bits": bits, "block_size": block, **more})
        node.domain = DOMAIN
        return node.outputs[0]

    for product in weight.products:
        inputs = (product.x, codes, scales, zeros)
        result = add(
            product.node, "MatMulNBits", *inputs, K=rows, N=columns, accuracy_level=_IN_INTEGERS
        )
        complete(editor, product, result)
    for node in weight.lookups:
        op, sizes = partial(editor.add, node), partial(editor.constant, dtype=np.int64)
        table = op("Reshape", codes, sizes([columns, -1])) if weight.products else codes
        read = (table, node.inputs[1], scales, zeros)
        result = add(node, "GatherBlockQuantized", *read, gather_axis=0, quantize_axis=1)
        if rows % block:
            result = op("Slice", result, sizes([0]), sizes([rows]), sizes([-1]))
        editor.replace(node, result)


def halve_scales(model: ir.Model) -> None:
    """Stores in float16 those that were chosen to fit it. onnxruntime widens them as it loads.

    Where it is told not to fold constants, its MatMulNBits gives zeros for constant codes with
    computed scales. So the codes are computed too, by a Reshape that is folded with the Cast.
    """
    editor, nodes = Editor(model), nodes_under(model.graph)
    readers = (n for n in nodes if n.op_type in ("MatMulNBits", "GatherBlockQuantized"))
    for scales in dict.fromkeys(node.inputs[2] for node in readers if node.domain == DOMAIN):
        tensor = constant_of(scales)
        if (
            scales is None
            or tensor is None
            or tensor.dtype != FLOAT
            or scales.graph is not model.graph
        ):
            continue
        halves = tensor.numpy().clip(-6e4, 6e4).astype(np.float16)
        if np.array_equal(halves, tensor.numpy()) and not scales.is_graph_output():
            stored = editor.weight(f"{scales.name}_float16", halves)
            widened = editor.add(model.graph[0], "Cast", stored, to=FLOAT)
            widened.type, widened.shape = scales.type, scales.shape
            for node in scales.consumers():
                if (
                    node.op_type == "MatMulNBits"
                    and (codes := constant_of(node.inputs[1])) is not None
                ):
                    shape = editor.constant(list(codes.shape.numpy()), np.int64)
                    node.replace_input_with(1, editor.add(node, "Reshape", node.inputs[1], shape))
            scales.replace_all_uses_with(widened)
    editor.drop_unused_constants()


def _packed(codes: Array, bits: int) -> Array:
    """Along each row, with the first of two codes in the low half of their byte."""
    if bits == 8:
        return codes
    even = np.pad(codes, [(0, 0), (0, codes.shape[1] % 2)])
    return np.asarray(even[:, ::2] | even[:, 1::2] << 4)
