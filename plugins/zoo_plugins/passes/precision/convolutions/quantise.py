"""From a float32 network and real inputs to one in integers."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from zoo.graph import opset_of
from zoo.plugin import note
from zoo_plugins.passes.opset.model import Opset
from zoo_plugins.passes.precision.convolutions.activations import Activation, Feeds, sample
from zoo_plugins.passes.precision.convolutions.balance import balances
from zoo_plugins.passes.precision.convolutions.grids import Grid, grid_for, kernel_for
from zoo_plugins.passes.precision.convolutions.layers import (
    Layer,
    candidates,
    in_integers,
    is_convolutional,
    values_of,
)
from zoo_plugins.passes.precision.convolutions.sensitivity import costs
from zoo_plugins.passes.precision.convolutions.writing import Rounding, write
from zoo_plugins.passes.precision.editing import Editor

Seen = Mapping[ir.Value, Activation]

_SCALES_BY_CHANNEL_SINCE = 13
# A layer with this many times the average error is spared unasked.
_EXCESSIVE = 3
# What is spent on ranking the layers: three pictures for a ResNet-50.
_MULTIPLICATIONS, _MOST_INPUTS = 7e11, 8


def quantise_convolutions(
    model: ir.Model, kept: set[ir.Node], inputs: Callable[[], Feeds], share: float = 1.0
) -> bool:
    """At most `share` of the convolutions' work goes to integers. The others join `kept`.

    Says whether any runs in integers now, which takes a convolutional graph and real `inputs`.
    """
    if not is_convolutional(model.graph) or not in_integers(candidates(model.graph, kept)):
        return False
    if not (feeds := inputs()):
        note("with no real input to calibrate on, convolutions are smaller and no faster")
        return False
    if opset_of(model) < _SCALES_BY_CHANNEL_SINCE:
        names = {node.name for node in kept}
        Opset(version=_SCALES_BY_CHANNEL_SINCE)(model)
        kept |= {node for node in model.graph.all_nodes() if node.name in names}
    possible = candidates(model.graph, kept)
    try:
        seen = sample(model, values_of(in_integers(possible)), feeds)
    except Exception as error:  # onnxruntime's errors share no base class.
        reason = str(error).strip().partition("\n")[0][:200]
        note(f"convolutions are smaller and no faster, as calibration does not run: {reason}")
        return False
    # No grid holds an infinity, and a value that is always zero says nothing of its range.
    usable = {value for value, each in seen.items() if 0 < each.peaks.max() < np.inf}
    possible = [layer for layer in possible if usable.issuperset(values_of([layer]))]
    if layers := in_integers(possible):
        layers = in_integers(possible, _costliest(model, layers, seen, feeds, 1 - share))
    editor = Editor(model)
    write(editor, layers, _rounding(layers, seen))
    editor.drop_unused_constants()
    kept |= {node for node in model.graph if _is_a_float_convolution(node)}
    return bool(layers)


def _rounding(layers: Sequence[Layer], seen: Seen) -> Rounding:
    factors = balances(layers, {value: seen[value] for value in values_of(layers)})
    grids: dict[ir.Value, Grid] = {}
    kernels = {}
    for layer in layers:
        x, y = layer.inputs[0], layer.output
        grids |= {v: grid_for(seen[v] / factors[v]) for v in layer.inputs if v not in grids}
        if layer.node.op_type == "MaxPool":  # It only picks among its input's bytes.
            grids[y] = grids[x]
        else:
            grids[y] = grid_for(seen[y] / factors[y], layer.limits[1])
        if layer.weight is not None:
            balanced = seen[x] / factors[x]
            kernels[layer.node] = kernel_for(layer, balanced, grids[x], factors[x], factors[y])
    shaped = {v: each.reshape(-1, *[1] * (seen[v].rank - 2)) for v, each in factors.items()}
    return Rounding(grids, shaped, kernels)


def _costliest(
    model: ir.Model, layers: Sequence[Layer], seen: Seen, feeds: Feeds, spare: float
) -> set[ir.Node]:
    """The convolutions that cost far more accuracy than most, then the most for their work."""
    work = {x.node: x.weight.size * seen[x.output].places for x in layers if x.weight is not None}
    convolutions, all_work = [layer for layer in layers if layer.node in work], sum(work.values())
    count = int(np.clip(_MULTIPLICATIONS / all_work / len(work), 1, _MOST_INPUTS))
    some = feeds[:: max(1, len(feeds) // count)][:count]
    errors = dict(zip(work, costs(model, convolutions, _rounding(layers, seen), some), strict=True))
    excessive = _EXCESSIVE * sum(errors.values()) / len(errors)
    spared = {node for node in work if errors[node] > excessive}
    left = spare * all_work - sum(work[node] for node in spared)
    for node in sorted(work, key=lambda node: -errors[node] / work[node]):
        if left > 0 and node not in spared:
            left -= work[node]
            spared.add(node)
    return spared


def _is_a_float_convolution(node: ir.Node) -> bool:
    source = node.inputs[1].producer() if node.op_type == "Conv" and node.inputs[1] else None
    return node.op_type == "Conv" and (source is None or source.op_type != "DequantizeLinear")
