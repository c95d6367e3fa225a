"""Dynamic 8-bit quantisation: weights are rounded now, and activations as they arrive."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import onnx_ir as ir

from zoo.graph import nodes_under
from zoo.plugin import UsageError, calibration_inputs
from zoo_plugins.passes.precision.base import PrecisionPass
from zoo_plugins.passes.precision.convolutions.quantise import quantise_convolutions
from zoo_plugins.passes.precision.editing import Editor
from zoo_plugins.passes.precision.encoding import Encoding, choose_encoding
from zoo_plugins.passes.precision.integers import IntegerWriter
from zoo_plugins.passes.precision.products import Product, product_at, residual_of
from zoo_plugins.passes.precision.storage import store_in_bytes
from zoo_plugins.passes.precision.trial import observe

Group = tuple[Product, ...]
"""The products that read one activation."""


class Int8(PrecisionPass):
    needs = "float32 weights that can be stored in 8 bits"
    oldest_opset = 11

    def __init__(self, scale: str = "token", share: float = 1.0, keep: str = "") -> None:
        super().__init__(keep)
        if scale not in ("token", "tensor"):
            raise UsageError(f"int8 has no scale={scale}", "write scale=token or scale=tensor")
        if isinstance(share, bool) or not isinstance(share, int | float) or not 0 <= share <= 1:
            raise UsageError(f"int8 cannot take share={share}", "give a number from 0 to 1")
        self._per_token = scale == "token"
        self._share = share

    def convert(self, model: ir.Model, kept: set[ir.Node]) -> bool:
        is_static = quantise_convolutions(model, kept, calibration_inputs, self._share)
        encodings = self._encodings(model, _groups(model, kept))
        chosen = _quietest(encodings, self._share)
        kept |= {product.node for group in encodings.keys() - set(chosen) for product in group}

        editor = Editor(model)
        writer = IntegerWriter(editor, per_token=self._per_token)
        for group in chosen:
            writer.rewrite(group, encodings[group])
        if not (store_in_bytes(editor, nodes_under(model.graph), kept) or chosen or is_static):
            return False
        editor.drop_unused_constants()
        model.opset_imports.setdefault("", self.oldest_opset)
        return True

    def _encodings(self, model: ir.Model, groups: list[Group]) -> dict[Group, Encoding]:
        residuals = {group: residual_of(group[0].node.outputs[0]) for group in groups}
        wanted = [*(group[0].x for group in groups), *filter(None, residuals.values())]
        seen = observe(model, wanted)
        # Balancing a shared matrix differently for each use would store it many times.
        uses = Counter(product.weight for group in groups for product in group)
        return {
            group: choose_encoding(
                seen[group[0].x],
                [product.matrix() for product in group],
                seen.get(residual) if (residual := residuals[group]) else None,
                per_token=self._per_token,
                may_balance=all(uses[product.weight] == 1 for product in group),
            )
            if group[0].x in seen
            else Encoding()
            for group in groups
        }


def _groups(model: ir.Model, kept: set[ir.Node]) -> list[Group]:
    groups: dict[object, list[Product]] = defaultdict(list)
    for node in nodes_under(model.graph):
        if node not in kept and (product := product_at(node)) is not None:
            groups[product.x, node.graph].append(product)
    return [tuple(products) for products in groups.values()]


def _quietest(encodings: Mapping[Group, Encoding], share: float) -> list[Group]:
    """At most this share of the work: the groups that add the least noise for the work in them."""
    work = {group: sum(product.tensor.size for product in group) for group in encodings}
    left, chosen = share * sum(work.values()), set()
    for group in sorted(encodings, key=lambda group: encodings[group].noise / work[group]):
        if work[group] <= left:
            left -= work[group]
            chosen.add(group)
    return [group for group in encodings if group in chosen]
