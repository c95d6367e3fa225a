"""RNN, GRU and LSTM, step by step: cuDNN has no peepholes, clipping or other activations."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch.nn import functional

from zoo_plugins.backends.torch_runtime.kernels.table import kernel
from zoo_plugins.backends.torch_runtime.tensors import Tensor

State = list[Tensor]

# Each takes `x`, then those of alpha and beta that it has.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1, 0)),
    "elu": (functional.elu, (1,)),
    "hardsigmoid": (lambda x, alpha, beta: (x * alpha + beta).clamp(0, 1), (0.2, 0.5)),
    "leakyrelu": (functional.leaky_relu, (0.01,)),
    "relu": (torch.relu, ()),
    "scaledtanh": (lambda x, alpha, beta: (x * beta).tanh() * alpha, (1, 1)),
    "sigmoid": (torch.sigmoid, ()),
    "softplus": (functional.softplus, ()),
    "softsign": (functional.softsign, ()),
    "tanh": (torch.tanh, ()),
    "thresholdedrelu": (lambda x, alpha: torch.where(x > alpha, x, 0), (1,)),
}


@dataclass(frozen=True)
class _Direction:
    weight: Tensor
    bias: Tensor
    peepholes: Tensor
    functions: Sequence[tuple[Callable[..., Tensor], list[float]]]
    clip: float | None
    variant: bool
    """GRU's `linear_before_reset`, or LSTM's `input_forget`."""

    def recur(self, hidden: Tensor, rows: slice = slice(None)) -> Tensor:
        return functional.linear(hidden, self.weight[rows], self.bias[rows])

    def apply(self, index: int, x: Tensor, *, clipped: bool = True) -> Tensor:
        function, parameters = self.functions[index]
        return function(x.clamp(-self.clip, self.clip) if self.clip and clipped else x, *parameters)


def _plain(cell: _Direction, x: Tensor, hidden: Tensor) -> State:
    return [cell.apply(0, x + cell.recur(hidden))]


def _gated(cell: _Direction, x: Tensor, hidden: Tensor) -> State:
    gates, rest = slice(2 * hidden.shape[1]), slice(2 * hidden.shape[1], None)
    keep, reset = cell.apply(0, x[:, gates] + cell.recur(hidden, gates)).chunk(2, 1)
    past = reset * cell.recur(hidden, rest) if cell.variant else cell.recur(reset * hidden, rest)
    return [torch.lerp(cell.apply(1, x[:, rest] + past), hidden, keep)]


def _long_short(cell: _Direction, x: Tensor, hidden: Tensor, memory: Tensor) -> State:
    into, out, forget, new = (x + cell.recur(hidden)).chunk(4, 1)

    def gate(total: Tensor, index: int, seen: Tensor) -> Tensor:
        peeps = cell.peepholes is not None
        return cell.apply(0, total + cell.peepholes.chunk(3)[index] * seen if peeps else total)

    into = gate(into, 0, memory)
    forget = 1 - into if cell.variant else gate(forget, 2, memory)
    memory = forget * memory + into * cell.apply(1, new)
    return [gate(out, 1, memory) * cell.apply(2, memory, clipped=False), memory]


def _functions(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> Iterator[tuple[Callable[..., Tensor], list[float]]]:
    given = iter(alphas), iter(betas)
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise ValueError(f"its activation {name} is not understood")
        function, defaults = _ACTIVATIONS[name.lower()]
        yield (
            function,
            [next(values, usual) for values, usual in zip(given, defaults, strict=False)],
        )


def _sweep(
    step: Callable[..., State], inputs: Tensor, state: State, lengths: Tensor, backwards: bool
) -> State:
    """The hidden state at each time, then the last state. A row rests beyond its length."""
    outputs = inputs.new_zeros(len(inputs), *state[0].shape)
    for time in range(len(inputs))[:: -1 if backwards else 1]:
        new = step(inputs[time], *state)
        if lengths is None:
            outputs[time], state = new[0], new
        else:
            live = (lengths > time).unsqueeze(1)
            outputs[time] = torch.where(live, new[0], 0)
            state = [torch.where(live, *pair) for pair in zip(new, state, strict=True)]
    return [outputs, *state]


def _layer(step: Callable[..., State], usual: Sequence[str], states: int) -> Callable[..., Any]:
    def run(
        x: Tensor,
        weight: Tensor,
        recurrence: Tensor,
        bias: Tensor = None,
        lengths: Tensor = None,
        hidden: Tensor = None,
        memory: Tensor = None,
        peepholes: Tensor = None,
        *,
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        activations: Sequence[str] = (),
        clip: float | None = None,
        direction: Literal["forward", "reverse", "bidirectional"] = "forward",
        hidden_size: int = 0,
        input_forget: int = 0,
        layout: Literal[0, 1] = 0,
        linear_before_reset: int = 0,
    ) -> tuple[Tensor, ...]:
        x = x.transpose(0, layout)
        functions = list(_functions(activations or [*usual] * 2, activation_alpha, activation_beta))
        bias = x.new_zeros(len(weight), 2 * weight.shape[1]) if bias is None else bias
        zeros = x.new_zeros(x.shape[1], recurrence.shape[-1])
        sweeps = []
        for index in range(len(weight)):
            input_bias, own_bias = bias[index].chunk(2)
            cell = _Direction(
                recurrence[index],
                own_bias,
                None if peepholes is None else peepholes[index],
                functions[index * len(usual) :],
                clip,
                bool(input_forget or linear_before_reset),
            )
            state = [zeros if s is None else s.select(layout, index) for s in (hidden, memory)]
            inputs = functional.linear(x, weight[index], input_bias)
            backwards = index == 1 or direction == "reverse"
            sweeps.append(_sweep(partial(step, cell), inputs, state[:states], lengths, backwards))
        outputs, *last = zip(*sweeps, strict=True)
        every = torch.stack(outputs, 1)
        return every.movedim(2, 0) if layout else every, *(torch.stack(s, layout) for s in last)

    return run


kernel("RNN", outputs=2)(_layer(_plain, ["Tanh"], 1))
kernel("GRU", outputs=2)(_layer(_gated, ["Sigmoid", "Tanh"], 1))
kernel("LSTM", outputs=3)(_layer(_long_short, ["Sigmoid", "Tanh", "Tanh"], 2))
