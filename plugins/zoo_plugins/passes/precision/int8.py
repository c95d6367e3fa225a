"""Dynamic 8-bit quantisation: weights are rounded now, and activations as they arrive."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import onnx_ir as ir

from zoo.graph import nodes_under
from zoo.plugin import UsageError, calibration_inputs, note
from zoo_plugins.passes.precision.base import (
    Limits,
    PrecisionPass,
    checked_share,
    in_steps,
    quietest,
)
from zoo_plugins.passes.precision.convolutions.quantise import quantise_convolutions
from zoo_plugins.passes.precision.decoders import is_decoder, quantise_decoder
from zoo_plugins.passes.precision.editing import Editor
from zoo_plugins.passes.precision.encoding import Encoding, choose_encoding, error_of
from zoo_plugins.passes.precision.harm import Probe, completed
from zoo_plugins.passes.precision.integers import IntegerWriter
from zoo_plugins.passes.precision.products import Product, product_at, residual_of
from zoo_plugins.passes.precision.stages import CannotRun
from zoo_plugins.passes.precision.storage import store_in_bytes
from zoo_plugins.passes.precision.trial import observe

Feeds = Sequence[Mapping[str, Any]]
Group = tuple[Product, ...]
"""The products that read one activation."""


class Int8(PrecisionPass):
    needs = "float32 weights that can be stored in 8 bits"
    oldest_opset = 11

    def __init__(
        self, scale: str | None = None, share: float = 1.0, keep: str = "", spare: float = 0.0
    ) -> None:
        super().__init__(keep)
        if scale not in (None, "token", "tensor"):
            raise UsageError(f"int8 has no scale={scale}", "write scale=token or scale=tensor")
        self._scale, self._per_token = scale, scale != "tensor"
        self._limits = Limits(checked_share("int8", share), checked_share("int8", spare, "spare"))

    def convert(self, model: ir.Model, kept: set[ir.Node]) -> bool:
        is_static = quantise_convolutions(model, kept, calibration_inputs, self._limits.rounded)
        if self._scale is None and is_decoder(model):
            chosen = quantise_decoder(model, kept, self._limits)
        else:
            chosen = self._in_integers(model, kept)
        editor = Editor(model)
        if not (store_in_bytes(editor, nodes_under(model.graph), kept) or chosen or is_static):
            return False
        editor.drop_unused_constants()
        model.opset_imports.setdefault("", self.oldest_opset)
        return True

    def _in_integers(self, model: ir.Model, kept: set[ir.Node]) -> bool:
        """Real inputs are taken from the judge only where layers have to be chosen."""
        groups = _groups(model, kept)
        feeds = calibration_inputs() if groups and 0 < self._limits.rounded < 1 else ()
        encodings = self._encodings(model, groups, feeds)
        sizes = {group: sum(product.tensor.size for product in group) for group in groups}
        chosen = quietest(
            model,
            sizes,
            self._limits,
            lambda: completed(self._harms(model, encodings, feeds), sizes),
        )
        kept |= {product.node for group in encodings.keys() - set(chosen) for product in group}
        writer = IntegerWriter(Editor(model), per_token=self._per_token)
        for group in chosen:
            writer.rewrite(group, encodings[group])
        return bool(chosen)

    def _harms(
        self, model: ir.Model, encodings: Mapping[Group, Encoding], feeds: Feeds
    ) -> dict[Group, float]:
        groups = [
            group
            for group in encodings
            if all(p.node.graph is model.graph and p.node.op_type != "Attention" for p in group)
        ]
        results, harms = [product.node.outputs[0] for group in groups for product in group], {}
        try:
            probe = Probe(model, feeds, [group[0].x for group in groups], results)
            for group in in_steps(groups, "measuring what each layer's rounding costs"):
                if (x := probe.seen.get(group[0].x)) is not None:
                    added = partial(
                        error_of, x, encoding=encodings[group], per_token=self._per_token
                    )
                    harms[group] = probe.harm({p.node.outputs[0]: added(p.matrix()) for p in group})
        except CannotRun as error:
            note(f"the layers were not measured, as the graph does not run in parts: {error}")
        return harms

    def _encodings(
        self, model: ir.Model, groups: list[Group], feeds: Feeds
    ) -> dict[Group, Encoding]:
        residuals = {group: residual_of(group[0].node.outputs[0]) for group in groups}
        wanted = [*(group[0].x for group in groups), *filter(None, residuals.values())]
        seen = observe(model, wanted, feeds)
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
