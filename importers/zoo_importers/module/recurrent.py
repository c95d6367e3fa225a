"""Recurrent layers over any length, and packed sequences, which `torch.export` cannot follow.

While a module is exported, a packed sequence stays padded and carries its lengths, as in ONNX.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from onnxscript import opset18
from torch.nn.utils import rnn
from torch.utils._pytree import tree_map_only

from zoo.plugin import ZooError

# torch's gates, in ONNX's order.
_GATES = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2), "RNN_TANH": (0,), "RNN_RELU": (0,)}
_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
_pack, _pad = rnn.pack_padded_sequence, rnn.pad_packed_sequence


@dataclass(frozen=True)
class _Packed:
    by_time: Any
    lengths: Any


@contextmanager
def padded_sequences(scopes: Iterable[dict[str, Any]]) -> Iterator[None]:
    """`scopes` are the globals of the user's code, which may hold torch's functions by name."""
    with ExitStack() as stack:
        for scope in (vars(rnn), *scopes):
            for own, stand_in in ((_pack, _packed), (_pad, _padded)):
                for name in [name for name, value in scope.items() if value is own]:
                    stack.callback(scope.__setitem__, name, own)
                    scope[name] = stand_in
        for kind in (torch.nn.RNN, torch.nn.GRU, torch.nn.LSTM):
            stack.enter_context(mock.patch.object(kind, "forward", _forward))
        yield


def _packed(
    input: Any, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> _Packed:
    by_time = input.transpose(0, 1) if batch_first else input
    return _Packed(by_time, torch.as_tensor(lengths).to(torch.int32))


def _padded(
    sequence: _Packed,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Any, Any]:
    x, lengths = sequence.by_time, sequence.lengths.long()
    steps = torch.arange(lengths.max().item() if total_length is None else total_length)
    is_padding = (steps[:, None] >= lengths)[(..., *[None] * (x.ndim - 2))]
    x = x.index_select(0, steps.clamp(max=x.shape[0] - 1)).masked_fill(is_padding, padding_value)
    return x.transpose(0, 1) if batch_first else x, lengths


def _forward(self: Any, input: Any, hx: Any = None) -> tuple[Any, Any]:
    if isinstance(input, _Packed):
        output, state = _layers(self, input.by_time, input.lengths, hx)
        return _Packed(output, input.lengths), state
    if input.ndim == 2:
        batched = tree_map_only(torch.Tensor, lambda one: one.unsqueeze(1), (input, None, hx))
        output, state = tree_map_only(torch.Tensor, lambda one: one[:, 0], _layers(self, *batched))
        return output, state
    time = int(self.batch_first)
    output, state = _layers(self, input.transpose(0, time), None, hx)
    return output.transpose(0, time), state


def _layers(module: Any, x: Any, lengths: Any, hx: Any) -> tuple[Any, Any]:
    if module.proj_size:
        raise ZooError(
            "ONNX has no LSTM with `proj_size`", "use one without it, with a Linear after it"
        )
    directions = ("", "_reverse")[: 1 + module.bidirectional]
    ways, is_lstm = len(directions), module.mode == "LSTM"
    if hx is None:
        zeros = x.new_zeros((module.num_layers * ways, x.shape[1], module.hidden_size))
        hx = (zeros, zeros) if is_lstm else zeros
    lasts = []
    for at in range(module.num_layers):
        names = _WEIGHTS if module.bias else _WEIGHTS[:2]
        weights = [getattr(module, f"{name}_l{at}{way}") for way in directions for name in names]
        firsts = [one[at * ways : (at + 1) * ways] for one in (hx if is_lstm else [hx])]
        x, *last = _layer(x, lengths, firsts, weights, module.mode, ways)
        lasts.append(last)
    states = tuple(torch.cat(parts) for parts in zip(*lasts, strict=True))
    return x, states if is_lstm else states[0]


def _in_torch(
    x: torch.Tensor,
    lengths: torch.Tensor | None,
    states: Sequence[torch.Tensor],
    weights: Sequence[torch.Tensor],
    mode: str,
    ways: int,
) -> list[torch.Tensor]:
    """One layer's output by time, and its last states."""
    run, settings = getattr(torch, mode.lower()), (len(weights) > 2 * ways, 1, 0, False, ways > 1)
    if lengths is None:
        return list(run(x, states if mode == "LSTM" else states[0], weights, *settings, False))
    packed = _pack(x, lengths, enforce_sorted=False)
    firsts = [one[:, packed.sorted_indices] for one in states]
    hx = firsts if mode == "LSTM" else firsts[0]
    data, *lasts = run(packed.data, packed.batch_sizes, hx, weights, *settings)
    output, _ = _pad(packed._replace(data=data), total_length=len(x))
    return [output, *(one[:, packed.unsorted_indices] for one in lasts)]


def _shapes(x: Any, _: Any, states: Any, weights: Any, mode: str, ways: int) -> list[Any]:
    output = x.new_empty((*x.shape[:2], ways * states[0].shape[2]))
    return [output, *(x.new_empty((ways, x.shape[1], one.shape[2])) for one in states)]


def _in_onnx(x: Any, lengths: Any, states: Any, weights: Any, mode: str, ways: int) -> list[Any]:
    op: Any = opset18
    width, each = weights[1].shape[1], len(weights) // ways
    rows = op.Constant(value_ints=[g * width + n for g in _GATES[mode] for n in range(width)])
    first = op.Constant(value_ints=[0])
    w, r, *biases = (
        op.Concat(*(op.Unsqueeze(op.Gather(one, rows), first) for one in weights[at::each]), axis=0)
        for at in range(each)
    )
    kind, _, activation = mode.partition("_")
    settings: dict[str, Any] = {"direction": "bidirectional" if ways > 1 else "forward"}
    settings |= {"activations": [activation.title()] * ways} if activation else {}
    settings |= {"linear_before_reset": 1} if kind == "GRU" else {}
    bias = op.Concat(*biases, axis=1) if biases else None
    y, *lasts = getattr(op, kind)(x, w, r, bias, lengths, *states, hidden_size=width, **settings)
    shape = op.Constant(value_ints=[0, 0, ways * width])
    return [op.Reshape(op.Transpose(y, perm=[0, 2, 1, 3]), shape), *lasts]


_layer = torch.library.custom_op("zoo::recurrent_layer", _in_torch, mutates_args=())
_layer.register_fake(_shapes)
TRANSLATIONS = {torch.ops.zoo.recurrent_layer.default: _in_onnx}
