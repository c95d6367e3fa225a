"""Putting a graph's layers in blocks, once their forms are chosen."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

import onnx_ir as ir

from zoo.graph import nodes_under
from zoo_plugins.passes.fusion.block_products import FuseBlockProducts
from zoo_plugins.passes.fusion.decoder import FuseDecoder
from zoo_plugins.passes.precision.blocks.fitting import fit
from zoo_plugins.passes.precision.blocks.layers import Layer
from zoo_plugins.passes.precision.blocks.rounding import Form
from zoo_plugins.passes.precision.blocks.writing import DOMAIN, halve_scales, write
from zoo_plugins.passes.precision.editing import Editor
from zoo_plugins.passes.precision.storage import store_in_bytes


def store_in_blocks(
    model: ir.Model,
    forms: Mapping[Layer, Form],
    feeds: Sequence[Mapping[str, Any]],
    kept: Set[ir.Node],
) -> bool:
    """Other weights, such as those of convolutions, get 8 bits. False if there are none at all."""
    rounded, editor = fit(model, forms, feeds), Editor(model)
    for weight in list(rounded):
        write(editor, weight, rounded.pop(weight))
    if not (store_in_bytes(editor, nodes_under(model.graph), kept) or forms):
        return False
    editor.drop_unused_constants()
    if forms:
        model.opset_imports.setdefault(DOMAIN, 1)
        FuseDecoder()(model)
        FuseBlockProducts()(model)
        halve_scales(model)
    return True
