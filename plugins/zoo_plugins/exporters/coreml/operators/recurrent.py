"""RNN, GRU and LSTM.

A plain LSTM is Core ML's own. The rest is a loop over the steps: Core ML's layers take no lengths,
clip other values than ONNX's do, and its GRU is not torch's.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from zoo_plugins.exporters.coreml.program import Array, Unsupported, Value
from zoo_plugins.exporters.coreml.site import Converter, Site

_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
# Each with the defaults of the parameters that it takes from the node's lists.
_ACTIVATIONS: dict[str, tuple[str, dict[str, float]]] = {
    **{name: (name, {}) for name in ("relu", "sigmoid", "softplus", "softsign", "tanh")},
    "elu": ("elu", {"alpha": 1.0}),
    "hardsigmoid": ("sigmoid_hard", {"alpha": 0.2, "beta": 0.5}),
    "leakyrelu": ("leaky_relu", {"alpha": 0.01}),
}


@dataclass(frozen=True)
class _Cell:
    """One direction of a layer, with its gates in ONNX's order."""

    site: Site
    weight: Array
    recurrence: Array
    bias: Array
    recurrent_bias: Array
    peepholes: Array | None
    activations: Sequence[Callable[..., Value]]

    def activate(self, which: int, *terms: Value) -> Value:
        total = self.add(*terms)
        if (limit := self.site.attribute("clip")) is not None:
            total = self.site.emit("clip", x=total, alpha=-limit, beta=limit)
        return self.activations[which](x=total)

    def recall(self, hidden: Value, gates: slice = slice(None)) -> Value:
        weight = self.site.program.weight(self.recurrence[gates])
        return self.site.emit("linear", x=hidden, weight=weight, bias=self.recurrent_bias[gates])

    def add(self, first: Value, *others: Value) -> Value:
        return self.site.emit("add", x=first, y=self.add(*others)) if others else first

    def times(self, x: Value, y: Value) -> Value:
        return self.site.emit("mul", x=x, y=y)

    def gates(self, x: Value, count: int) -> Sequence[Value]:
        return tuple(self.site.emit("split", x=x, num_splits=count, axis=1))


def _rnn_step(cell: _Cell, entering: Value, hidden: Value) -> list[Value]:
    return [cell.activate(0, entering, cell.recall(hidden))]


def _gru_step(cell: _Cell, entering: Value, hidden: Value) -> list[Value]:
    site, last = cell.site, 2 * cell.recurrence.shape[1]
    *first, new = cell.gates(entering, 3)
    pairs = zip(first, cell.gates(cell.recall(hidden, slice(last)), 2), strict=True)
    update, reset = (cell.activate(0, *pair) for pair in pairs)
    if site.attribute("linear_before_reset", 0):
        recalled = cell.times(reset, cell.recall(hidden, slice(last, None)))
    else:
        recalled = cell.recall(cell.times(reset, hidden), slice(last, None))
    admitted = cell.times(site.emit("sub", x=1.0, y=update), cell.activate(1, new, recalled))
    return [cell.add(admitted, cell.times(update, hidden))]


def _lstm_step(cell: _Cell, entering: Value, hidden: Value, memory: Value) -> list[Value]:
    sums = cell.gates(cell.add(entering, cell.recall(hidden)), 4)

    def gate(index: int, seen: Value) -> Value:
        if cell.peepholes is None:
            return cell.activate(0, sums[index])
        return cell.activate(0, sums[index], cell.times(seen, np.split(cell.peepholes, 3)[index]))

    admitted = cell.times(gate(0, memory), cell.activate(1, sums[3]))
    memory = cell.add(cell.times(gate(2, memory), memory), admitted)
    return [cell.times(gate(1, memory), cell.activations[2](x=memory)), memory]


_STEPS: dict[str, Callable[..., list[Value]]] = {
    "GRU": _gru_step,
    "LSTM": _lstm_step,
    "RNN": _rnn_step,
}


