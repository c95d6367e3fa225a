"""Evening out an activation's channels, which all have to share one scale.

A channel is divided by a factor where it is made, and multiplied by it where it is read. Both go
into the weights of convolutions, so they cost nothing at run time.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from zoo_plugins.passes.precision.convolutions.activations import Activation
from zoo_plugins.passes.precision.convolutions.grids import noise_of
from zoo_plugins.passes.precision.convolutions.layers import Layer, values_of
from zoo_plugins.passes.precision.editing import Array
from zoo_plugins.passes.precision.rounding import TINY

# Scaling all inputs of these scales the result alike.
_HOMOGENEOUS = frozenset({"Add", "LeakyRelu", "MaxPool"})
_POWERS = (0.0, 0.25, 0.5, 0.75, 1.0)
# A channel that is quiet in the sample may not be on other inputs.
_QUIET = 0.5


def balances(layers: Sequence[Layer], seen: Mapping[ir.Value, Activation]) -> dict[ir.Value, Array]:
    """The factors for each value. Those that are added to each other have the same."""
    found: dict[ir.Value, Array] = {}
    for family in _families(layers):
        members = [value for value in seen if value in family]
        peaks = [seen[value].peaks for value in members]
        own = [layer for layer in layers if not family.isdisjoint([*layer.inputs, layer.output])]
        if len({each.shape for each in peaks}) > 1 or not all(_allows(x, family) for x in own):
            found |= {value: np.ones_like(seen[value].peaks) for value in members}
            continue
        peak = np.mean([each / max(each.max(), TINY) for each in peaks], axis=0)
        peak = np.maximum(peak / max(np.quantile(peak, _QUIET), 1e-3), 1).astype(np.float32)
        readers = [x for x in own if x.weight is not None and x.inputs[0] in family]
        trials = [peak**power for power in _POWERS]
        noises = [sum(noise_of(x, seen[x.inputs[0]], each) for x in readers) for each in trials]
        found |= dict.fromkeys(members, trials[int(np.argmin(noises))])
    return found


def _families(layers: Sequence[Layer]) -> list[set[ir.Value]]:
    family_of = {value: {value} for value in values_of(layers)}
    for layer in layers:
        if layer.node.op_type in _HOMOGENEOUS:
            joined = set().union(*(family_of[value] for value in (*layer.inputs, layer.output)))
            family_of |= dict.fromkeys(joined, joined)
    return list({id(family): family for family in family_of.values()}.values())


def _allows(layer: Layer, family: set[ir.Value]) -> bool:
    if layer.output in family and layer.limits[1] != math.inf:
        return False
    return layer.weight is not None or layer.node.op_type in _HOMOGENEOUS
