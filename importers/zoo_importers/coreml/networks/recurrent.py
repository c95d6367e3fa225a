"""Recurrent layers. Their blobs are [sequence, batch, size, 1, 1], and states are optional."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from zoo.graph import Builder
from zoo.plugin import ZooError
from zoo_importers.coreml.networks import weights
from zoo_importers.coreml.networks.elementwise import activation
from zoo_importers.coreml.networks.indexing import reverse
from zoo_importers.coreml.networks.network import FLOAT, Layer, Network, Params
from zoo_importers.coreml.networks.weights import Floats

_SATURATING = {
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "sigmoidHard": "HardSigmoid",
    "scaledTanh": "ScaledTanh",
}
_ACTIVATIONS = {**_SATURATING, "ReLU": "Relu", "linear": "Affine"}
# coremltools leaves alpha and beta unset. These are what Apple's tests expect of Core ML then.
_FIXED = {"sigmoidHard": (0.2, 0.5), "scaledTanh": (1.0, 1.0), "linear": (1.0, 0.0)}
# Core ML limits what goes into each activation. Only those that do not saturate show it.
_GATE_LIMIT = 50.0
_DEFAULT_CELL_LIMIT = 50.0
# What coremltools writes for a cell that had no limit. ONNX's LSTM cannot limit its cell.
_NO_CELL_LIMIT = 500.0
# In ONNX's order.
_GRU_GATES = ("updateGate", "resetGate", "outputGate")
_LSTM_GATES = ("inputGate", "outputGate", "forgetGate", "blockInput")


def simple(net: Network, p: Params, x: Value, hidden: Value | None = None) -> Sequence[Value]:
    size = p.outputVectorSize
    matrices = (
        weights.read(p.weightMatrix, [size, p.inputVectorSize]),
        weights.read(p.recursionMatrix, [size, size]),
        weights.read(p.biasVector, [size]) if p.hasBiasVector else np.zeros(size, np.float32),
    )
    steps = _steps(net, p, x, p.reverseInput)
    states = _states(net, p, steps, [hidden])
    results = _operator(net, "RNN", p, steps, matrices, states, [p.activation])
    return _blobs(net, results, p.sequenceOutput)


def gru(net: Network, p: Params, x: Value, hidden: Value | None = None) -> Sequence[Value]:
    matrices = _matrices(p, p, _GRU_GATES, p.hasBiasVectors)
    steps = _steps(net, p, x, p.reverseInput)
    states = _states(net, p, steps, [hidden])
    gate, candidate = p.activations
    results = _operator(net, "GRU", p, steps, matrices, states, [gate, candidate])
    return _blobs(net, results, p.sequenceOutput)


def lstm(net: Network, p: Params, x: Value, *states: Value) -> Sequence[Value]:
    steps = _steps(net, p, x, p.reverseInput)
    results = _lstm(net, p, p.weightParams, p.activations, steps, states)
    return _blobs(net, results, p.params.sequenceOutput)


def bidirectional_lstm(net: Network, p: Params, x: Value, *states: Value) -> Sequence[Value]:
    ahead, behind = p.weightParams
    steps = _steps(net, p, x, backwards=False)
    forward = _lstm(net, p, ahead, p.activationsForwardLSTM, steps, states[:2])
    backward = _lstm(
        net, p, behind, p.activationsBackwardLSTM, reverse(net, steps, [0]), states[2:]
    )
    if p.params.sequenceOutput:
        both = net.Concat(forward[0], reverse(net, backward[0], [0]), axis=-1)
    else:
        both = net.Concat(forward[1], backward[1], axis=-1)
    return _blobs(net, [both, *forward[1:], *backward[1:]], whole_sequence=True)


def _steps(net: Network, p: Params, x: Value, backwards: bool) -> Value:
    """[sequence, batch, size]. A reversed input gives its outputs in the order computed."""
    steps = net.reshape(x, [0, 0, p.inputVectorSize])
    return reverse(net, steps, [0]) if backwards else steps


def _states(net: Network, p: Params, steps: Value, given: Sequence[Value | None]) -> list[Value]:
    """Each state as [1, batch, size], and zeros for one that is not given."""
    size = p.outputVectorSize
    wanted = net.joined([1, *net.sizes(steps, 1, 2), size])
    return [
        net.Expand(net.number(0) if state is None else net.reshape(state, [1, -1, size]), wanted)
        for state in given
    ]


def _blobs(net: Network, results: Sequence[Value], whole_sequence: bool) -> list[Value]:
    sequence, *states = results
    return [net.unsqueeze(v, 3, 4) for v in (sequence if whole_sequence else states[0], *states)]


def _matrices(p: Params, stored: Params, gates: Sequence[str], has_bias: bool) -> list[Floats]:
    """The weights for the input, the weights for the state, and the bias."""
    size = p.outputVectorSize
    return [
        _joined(stored, gates, "WeightMatrix", [size, p.inputVectorSize]),
        _joined(stored, gates, "RecursionMatrix", [size, size]),
        _joined(stored, gates, "BiasVector", [size])
        if has_bias
        else np.zeros(len(gates) * size, np.float32),
    ]


def _joined(stored: Params, gates: Sequence[str], part: str, shape: list[int]) -> Floats:
    return np.concatenate([weights.read(getattr(stored, gate + part), shape) for gate in gates])


def _kinds(activations: Sequence[Params]) -> list[str]:
    kinds = [given.WhichOneof("NonlinearityType") for given in activations]
    for kind in kinds:
        if kind not in _ACTIVATIONS:
            raise ZooError(f"a recurrent layer cannot have the activation {kind}")
    return kinds


def _filled_in(given: Params) -> Params:
    (kind,) = _kinds([given])
    setting = getattr(given, kind)
    if kind not in _FIXED or setting.alpha:
        return given
    alpha, beta = _FIXED[kind]
    return type(given)(**{kind: {"alpha": alpha, "beta": beta}})


def _operator(
    net: Network,
    op_type: str,
    p: Params,
    steps: Value,
    matrices: Sequence[Floats],
    states: Sequence[Value],
    activations: Sequence[Params],
    *peepholes: Value,
) -> list[Value]:
    """One of ONNX's recurrent operators. Gives every step's output, and then the last states."""
    kinds = _kinds(activations)
    settings = [getattr(_filled_in(a), kind) for a, kind in zip(activations, kinds, strict=True)]
    tuned = [setting for setting in settings if hasattr(setting, "alpha")]
    attributes: dict[str, Any] = {
        "hidden_size": p.outputVectorSize,
        "activations": [_ACTIVATIONS[kind] for kind in kinds],
        "activation_alpha": [setting.alpha for setting in tuned] or None,
        "activation_beta": [setting.beta for setting in tuned] or None,
        "clip": None if set(kinds) <= set(_SATURATING) else _GATE_LIMIT,
    }
    forward, recursion, bias = matrices
    stored = (forward, recursion, np.concatenate([bias, np.zeros_like(bias)]))
    inputs = [steps, *(net.weight(array[None]) for array in stored), None, *states, *peepholes]
    sequence, *last = net.node(op_type, *inputs, outputs=1 + len(states), **attributes)
    return [net.squeeze(sequence, 1), *last]


def _lstm(
    net: Network,
    p: Params,
    stored: Params,
    activations: Sequence[Params],
    steps: Value,
    given: Sequence[Value],
) -> list[Value]:
    size, options = p.outputVectorSize, p.params
    states = _states(net, p, steps, [*given, None, None][:2])
    # `forgetBias` is specified to add 1, but Apple's converters count on its being ignored.
    matrices = _matrices(p, stored, _LSTM_GATES, options.hasBiasVectors)
    peepholes = []
    if options.hasPeepholeVectors:
        peepholes = [net.weight(_joined(stored, _LSTM_GATES[:3], "PeepholeVector", [size])[None])]
    if (
        options.cellClipThreshold >= _NO_CELL_LIMIT
        and not options.coupledInputAndForgetGate
        and set(_kinds(activations)) <= set(_SATURATING)
    ):
        return _operator(net, "LSTM", p, steps, matrices, states, activations, *peepholes)
    forward, recursion, bias = (net.weight(matrix.T) for matrix in matrices)
    gates = net.Add(net.MatMul(steps, forward), bias)
    body = _lstm_step(net.unique_name("step"), p, activations, recursion, *peepholes)
    *last, sequence = net.node("Scan", *states, gates, body=body, num_scan_inputs=1, outputs=3)
    return [net.squeeze(sequence, 1), *last]


def _lstm_step(
    name: str,
    p: Params,
    activations: Sequence[Params],
    recursion: Value,
    peepholes: Value | None = None,
) -> ir.Graph:
    """One step of an LSTM, for what ONNX's operator cannot do."""
    size, op = p.outputVectorSize, Builder(name)
    net = Network(op)
    shapes = {"hidden": [1, None, size], "cell": [1, None, size], "gates": [None, 4 * size]}
    inputs = [ir.val(f"{name}/{key}", FLOAT, ir.Shape(sizes)) for key, sizes in shapes.items()]
    hidden, cell, gates = inputs
    of_gate, of_block, of_cell = map(_filled_in, activations)
    sums = net.Add(gates, net.MatMul(hidden, recursion))
    entering, leaving, staying, block = net.node("Split", sums, axis=-1, outputs=4)
    looks = None if peepholes is None else net.node("Split", peepholes, axis=-1, outputs=3)

    def limited(x: Value, limit: float) -> Value:
        return net.Clip(x, net.number(-limit), net.number(limit))

    def gate(x: Value, index: int, seen: Value) -> Value:
        x = x if looks is None else net.Add(x, net.Mul(looks[index], seen))
        return activation(net, of_gate, limited(x, _GATE_LIMIT))

    enters = gate(entering, 0, cell)
    coupled = p.params.coupledInputAndForgetGate
    stays = net.affine(enters, -1, 1) if coupled else gate(staying, 2, cell)
    added = net.Mul(enters, activation(net, of_block, limited(block, _GATE_LIMIT)))
    limit = p.params.cellClipThreshold or _DEFAULT_CELL_LIMIT
    cell = limited(net.Add(net.Mul(stays, cell), added), limit)
    hidden = net.Mul(gate(leaving, 1, cell), activation(net, of_cell, cell))
    return ir.Graph(inputs, [hidden, cell, net.Identity(hidden)], nodes=op.nodes, name=name)


LAYERS: dict[str, Layer] = {
    "simpleRecurrent": simple,
    "gru": gru,
    "uniDirectionalLSTM": lstm,
    "biDirectionalLSTM": bidirectional_lstm,
}
