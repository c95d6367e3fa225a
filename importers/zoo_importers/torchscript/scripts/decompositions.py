"""Operators that torch's exporter lacks, written in TorchScript with those that it has."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import gelu, linear

from zoo_importers._torch.editing import Graph, nodes_under


def decompose(graph: Graph) -> None:
    for node in nodes_under(graph):
        if function := _DECOMPOSITIONS.get(node.kind()):
            graph.setInsertPoint(node)
            results = graph.insertGraph(_graph_of(function), list(node.inputs()))
            graph.setInsertPoint(graph.return_node())
            if node.outputsSize() > 1:
                results = list(results[0].node().inputs())
            for output, result in zip(node.outputs(), results, strict=True):
                output.replaceAllUsesWith(result)
            node.destroy()


@cache
def _graph_of(function: Callable[..., Any]) -> Graph:
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.script(function).inlined_graph


def _gru_cell(
    x: Tensor, h: Tensor, w_x: Tensor, w_h: Tensor, b_x: Tensor | None, b_h: Tensor | None
) -> Tensor:
    x_reset, x_keep, x_new = linear(x, w_x, b_x).chunk(3, 1)
    h_reset, h_keep, h_new = linear(h, w_h, b_h).chunk(3, 1)
    new = torch.tanh(x_new + torch.sigmoid(x_reset + h_reset) * h_new)
    return new + torch.sigmoid(x_keep + h_keep) * (h - new)


def _tanh_cell(
    x: Tensor, h: Tensor, w_x: Tensor, w_h: Tensor, b_x: Tensor | None, b_h: Tensor | None
) -> Tensor:
    return torch.tanh(linear(x, w_x, b_x) + linear(h, w_h, b_h))


def _relu_cell(
    x: Tensor, h: Tensor, w_x: Tensor, w_h: Tensor, b_x: Tensor | None, b_h: Tensor | None
) -> Tensor:
    return torch.relu(linear(x, w_x, b_x) + linear(h, w_h, b_h))


def _heads(x: Tensor, weight: Tensor, bias: Tensor, part: int, width: int, heads: int) -> Tensor:
    start = part * width
    x = linear(x, weight[start : start + width], bias[start : start + width])
    return x.reshape(x.size(0), x.size(1), heads, width // heads).permute(0, 2, 1, 3)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None,
    need_weights: bool,
    average_weights: bool,
    mask_type: int | None,
) -> tuple[Tensor, Tensor]:
    queries = _heads(query, qkv_weight, qkv_bias, 0, width, heads) * (width // heads) ** -0.5
    scores = queries @ _heads(key, qkv_weight, qkv_bias, 1, width, heads).permute(0, 1, 3, 2)
    if mask is not None:
        hidden = mask != 0
        # Type 1 is a padding mask, of batch by key. The others broadcast as they are.
        if mask_type is not None and mask_type == 1:
            hidden = hidden.unsqueeze(1).unsqueeze(1)
        scores = scores.masked_fill(hidden, float("-inf"))
    weights = scores.softmax(-1)
    mixed = (weights @ _heads(value, qkv_weight, qkv_bias, 2, width, heads)).permute(0, 2, 1, 3)
    result = linear(mixed.reshape(query.size(0), query.size(1), width), out_weight, out_bias)
    return result, weights.mean(1) if average_weights else weights


def _encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    scale_1: Tensor,
    shift_1: Tensor,
    scale_2: Tensor,
    shift_2: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None,
    mask_type: int | None,
) -> Tensor:
    y = torch.layer_norm(x, [width], scale_1, shift_1, eps) if norm_first else x
    weights = (qkv_weight, qkv_bias, out_weight, out_bias)
    x = x + _attention(y, y, y, width, heads, *weights, mask, False, False, mask_type)[0]
    x = x if norm_first else torch.layer_norm(x, [width], scale_1, shift_1, eps)
    y = torch.layer_norm(x, [width], scale_2, shift_2, eps) if norm_first else x
    y = linear(y, up_weight, up_bias)
    x = x + linear(gelu(y) if use_gelu else torch.relu(y), down_weight, down_bias)
    return x if norm_first else torch.layer_norm(x, [width], scale_2, shift_2, eps)


_DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "aten::gru_cell": _gru_cell,
    "aten::rnn_tanh_cell": _tanh_cell,
    "aten::rnn_relu_cell": _relu_cell,
    # The fast paths of nn.MultiheadAttention and nn.TransformerEncoderLayer.
    "aten::_native_multi_head_attention": _attention,
    "aten::_transformer_encoder_layer_fwd": _encoder_layer,
}
