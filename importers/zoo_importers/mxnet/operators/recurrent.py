"""The fused RNN operator, whose weights are all in one vector."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from zoo_importers.mxnet.network import (
    Network,
    WrongWeight,
    axis_of,
)
from zoo_importers.mxnet.operators.table import (
    Off,
    Unsupported,
    operator,
)
from zoo_importers.mxnet.params import Array

_CELLS: dict[str, tuple[str, list[int]]] = {
    "lstm": ("LSTM", [0, 3, 1, 2]),
    "gru": ("GRU", [1, 0, 2]),
    "rnn_tanh": ("RNN", [0]),
    "rnn_relu": ("RNN", [0]),
}
"""ONNX's operator, and MXNet's gates in ONNX's order."""


@operator("RNN", ignoring="p lstm_state_clip_nan")
def rnn(
    op: Network,
    x: Value,
    parameters: Value,
    *starts: Value,
    state_size: int,
    num_layers: int,
    mode: Literal["lstm", "gru", "rnn_tanh", "rnn_relu"],
    bidirectional: bool = False,
    state_outputs: bool = False,
    use_sequence_length: Off = 0,
    projection_size: None = None,
    lstm_state_clip_min: None = None,
    lstm_state_clip_max: None = None,
) -> Sequence[Value]:
    if parameters.const_value is None:
        raise Unsupported("weights that are computed from its inputs")
    op_type, gates = _CELLS[mode]
    ways = 1 + bidirectional
    width, layers = _unpacked(op, parameters.const_value, gates, state_size, num_layers, ways)
    op.expect(x, None, None, width)
    op.dimensions.name(op.dims(x), "sequence", "batch")
    length, batch, _ = op.sizes(x)
    for start in starts:
        own_batch = op.dims(start)[axis_of(start, 1)]
        op.expect(start, num_layers * ways, None if own_batch == 1 else op.dim(batch), state_size)
    states = [op.expand(start, num_layers * ways, batch, state_size) for start in starts]
    ends = []
    for at, weights in enumerate(layers):
        rows = op.vector(*range(at * ways, (at + 1) * ways))
        y, *last = op.node(
            op_type,
            x,
            *weights,
            None,
            *(op.Gather(state, rows) for state in states),
            outputs=1 + len(states),
            hidden_size=state_size,
            direction="bidirectional" if bidirectional else "forward",
            activations=["Relu"] * ways if mode == "rnn_relu" else None,
            linear_before_reset=1 if mode == "gru" else None,
        )
        x = op.reshape(op.transpose(y, 0, 2, 1, 3), length, batch, ways * state_size)
        ends.append(last)
    if not state_outputs:
        return [x]
    return [x, *(op.concat(each, 0) for each in zip(*ends, strict=True))]


def _unpacked(
    op: Network, packed: ir.TensorProtocol, gates: list[int], size: int, count: int, ways: int
) -> tuple[int, list[list[Value]]]:
    """The width of the input, and each layer's W, R and B. All matrices come before all biases."""
    rows = len(gates) * size
    others = count * (size + 2) + (count - 1) * ways * size
    width = packed.size // (ways * rows) - others
    if width < 1 or packed.size % (ways * rows):
        raise WrongWeight(f"{packed.size} parameters do not make its layers")
    flat, taken = packed.numpy().ravel(), 0

    def take(*columns: int) -> Array:
        nonlocal taken
        start, taken = taken, taken + rows * math.prod(columns)
        return flat[start:taken].reshape(len(gates), -1)[gates].reshape(rows, *columns)

    def weight(parts: Sequence[Array]) -> Value:
        array = np.stack(parts)
        return op.weight("weight", array.shape, packed.dtype, lambda: array)

    widths = [width, *[ways * size] * (count - 1)]
    matrices = [[(take(own), take(size)) for _ in range(ways)] for own in widths]
    biases = [[np.concatenate([take(), take()]) for _ in range(ways)] for _ in widths]
    return width, [
        [*map(weight, zip(*pairs, strict=True)), weight(bias)]
        for pairs, bias in zip(matrices, biases, strict=True)
    ]
