"""Recurrent layers.

These follow the tests that Apple runs on Core ML, where its documentation differs: a GRU resets its
state before the product, and a lone `reverse` layer gives its steps in the order it computed them.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from zoo_importers.coreml.program.calls import END, Call, Converter
from zoo_importers.coreml.program.constants import Array

_ACTIVATIONS = {"hard_sigmoid": "HardSigmoid", "relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh"}
_DIRECTIONS = {name: name for name in ("forward", "reverse", "bidirectional")}
# For each of ONNX's gates, its place among Core ML's.
_GATES = {"rnn": (0,), "gru": (2, 0, 1), "lstm": (0, 2, 1, 3)}
_FUNCTIONS = {
    "rnn": ("activation",),
    "gru": ("recurrent_activation", "activation"),
    "lstm": ("recurrent_activation", "cell_activation", "activation"),
}


def _recurrent(call: Call) -> Sequence[ir.Value]:
    op, gates, hidden = call.op, _GATES[call.type], call.fixed_size("weight_hh", 1)
    direction = call.choice("direction", _DIRECTIONS, "forward")
    suffixes = ("", "_back") if direction == "bidirectional" else ("",)

    def stacked(name: str, order: Sequence[int] = gates) -> Array:
        given = [call.array(name + suffix, np.zeros(len(order) * hidden)) for suffix in suffixes]
        parts = [np.split(array, len(order)) for array in given]
        return np.stack([np.concatenate([each[gate] for gate in order]) for each in parts])

    def by_direction(name: str) -> ir.Value:
        split = op.Reshape(call[name], call.ints(0, len(suffixes), hidden))
        return op.Transpose(split, perm=[1, 0, 2])

    # Only a GRU can have an `input_bias`.
    bias = np.hstack([stacked("input_bias"), stacked("bias")])
    weights = [call.weight(each) for each in (stacked("weight_ih"), stacked("weight_hh"), bias)]
    states = [by_direction(name) for name in ("initial_h", "initial_c") if name in call]
    has_peepholes = "peephole" in call or "peephole_back" in call
    peepholes = [call.weight(stacked("peephole", (0, 2, 1)))] if has_peepholes else []
    functions = [
        call.choice(name, _ACTIVATIONS, "sigmoid" if name == "recurrent_activation" else "tanh")
        for name in _FUNCTIONS[call.type]
    ]
    x = call["x"]
    if direction == "reverse":
        x, direction = op.Slice(x, *map(call.ints, (-1, -END, 0, -1))), "forward"
    steps, *finals = op.node(
        call.type.upper(),
        *(x, *weights, None, *states, *peepholes),
        outputs=1 + len(states),
        hidden_size=hidden,
        direction=direction,
        activations=functions * len(suffixes),
        linear_before_reset=1 if call.item("reset_after", False) else None,
    )
    finals = [op.Reshape(op.Transpose(each, perm=[1, 0, 2]), call.ints(0, -1)) for each in finals]
    if not call.item("output_sequence", False):
        return [op.Unsqueeze(finals[0], call.ints(0)), *finals]
    return [op.Reshape(op.Transpose(steps, perm=[0, 2, 1, 3]), call.ints(0, 0, -1)), *finals]


CONVERTERS: dict[str, Converter] = dict.fromkeys(_GATES, _recurrent)
