"""Weights in blocks of 4 bits, with 8 for the layers whose rounding costs the most."""

from typing import Literal

import onnx_ir as ir

from zoo.plugin import UsageError, calibration_inputs
from zoo_plugins.passes.precision.base import PrecisionPass, checked_share, tell_of_spared
from zoo_plugins.passes.precision.blocks.choice import Blocks, choose_forms
from zoo_plugins.passes.precision.blocks.conversion import store_in_blocks
from zoo_plugins.passes.precision.blocks.layers import layers_of, weights_in

_BLOCKS = (16, 32, 64, 128, 256)


class Int4(PrecisionPass):
    needs = "float32 weights that can be stored in 4 or 8 bits"
    oldest_opset = 11

    def __init__(
        self,
        share: float | None = None,
        block: int | None = None,
        favour: Literal["speed", "accuracy"] = "speed",
        keep: str = "",
    ) -> None:
        super().__init__(keep)
        if block is not None and block not in _BLOCKS:
            raise UsageError(f"int4 cannot take block={block}", "give a power of 2 from 16 to 256")
        self._share = None if share is None else checked_share("int4", share)
        self._blocks = Blocks(block, for_speed=favour == "speed")

    def convert(self, model: ir.Model, kept: set[ir.Node]) -> bool:
        layers = layers_of(model, kept)
        feeds = calibration_inputs() if layers else ()
        forms = choose_forms(model, layers, feeds, self._share, self._blocks) if layers else {}
        sizes = {layer: weights_in(layer) for layer in layers}
        tell_of_spared(model, sizes, [each for each in layers if forms[each].bits == 8], "8 bits")
        model.opset_imports.setdefault("", self.oldest_opset)
        return store_in_blocks(model, forms, feeds, kept)