def recurrent(site: Site) -> Value:
    kind, emit = site.node.op_type, site.emit
    site.attribute("hidden_size")
    site.require("input_forget", 0)
    backwards = _BACKWARDS[site.require("direction", *_BACKWARDS)]
    usual = _USUAL[kind] * len(backwards)
    names = site.attribute("activations", usual)[: len(usual)]
    is_plain = names == usual and site.input(4) is None and site.attribute("clip") is None
    if is_native := is_plain and kind == "LSTM":
        site.program.float_type = "float32"  # Before iOS 17 it takes nothing else.
    batch_first = site.attribute("layout", 0)
    x = emit("transpose", x=site.x, perm=[1, 0, 2]) if batch_first else site.x

    results = []
    for side, cell in enumerate(_cells(site, names)):
        states = [
            _zeros(cell, site.size(x, 1))
            if given is None
            else emit("gather", x=given, indices=side, axis=batch_first)
            for given in map(site.input, (5, 6) if kind == "LSTM" else (5,))
        ]
        results.append((_native if is_native else _loop)(cell, x, states, backwards[side]))
    steps, *finals = zip(*results, strict=True)
    joined = emit("stack", values=steps, axis=1)
    return [
        emit("transpose", x=joined, perm=[2, 0, 1, 3]) if batch_first else joined,
        *(emit("stack", values=each, axis=batch_first) for each in finals),
    ]


def _cells(site: Site, names: Sequence[str]) -> list[_Cell]:
    given = {key: iter(site.attribute(f"activation_{key}", [])) for key in ("alpha", "beta")}
    activations = []
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise Unsupported(f"the activation {name}")
        operation, defaults = _ACTIVATIONS[name.lower()]
        parameters = {key: next(given[key], default) for key, default in defaults.items()}
        activations.append(partial(site.emit, operation, **parameters))
    weights, recurrences, count = site.constant(1), site.constant(2), len(_USUAL[site.node.op_type])
    biases = (
        np.zeros((len(weights), 2 * weights.shape[1]), np.float32)
        if site.input(3) is None
        else site.constant(3)
    )
    return [
        _Cell(
            site,
            weight,
            recurrences[side],
            biases[side, : len(weight)],
            biases[side, len(weight) :],
            None if site.input(7) is None else site.constant(7)[side],
            activations[side * count : (side + 1) * count],
        )
        for side, weight in enumerate(weights)
    ]


def _zeros(cell: _Cell, *sizes: Value) -> Value:
    shape = (*sizes, np.array(cell.recurrence.shape[1:]))
    return cell.site.emit("fill", shape=cell.site.emit("concat", values=shape, axis=0), value=0.0)


def _native(cell: _Cell, x: Value, states: Sequence[Value], backward: bool) -> list[Value]:
    site = cell.site

    def reordered(array: Array, count: int = 4) -> Array:
        """Core ML has the forget gate before the output gate."""
        first, second, third, *rest = np.split(array, count)
        return np.concatenate([first, third, second, *rest])

    def in_order(steps: Value) -> Value:
        return site.emit("reverse", x=steps, axes=[0]) if backward else steps

    steps, *finals = site.emit(
        "lstm",
        x=in_order(x),
        initial_h=states[0],
        initial_c=states[1],
        weight_ih=site.program.weight(reordered(cell.weight)),
        weight_hh=site.program.weight(reordered(cell.recurrence)),
        bias=reordered(cell.bias + cell.recurrent_bias),
        peephole=None if cell.peepholes is None else reordered(cell.peepholes, 3),
        output_sequence=True,
    )
    return [in_order(steps), *finals]


def _loop(cell: _Cell, x: Value, states: Sequence[Value], backward: bool) -> list[Value]:
    site, emit = cell.site, cell.site.emit
    entries = emit("linear", x=x, weight=site.program.weight(cell.weight), bias=cell.bias)
    count = site.size(x, 0)
    lengths = None if site.input(4) is None else emit("expand_dims", x=site.input(4), axes=[1])

    def within(time: Value, inside: Value, outside: Value) -> Value:
        if lengths is None:
            return inside
        return emit("select", cond=emit("less", x=time, y=lengths), a=inside, b=outside)

    def step(done: Value, steps: Value, *before: Value) -> list[Value]:
        following = emit("add", x=done, y=1)
        time = emit("sub", x=count, y=following) if backward else done
        entering = emit("squeeze", x=emit("gather", x=entries, indices=time, axis=0), axes=[0])
        after = _STEPS[site.node.op_type](cell, entering, *before)
        row = emit("expand_dims", x=within(time, after[0], 0.0), axes=[0])
        steps = emit("scatter", data=steps, indices=time, updates=row, axis=0, mode="update")
        return [following, steps, *map(partial(within, time), after, before)]

    _, steps, *finals = site.program.loop(
        lambda done, *_: emit("squeeze", x=emit("less", x=done, y=count)),
        step,
        (np.array([0]), _zeros(cell, count, site.size(x, 1)), *states),
    )
    # A row of no steps ends in zeros, as it does in onnxruntime.
    return [steps, *(within(0, each, 0.0) for each in finals)]


OPERATORS: dict[str, Converter] = dict.fromkeys(_STEPS, recurrent)
