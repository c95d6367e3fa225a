"""Choosing each layer's bits and block size, by what its rounding does to the outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import onnx_ir as ir

from zoo.plugin import note
from zoo_plugins.passes.precision.base import in_steps, least_harmful
from zoo_plugins.passes.precision.blocks.layers import Layer, Weight, weights_in
from zoo_plugins.passes.precision.blocks.rounding import Form, round_blocks
from zoo_plugins.passes.precision.harm import Probe, completed
from zoo_plugins.passes.precision.stages import CannotRun, Values

_BLOCKS, _LARGE = (64, 32, 16), 128
_MOST_BITS = 6.0
"""For a weight on average, with its share of the scales."""
_BEARABLE, _RUINOUS = 0.06, 1e6
"""Harms are those of rounding to the nearest step. Calibration then removes over half."""
_LEFT_IN_SMALL_BLOCKS, _LEFT_IN_8_BITS = 0.8, 0.004


@dataclass(frozen=True)
class _Option:
    form: Form
    size: float
    harm: float


@dataclass(frozen=True)
class Blocks:
    """Which block sizes a layer may have. The larger they are, the faster and the coarser."""

    size: int | None = None
    """The user's."""
    for_speed: bool = True

    def narrow(self, layer: Layer) -> Form:
        """The largest block that needs no padding."""
        rows = layer[0].shape[0]
        return Form(4, self.size or next((size for size in _BLOCKS if rows % size == 0), 32))

    def wide(self, layer: Layer) -> Form:
        """onnxruntime's 8-bit kernel is so much faster in large blocks that some padding pays."""
        rows = layer[0].shape[0]
        is_large = self.for_speed and self.size is None and -rows % _LARGE <= rows / 8
        return Form(8, _LARGE if is_large else self.narrow(layer).block)


def choose_forms(
    model: ir.Model,
    layers: Sequence[Layer],
    feeds: Sequence[Mapping[str, Any]],
    share: float | None,
    blocks: Blocks,
) -> dict[Layer, Form]:
    """At most `share` of the weights get 4 bits, and the others 8."""
    forms = {layer: blocks.narrow(layer) for layer in layers}
    if share in (0, 1):
        return forms if share else {layer: blocks.wide(layer) for layer in layers}
    harms = harms_of(model, forms, feeds)
    if share is None:
        return _by_default({layer: _options(layer, harms[layer], blocks) for layer in layers})
    narrow = least_harmful({layer: weights_in(layer) for layer in layers}, share, harms)
    return {layer: forms[layer] if layer in narrow else blocks.wide(layer) for layer in layers}


def _options(layer: Layer, harm: float, blocks: Blocks) -> list[_Option]:
    """From the smallest to the largest."""
    plain, harm = blocks.narrow(layer), min(harm, _RUINOUS)
    forms = {plain: harm}
    if not (blocks.for_speed or blocks.size) and plain.block > 32:
        forms[Form(4, 32)] = harm * _LEFT_IN_SMALL_BLOCKS
    forms[blocks.wide(layer)] = harm * _LEFT_IN_8_BITS
    return [
        _Option(form, sum(form.size(*weight.shape) for weight in layer), left)
        for form, left in forms.items()
    ]


def _by_default(options: Mapping[Layer, list[_Option]]) -> dict[Layer, Form]:
    """The smallest plan whose harm is bearable, or else the least harmful one that fits.

    Each plan pays up to one price for the harm that a byte removes. A layer as large as a tied
    head may be worth more than all those that it crowds out, so it is also tried in 8 bits first.
    """
    largest = max(options, key=weights_in)
    prices = [
        (one.harm - other.harm) / (other.size - one.size) * (1 - 1e-9)
        for each in options.values()
        for one, other in combinations(each, 2)
    ]
    plans = [
        [min(each, key=lambda option: option.harm + price * option.size) for each in open_.values()]
        for open_ in (options, {**options, largest: options[largest][-1:]})
        for price in (_RUINOUS, *prices)
    ]
    room = max(_MOST_BITS / 8 * sum(map(weights_in, options)), sum(o.size for o in plans[0]))
    best = min(
        (plan for plan in plans if sum(option.size for option in plan) <= room),
        key=lambda plan: (max(sum(o.harm for o in plan), _BEARABLE), sum(o.size for o in plan)),
    )
    return {layer: option.form for layer, option in zip(options, best, strict=True)}


def harms_of(
    model: ir.Model, forms: Mapping[Layer, Form], feeds: Sequence[Mapping[str, Any]]
) -> dict[Layer, float]:
    uses = {layer: [u for weight in layer for u in _uses(weight, model.graph)] for layer in forms}
    harms = {}
    try:
        read = [value for layer in forms for value, _ in uses[layer]]
        probe = Probe(model, feeds, read, [node.outputs[0] for u in uses.values() for _, node in u])
        for layer, form in in_steps(forms.items(), "measuring what each layer's rounding costs"):
            errors: Values = {}
            for weight in layer:
                errors |= _errors(weight, form, probe.seen, model.graph)
            if errors:
                harms[layer] = probe.harm(errors)
    except CannotRun as error:
        note(f"the layers were not measured, as the graph does not run in parts: {error}")
    return completed(harms, {layer: weights_in(layer) for layer in forms})


def _uses(weight: Weight, graph: ir.Graph) -> list[tuple[ir.Value, ir.Node]]:
    """The nodes of the main graph that read it, each after its other input."""
    uses = [(p.x, p.node) for p in weight.products if p.node.op_type != "Attention"]
    uses += [(node.inputs[1], node) for node in weight.lookups if node.inputs[1] is not None]
    return [(value, node) for value, node in uses if node.graph is graph]


def _errors(weight: Weight, form: Form, seen: Values, graph: ir.Graph) -> Values:
    uses = [(seen[value], node) for value, node in _uses(weight, graph) if value in seen]
    if not uses:
        return {}
    matrix = weight.matrix()
    error = round_blocks(matrix, form).matrix()
    error -= matrix
    return {
        node.outputs[0]: error.T[given] if node.op_type == "Gather" else given @ error
        for given, node in uses
    }
