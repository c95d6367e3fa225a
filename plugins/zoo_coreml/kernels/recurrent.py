"""Recurrent layers.

Where the documentation is silent or disagrees, these follow the tests that Apple runs on Core ML:
a lone `reverse` layer gives its steps in the order that it computed them, a GRU resets its state
before the product, and an LSTM's `clip` bounds the cell's state.
"""

from collections.abc import Callable

import numpy as np

from zoo_coreml.kernels.activations import sigmoid
from zoo_coreml.kernels.table import Array, kernel


def _hard_sigmoid(x: Array) -> Array:
    return np.asarray(np.clip(0.2 * x + 0.5, 0, 1))


_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "hard_sigmoid": _hard_sigmoid,
    "linear": np.positive,
    "relu": lambda x: np.maximum(x, 0),
    "scaled_tanh": np.tanh,
    "sigmoid": sigmoid,
    "sigmoid_hard": _hard_sigmoid,
    "tanh": np.tanh,
}


@kernel
def rnn(
    x: Array,
    initial_h: Array,
    weight_ih: Array,
    weight_hh: Array,
    bias: Array | None = None,
    direction: str = "forward",
    output_sequence: bool = False,
    activation: str = "tanh",
) -> tuple[Array, Array]:
    hidden, steps = initial_h, []
    for entering in _projected(x, weight_ih, bias, direction):
        hidden = _activate(activation, entering + hidden @ weight_hh.T)
        steps.append(hidden)
    return np.stack(steps if output_sequence else [hidden]), hidden


@kernel
def gru(
    x: Array,
    initial_h: Array,
    weight_ih: Array,
    weight_hh: Array,
    bias: Array | None = None,
    direction: str = "forward",
    output_sequence: bool = False,
    recurrent_activation: str = "sigmoid",
    activation: str = "tanh",
    reset_after: bool = False,
    input_bias: Array | None = None,
) -> tuple[Array, Array]:
    weight_r, weight_o, weight_z = np.split(weight_hh, 3)
    bias_r, bias_o, bias_z = (0, 0, 0) if bias is None else np.split(bias, 3)
    hidden, steps = initial_h, []
    for entering in _projected(x, weight_ih, input_bias, direction):
        r, o, z = np.split(entering, 3, axis=-1)
        reset = _activate(recurrent_activation, r + hidden @ weight_r.T + bias_r)
        update = _activate(recurrent_activation, z + hidden @ weight_z.T + bias_z)
        if reset_after:
            recalled = reset * (hidden @ weight_o.T + bias_o)
        else:
            recalled = (reset * hidden) @ weight_o.T + bias_o
        hidden = (1 - update) * _activate(activation, o + recalled) + update * hidden
        steps.append(hidden)
    return np.stack(steps if output_sequence else [hidden]), hidden


@kernel
def lstm(
    x: Array,
    initial_h: Array,
    initial_c: Array,
    weight_ih: Array,
    weight_hh: Array,
    bias: Array | None = None,
    peephole: Array | None = None,
    weight_ih_back: Array | None = None,
    weight_hh_back: Array | None = None,
    bias_back: Array | None = None,
    peephole_back: Array | None = None,
    direction: str = "forward",
    output_sequence: bool = False,
    recurrent_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    activation: str = "tanh",
    clip: float | None = None,
) -> tuple[Array, Array, Array]:
    def scan(
        entries: Array, recurrence: Array, peepholes: Array | None, part: slice
    ) -> tuple[Array, Array, Array]:
        peep_i, peep_f, peep_o = (0, 0, 0) if peepholes is None else np.split(peepholes, 3)
        hidden, cell, steps = initial_h[:, part], initial_c[:, part], []
        for entering in entries:
            i, f, o, z = np.split(entering + hidden @ recurrence.T, 4, axis=-1)
            kept = _activate(recurrent_activation, f + peep_f * cell) * cell
            admitted = _activate(recurrent_activation, i + peep_i * cell)
            cell = kept + admitted * _activate(cell_activation, z)
            if clip is not None:
                cell = np.clip(cell, -clip, clip)
            shown = _activate(recurrent_activation, o + peep_o * cell)
            hidden = shown * _activate(activation, cell)
            steps.append(hidden)
        return np.stack(steps if output_sequence else [hidden]), hidden, cell

    size = weight_hh.shape[1]
    first = scan(_projected(x, weight_ih, bias, direction), weight_hh, peephole, slice(size))
    if direction != "bidirectional":
        return first
    if weight_ih_back is None or weight_hh_back is None:
        raise ValueError("it has no weights for the backward direction")
    entries = _projected(x, weight_ih_back, bias_back, "reverse")
    steps, hidden, cell = scan(entries, weight_hh_back, peephole_back, slice(size, None))
    return (
        np.concatenate([first[0], steps[::-1]], axis=-1),
        np.concatenate([first[1], hidden], axis=-1),
        np.concatenate([first[2], cell], axis=-1),
    )


def _projected(x: Array, weight: Array, bias: Array | None, direction: str) -> Array:
    """What each step adds to the gates, in the order of the steps."""
    entries: Array = x @ weight.T + (0 if bias is None else bias)
    return entries[::-1] if direction == "reverse" else entries


def _activate(name: str, x: Array) -> Array:
    if name.lower() not in _ACTIVATIONS:
        raise NotImplementedError(f"the activation {name}")
    return _ACTIVATIONS[name.lower()](x)
