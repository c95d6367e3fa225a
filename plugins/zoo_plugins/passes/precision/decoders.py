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
from zoo_plugins.passes.precision.base import Limits, quietest
from zoo_plugins.passes.precision.blocks.choice import harms_of
from zoo_plugins.passes.precision.blocks.fitting import fit
from zoo_plugins.passes.precision.blocks.layers import Layer, Weight, layers_of, weights_in
from zoo_plugins.passes.precision.blocks.rounding import Form, Rounded
from zoo_plugins.passes.precision.editing import FLOAT, Editor
from zoo_plugins.passes.precision.products import complete, product_at

_PER_AXIS_SINCE = 13


def is_decoder(model: ir.Model) -> bool:
    """onnxruntime would widen a shared weight, or one inside a branch, anew at every step."""
    graph = model.graph
    has_cache = any(kv_cache.is_cache(str(value.name)) for value in graph.inputs)
    if not has_cache or opset_of(model) < _PER_AXIS_SINCE:
        return False
    products = [product for node in nodes_under(graph) if (product := product_at(node))]
    is_shared = len({product.weight for product in products}) < len(products)
    return not is_shared and all(product.node.graph is graph for product in products)


def quantise_decoder(model: ir.Model, kept: set[ir.Node], limits: Limits) -> bool:
    """Adds the nodes that it spares to `kept`."""
    layers = [layer for layer in layers_of(model, kept) if layer[0].products]
    forms = {layer: Form(8, block=layer[0].shape[0]) for layer in layers}
    feeds = calibration_inputs() if layers else ()
    sizes = {layer: weights_in(layer) for layer in layers}
    chosen: Sequence[Layer] = quietest(model, sizes, limits, lambda: harms_of(model, forms, feeds))
    spared = (weight for layer in forms.keys() - set(chosen) for weight in layer)
    kept |= {product.node for weight in spared for product in weight.products}
    editor = Editor(model)
    for weight, rounded in fit(model, {layer: forms[layer] for layer in chosen}, feeds).items():
        _write(editor, weight, rounded)
    return bool(chosen)


def _write(editor: Editor, weight: Weight, rounded: Rounded) -> None:
    (product,), name = weight.products, weight.value.name
    parts = {"int8": rounded.codes, "scale": rounded.scales, "zero": rounded.zeros}
    op = partial(editor.add, product.node)
    if weight.lookups:
        # onnxruntime fuses only weights that nothing else reads, such as those that it has folded.
        table = [editor.weight(f"{name}_{part}", array.T) for part, array in parts.items()]
        flat = editor.constant([-1], np.int64)
        stored = [op("Transpose", table[0]), *(op("Reshape", each, flat) for each in table[1:])]
    else:
        arrays = (rounded.codes, rounded.scales[0], rounded.zeros[0])
        stored = [editor.weight(f"{name}_{p}", a) for p, a in zip(parts, arrays, strict=True)]
    complete(editor, product, op("MatMul", product.x, op("DequantizeLinear", *stored, axis=1)))
    for node in weight.lookups:
        op = partial(editor.add, node)
        codes, scales, zeros = (op("Gather", each, node.inputs[1]) for each in table)
        steps = op("Sub", op("Cast", codes, to=FLOAT), op("Cast", zeros, to=FLOAT))
        editor.replace(node, op("Mul", steps, scales))
