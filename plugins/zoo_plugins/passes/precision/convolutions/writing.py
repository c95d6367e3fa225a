"""Writing layers between QuantizeLinear and DequantizeLinear, which runtimes fuse with them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx_ir as ir

from zoo_plugins.passes.precision.convolutions.grids import Grid, Kernel
from zoo_plugins.passes.precision.convolutions.layers import Layer
from zoo_plugins.passes.precision.editing import Array, Editor


@dataclass(frozen=True)
class Rounding:
    grids: Mapping[ir.Value, Grid]
    balances: Mapping[ir.Value, Array]
    """What a value is divided by before it is rounded, in a shape that broadcasts."""
    kernels: Mapping[ir.Node, Kernel]


def write(editor: Editor, layers: Sequence[Layer], rounding: Rounding) -> None:
    """Whatever else reads a layer's result gets it in float32, under the old name."""
    in_bytes: dict[ir.Value, list[ir.Value]] = {}

    def rounded(node: ir.Node, result: ir.Value, value: ir.Value) -> list[ir.Value]:
        grid = rounding.grids[value]
        scale = editor.weight(f"{value.name}_scale", np.array(grid.scale, np.float32))
        zero_point = editor.constant(grid.zero_point, np.uint8)
        return [editor.add(node, "QuantizeLinear", result, scale, zero_point), scale, zero_point]

    for layer in layers:
        node, op = layer.node, partial(editor.add, layer.node)
        for x in (x for x in layer.inputs if x not in in_bytes):
            in_bytes[x] = rounded(node, _scaled(editor, node, x, 1 / rounding.balances[x]), x)
        inputs = [op("DequantizeLinear", *in_bytes[x]) for x in layer.inputs]
        if (kernel := rounding.kernels.get(node)) is not None:
            bias_scales = kernel.scales * np.float32(rounding.grids[layer.inputs[0]].scale)
            inputs.append(_stored(editor, node, "weight", kernel.weight, kernel.scales))
            inputs.append(_stored(editor, node, "bias", kernel.bias, bias_scales))
        result = editor.insert(node, node.op_type, inputs, dict(node.attributes)).outputs[0]
        in_bytes[layer.output] = rounded(node, result, layer.output)

    # The last goes first, so that only the readers in float32 are left.
    for layer in reversed(layers):
        last, output, graph = layer.nodes[-1], layer.output, layer.node.graph
        if output.uses() or output.is_graph_output():
            result = editor.add(last, "DequantizeLinear", *in_bytes[output])
            editor.replace(last, _scaled(editor, last, result, rounding.balances[output]))
        assert graph is not None
        graph.remove([node for node in layer.nodes if node.graph is not None], safe=True)


def _scaled(editor: Editor, node: ir.Node, value: ir.Value, factors: Array) -> ir.Value:
    if (factors == 1).all():
        return value
    return editor.add(node, "Mul", value, editor.weight(f"{node.name}_balance", factors))


def _stored(editor: Editor, node: ir.Node, role: str, integers: Array, scales: Array) -> ir.Value:
    arrays = {"": integers, "_scale": scales, "_zero": np.zeros(len(scales), integers.dtype)}
    inputs = [editor.weight(f"{node.name}_{role}{end}", array) for end, array in arrays.items()]
    return editor.add(node, "DequantizeLinear", *inputs, axis=0)
