"""The tables that turn tokens and their places into vectors, and vectors back into tokens."""

from dataclasses import dataclass

import numpy as np
from onnx_ir import Shape, Value

from zoo.plugin import check_expansion
from zoo_importers._layers.network import Network
from zoo_importers._pretrained.weights.stored import Floats
from zoo_importers.checkpoint.config import Config


@dataclass(frozen=True)
class Vocabulary:
    """The names of the weights that have a row for each token."""

    embeddings: str
    decoder: str
    shared_bias: str | None = None
    """The bias that the decoder's own is tied to."""


def word_table(net: Network, config: Config, names: Vocabulary, width: int) -> Value:
    name, decoder = f"{names.embeddings}.weight", f"{names.decoder}.weight"
    if config.tie_word_embeddings:
        net.weights.untie(name, decoder)
    # Of two tied weights, a checkpoint may have kept either.
    if name not in net.weights and config.tie_word_embeddings and decoder in net.weights:
        name = decoder
    return net.weight(name, config.vocab_size, width)


def decode(net: Network, config: Config, x: Value, names: Vocabulary, width: int) -> Value:
    """A score for each token. As in transformers, the decoder's own weights win over tied ones."""
    if _shares_table(net, config, names, width):
        matrix = net.op.Transpose(word_table(net, config, names, width), perm=[1, 0])
    else:
        matrix = net.weight(f"{names.decoder}.weight", config.vocab_size, width, transposed=True)
    bias = f"{names.decoder}.bias"
    if bias not in net.weights:
        bias = names.shared_bias or bias
    return net.op.Add(net.op.MatMul(x, matrix), net.weight(bias, config.vocab_size))


def next_token_scores(net: Network, config: Config, x: Value, names: Vocabulary) -> Value:
    """A decoder's logits. Gemm reads a tied table as it lies, so no runtime transposes a copy."""
    op, const, width = net.op, net.constant, config.hidden_size
    if not _shares_table(net, config, names, width):
        return net.linear(x, names.decoder, width, config.vocab_size, bias=False)
    table = word_table(net, config, names, width)
    scores = op.Gemm(op.Reshape(x, const([-1, width])), table, transB=1)
    shape = op.Concat(op.Shape(net.inputs["input_ids"]), const([config.vocab_size]), axis=0)
    return op.Reshape(scores, shape)


def position_table(net: Network, config: Config, name: str, width: int) -> Value:
    length = config.max_position_embeddings
    if config.sinusoidal and f"{name}.weight" not in net.weights:
        hint = "correct max_position_embeddings in config.json"
        check_expansion("the config's sinusoidal positions take", 0, 4 * length * width, hint)
        return net.computed(f"{name}.weight", (length, width), lambda: _sinusoids(length, width))
    return net.weight(f"{name}.weight", length, width)


def leading_rows(net: Network, table: Value) -> Value:
    """One row for each place in the sequence."""
    assert table.shape is not None
    rows = net.op.Slice(table, net.constant([0]), net.sequence_length(), net.constant([0]))
    # Shape inference cannot see this length, and runtimes fuse only what has known shapes.
    rows.type, rows.shape = table.type, Shape(["sequence", table.shape[1]])
    return rows


def segment_rows(net: Network, table: Value) -> Value:
    """Without token_type_ids, every token is in the first segment."""
    return net.op.Gather(table, net.inputs.get("token_type_ids") or net.constant(0))


def _shares_table(net: Network, config: Config, names: Vocabulary, width: int) -> bool:
    table, decoder = f"{names.embeddings}.weight", f"{names.decoder}.weight"
    if table not in net.weights or decoder not in net.weights:
        return config.tie_word_embeddings
    shape = (config.vocab_size, width)
    return net.weights.take(table, shape).holds_same_values(net.weights.take(decoder, shape))


def _sinusoids(length: int, width: int) -> Floats:
    column = np.arange(width)
    angles = np.arange(length)[:, None] / 10000 ** (2 * (column // 2) / width)
    return np.where(column % 2 == 0, np.sin(angles), np.cos(angles)).astype(np.float32)
