"""A decoder's int8: weights behind DequantizeLinear, which runtimes fuse into the product.

A few channels of a language model's activations are far larger than the rest, and one scale for a
whole token costs it too much. onnxruntime turns this form into MatMulNBits, which has a scale for
every 32 values of an activation. To any other runtime it is standard ONNX.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from zoo.graph import nodes_under, opset_of
from zoo.plugin import calibration_inputs, kv_cache
from zoo_plugins.passes.precision.base import quietest
from zoo_plugins.passes.precision.blocks.choice import harms_of
from zoo_plugins.passes.precision.blocks.fitting import fit
from zoo_plugins.passes.precision.blocks.layers import Layer, Weight, layers_of, weights_in
from zoo_plugins.passes.precision.blocks.rounding import Form, Rounded
from zoo_plugins.passes.precision.editing import FLOAT, Editor
from zoo_plugins.passes.precision.products import complete, product_at

_PER_AXIS_SINCE = 13


def is_decoder(model: ir.Model) -> bool:
    """Inside a branch, onnxruntime would widen the weights anew at every step."""
    graph = model.graph
    return (
        opset_of(model) >= _PER_AXIS_SINCE
        and any(kv_cache.is_cache(str(value.name)) for value in graph.inputs)
        and not any(node.graph is not graph and product_at(node) for node in nodes_under(graph))
    )


def quantise_decoder(model: ir.Model, kept: set[ir.Node], share: float) -> bool:
    """Adds the nodes that it spares to `kept`."""
    layers = [layer for layer in layers_of(model, kept) if layer[0].products]
    forms = {layer: Form(8, block=layer[0].shape[0]) for layer in layers}
    feeds = calibration_inputs() if layers else ()
    sizes = {layer: weights_in(layer) for layer in layers}
    chosen: Sequence[Layer] = quietest(model, sizes, share, lambda: harms_of(model, forms, feeds))
    spared = (weight for layer in forms.keys() - set(chosen) for weight in layer)
    kept |= {product.node for weight in spared for product in weight.products}
    editor = Editor(model)
    for weight, rounded in fit(model, {layer: forms[layer] for layer in chosen}, feeds).items():
        _write(editor, weight, rounded)
    return bool(chosen)


def _write(editor: Editor, weight: Weight, rounded: Rounded) -> None:
    name = weight.value.name
    codes = editor.weight(f"{name}_int8", rounded.codes)
    scales = editor.weight(f"{name}_scale", rounded.scales[0])
    zeros = editor.weight(f"{name}_zero", rounded.zeros[0])
    for product in weight.products:
        op = partial(editor.add, product.node)
        matrix = op("DequantizeLinear", codes, scales, zeros, axis=1)
        complete(editor, product, op("MatMul", product.x, matrix))
    for node in weight.lookups:  # A tied table is the head's matrix, with a column for each token.
        op, sizes = partial(editor.add, node), partial(editor.constant, dtype=np.int64)
        ids = op("Reshape", node.inputs[1], sizes([-1]))
        picked, zero = (
            op("Cast", op("Gather", each, ids, axis=-1), to=FLOAT) for each in (codes, zeros)
        )
        columns = op("Mul", op("Sub", picked, zero), op("Gather", scales, ids))
        shape = op("Concat", op("Shape", node.inputs[1]), sizes([weight.shape[0]]), axis=0)
        editor.replace(node, op("Reshape", op("Transpose", columns, perm=[1, 0]), shape))
