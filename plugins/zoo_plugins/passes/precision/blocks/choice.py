"""Choosing each layer's bits and block size, by what its rounding does to the outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from zoo.plugin import note
from zoo_plugins.passes.precision.base import in_steps
from zoo_plugins.passes.precision.blocks.layers import Layer, Weight
from zoo_plugins.passes.precision.blocks.rounding import Form, round_blocks
from zoo_plugins.passes.precision.harm import Probe
from zoo_plugins.passes.precision.stages import CannotRun, Values

_BLOCKS = (64, 32, 16)
_MOST_SPARED, _BEARABLE = 0.4, 0.06
"""By default, layers keep 8 bits up to this share of the weights, or until this harm is left."""
_OF_HALF_THE_BLOCK = 0.2
"""The share of its error that a layer loses in blocks of half the size."""


def form_of(layer: Layer, bits: int, block: int | None = None) -> Form:
    """By default, the largest block that needs no padding."""
    rows = layer[0].shape[0]
    return Form(bits, block or next((size for size in _BLOCKS if rows % size == 0), 32))


def choose_forms(
    model: ir.Model,
    layers: Sequence[Layer],
    feeds: Sequence[Mapping[str, Any]],
    share: float | None,
    block: int | None,
) -> dict[Layer, Form]:
    """At most `share` of the weights get 4 bits, and the others 8."""
    forms = {layer: form_of(layer, 4, block) for layer in layers}
    if share in (0, 1):
        return forms if share else {layer: form_of(layer, 8, block) for layer in layers}
    harms = _harms(model, forms, feeds)
    sizes = {layer: sum(np.prod(weight.shape) for weight in layer) for layer in layers}
    total, spared, left, price = sum(sizes.values()), 0, dict(harms), 0.0
    for layer in sorted(layers, key=lambda layer: -harms[layer] / sizes[layer]):
        if share is not None:
            if total - spared <= share * total:
                break
        elif sum(left.values()) <= _BEARABLE:
            break
        elif spared + sizes[layer] > _MOST_SPARED * total:
            continue
        spared += sizes[layer]
        price = left.pop(layer) / _added(layer, forms[layer], wide := form_of(layer, 8, block))
        forms[layer] = wide
    for layer, harm in left.items():
        # Smaller blocks are bought where they remove more harm for a byte than the last layer did.
        finer = Form(4, max(forms[layer].block // 2, 32))
        is_open = spared and block is None and finer.block < forms[layer].block
        if is_open and harm * _OF_HALF_THE_BLOCK > price * _added(layer, forms[layer], finer):
            forms[layer] = finer
    return forms


def _added(layer: Layer, old: Form, new: Form) -> float:
    return sum(new.size(*weight.shape) - old.size(*weight.shape) for weight in layer)


def _harms(
    model: ir.Model, forms: Mapping[Layer, Form], feeds: Sequence[Mapping[str, Any]]
) -> dict[Layer, float]:
    """A layer that cannot be measured, as inside a branch, counts as a usual one of its size."""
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
    sizes = {layer: sum(float(np.prod(weight.shape)) for weight in layer) for layer in forms}
    usual = float(np.median([harms[layer] / sizes[layer] for layer in harms] or [1.0]))
    return {layer: harms.get(layer, usual * sizes[layer]) for layer in forms}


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
