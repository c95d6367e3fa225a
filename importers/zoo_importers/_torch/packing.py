"""Symbolics for packed sequences.

torch's own only pretend to pack: they keep the padded length, and forget `padding_value`.
"""

from typing import Any

import torch
from torch.onnx._internal.torchscript_exporter import symbolic_helper as helper

from zoo_importers._torch.operands import Symbolic, integer, tensor_of, torchs_own
from zoo_importers._torch.tensors import END, Tensor


def _is_filled(batch_sizes: Tensor) -> Tensor:
    """By step and row, whether the row's sequence is still going."""
    return batch_sizes.op("Gather", 0).count() < batch_sizes.unsqueeze(1)


def _places(filled: Tensor) -> Tensor:
    return filled.op("NonZero", gives=torch.int64).op("Transpose", perm=[1, 0])


def _padded(data: Tensor, filled: Tensor, steps: Tensor, padding: Tensor) -> Tensor:
    sizes = filled.size(1).unsqueeze(0), data.shape().slice(0, 1, END)
    shape = steps.unsqueeze(0).op("Concat", *sizes, axis=0)
    return padding.op("Expand", shape).op("ScatterND", _places(filled), data)


def _pack(g: Any, padded: Any, lengths: Any, batch_first: Any) -> tuple[Any, Any]:
    x, ends = tensor_of(g, padded), tensor_of(g, lengths).to(torch.int64)
    filled = ends.reduce("ReduceMax", 0).count().unsqueeze(1) < ends
    places = _places(filled)
    if integer(batch_first):
        places = places.op("Gather", x.ints([1, 0]), axis=1)
    return x.op("GatherND", places).value, filled.tally(1).value


def _pad(
    g: Any, packed: Any, batch_sizes: Any, batch_first: Any, padding: Any, total_length: Any
) -> tuple[Any, Any]:
    data, filled = tensor_of(g, packed), _is_filled(tensor_of(g, batch_sizes))
    steps = filled.size(0).op("Max", tensor_of(g, total_length))
    x = _padded(data, filled, steps, tensor_of(g, padding).to(data.dtype))
    if integer(batch_first):
        recorded = helper._get_tensor_rank(g.original_node.outputsAt(0))
        x = x.move(recorded or data.rank + 1, 0, 1)
    return x.value, filled.tally(0).value


def _recurrent(name: str) -> Symbolic:
    """ONNX's layers take padded rows, and the length of each."""

    def symbolic(g: Any, x: Any, *arguments: Any) -> Any:
        if not helper._is_tensor_list(arguments[2]):
            return torchs_own(name)(g, x, *arguments)
        data, filled = tensor_of(g, x), _is_filled(tensor_of(g, arguments[0]))
        padded = _padded(data, filled, filled.size(0), data.like(0))
        lengths = filled.tally(0).to(torch.int32)
        y, *state = torchs_own(name)(g, padded.value, lengths.value, *arguments[1:])
        return g.op("GatherND", y, _places(filled).value), *state

    return symbolic


PACKING: dict[str, Symbolic] = {
    **{name: _recurrent(name) for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")},
    "_pack_padded_sequence": _pack,
    "_pad_packed_sequence": _pad,
}
