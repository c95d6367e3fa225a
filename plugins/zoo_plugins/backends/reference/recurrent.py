"""RNN, GRU and LSTM with the sequence lengths, activations and clipping that ONNX defines."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from zoo_plugins.backends.reference.kernel import Node, operator, widened

State = tuple[np.ndarray, ...]

# Each activation, with the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], dict[str, float]]] = {
    "relu": (lambda x: np.maximum(x, 0), {}),
    "tanh": (np.tanh, {}),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), {}),
    "softsign": (lambda x: x / (1 + np.abs(x)), {}),
    "softplus": (lambda x: np.logaddexp(x, 0), {}),
    "affine": (lambda x, alpha, beta: alpha * x + beta, {"alpha": 1, "beta": 0}),
    "leakyrelu": (lambda x, alpha: np.where(x < 0, alpha * x, x), {"alpha": 0.01}),
    "thresholdedrelu": (lambda x, alpha: np.where(x > alpha, x, 0), {"alpha": 1}),
    "scaledtanh": (lambda x, alpha, beta: alpha * np.tanh(beta * x), {"alpha": 1, "beta": 1}),
    "hardsigmoid": (
        lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
        {"alpha": 0.2, "beta": 0.5},
    ),
    "elu": (lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x), {"alpha": 1}),
}


@dataclass(frozen=True)
class Cell:
    """One direction of a layer."""

    recurrence: np.ndarray
    bias: np.ndarray
    peepholes: np.ndarray
    activations: Sequence[Callable[[np.ndarray], np.ndarray]]
    clip: float

    def activate(self, index: int, x: np.ndarray) -> np.ndarray:
        return self.activations[index](np.clip(x, -self.clip, self.clip))


def _rnn_step(cell: Cell, projected: np.ndarray, hidden: np.ndarray) -> State:
    return (cell.activate(0, projected + hidden @ cell.recurrence.T + cell.bias),)


def _gru_step(
    cell: Cell, projected: np.ndarray, hidden: np.ndarray, *, linear_before_reset: int = 0
) -> State:
    gates = 2 * hidden.shape[-1]
    recurrent = hidden @ cell.recurrence.T + cell.bias
    update, reset = np.split(cell.activate(0, (projected + recurrent)[:, :gates]), 2, axis=1)
    if linear_before_reset:
        remembered = reset * recurrent[:, gates:]
    else:
        remembered = (reset * hidden) @ cell.recurrence[gates:].T + cell.bias[gates:]
    candidate = cell.activate(1, projected[:, gates:] + remembered)
    return ((1 - update) * candidate + update * hidden,)


def _lstm_step(
    cell: Cell, projected: np.ndarray, hidden: np.ndarray, memory: np.ndarray, *, input_forget: int
) -> State:
    gates = projected + hidden @ cell.recurrence.T + cell.bias
    admit, emit, retain, candidate = np.split(gates, 4, axis=1)
    peep_admit, peep_emit, peep_retain = np.split(cell.peepholes, 3)
    admit = cell.activate(0, admit + peep_admit * memory)
    retain = 1 - admit if input_forget else cell.activate(0, retain + peep_retain * memory)
    memory = retain * memory + admit * cell.activate(1, candidate)
    return cell.activate(0, emit + peep_emit * memory) * cell.activations[2](memory), memory


def layer(
    step: Callable[..., State],
    usual_activations: Sequence[str],
    node: Node,
    x: np.ndarray,
    weight: np.ndarray,
    recurrence: np.ndarray,
    bias: np.ndarray | None = None,
    lengths: np.ndarray | None = None,
    first_hidden: np.ndarray | None = None,
    first_memory: np.ndarray | None = None,
    peepholes: np.ndarray | None = None,
    *,
    direction: str,
    hidden_size: int = 0,
    layout: int = 0,
    clip: float = np.inf,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    **step_options: int,
) -> State:
    def time_first(array: np.ndarray) -> np.ndarray:
        return array.swapaxes(0, 1) if layout else array

    data = time_first(widened(x))
    steps, batch = data.shape[:2]
    directions, rows, width = recurrence.shape
    lengths = np.full(batch, steps) if lengths is None else lengths
    bias = np.zeros((directions, 2 * rows), data.dtype) if bias is None else bias
    peepholes = np.zeros((directions, 3 * width), data.dtype) if peepholes is None else peepholes
    zeros = np.zeros((directions, batch, width), data.dtype)
    firsts = [
        zeros if first is None else time_first(widened(first))
        for first in (first_hidden, first_memory)[: 2 if node.op_type == "LSTM" else 1]
    ]
    names = activations or [*usual_activations] * directions
    functions = list(_bind(names, activation_alpha, activation_beta))

    sequence = np.zeros((steps, directions, batch, width), data.dtype)
    lasts = np.zeros((len(firsts), directions, batch, width), data.dtype)
    for way in range(directions):
        input_bias, recurrent_bias = np.split(widened(bias[way]), 2)
        own = functions[way * len(usual_activations) :]
        cell = Cell(widened(recurrence[way]), recurrent_bias, widened(peepholes[way]), own, clip)
        projected = data @ widened(weight[way]).T + input_bias
        state = np.stack([first[way] for first in firsts])
        for time in range(steps)[:: -1 if way or direction == "reverse" else 1]:
            running = (time < lengths)[:, None]
            state = np.where(running, step(cell, projected[time], *state, **step_options), state)
            sequence[time, way] = np.where(running, state[0], 0)
        lasts[:, way] = np.where((lengths > 0)[:, None], state, 0)
    outputs = (sequence.transpose(2, 0, 1, 3) if layout else sequence, *map(time_first, lasts))
    return tuple(output.astype(x.dtype) for output in outputs)


def _bind(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
    """The lists of parameters are used up in order, by the activations that take one."""
    given = {"alpha": iter(alphas), "beta": iter(betas)}
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise ValueError(f"ONNX defines no activation {name!r}")
        function, defaults = _ACTIVATIONS[name.lower()]
        yield partial(function, **{key: next(given[key], usual) for key, usual in defaults.items()})


OPERATORS = (
    operator("RNN", partial(layer, _rnn_step, ["Tanh"])),
    operator("GRU", partial(layer, _gru_step, ["Sigmoid", "Tanh"])),
    operator("LSTM", partial(layer, _lstm_step, ["Sigmoid", "Tanh", "Tanh"])),
)
