"""RoBERTa, XLM-RoBERTa and CamemBERT: BERT with other positions and other heads."""

from dataclasses import replace

import onnx_ir as ir
from onnx_ir import Value

from zoo.plugin import ZooError
from zoo_importers._layers.activations import activate
from zoo_importers._layers.network import Network
from zoo_importers.checkpoint.architectures import bert
from zoo_importers.checkpoint.architectures.architecture import (
    Architecture,
    Head,
    first_token_through,
)
from zoo_importers.checkpoint.config import Config
from zoo_importers.checkpoint.graph import embeddings

_VOCABULARY = embeddings.Vocabulary("embeddings.word_embeddings", "lm_head.decoder", "lm_head.bias")


def _pad(config: Config) -> int:
    pad = config.pad_token_id
    if pad is None or not 0 <= pad < config.max_position_embeddings - 1:
        raise ZooError(
            f"config.json has pad_token_id: {pad}, and RoBERTa counts its positions from there",
            "set pad_token_id to the id of the tokenizer's padding token",
        )
    return pad


def _encode(net: Network, config: Config) -> Value:
    def position_rows(net: Network, table: Value) -> Value:
        """Padding takes the row of its own id, and the other tokens count on from there."""
        op, pad = net.op, net.constant(_pad(config))
        is_token = op.Cast(op.Not(op.Equal(net.inputs["input_ids"], pad)), to=ir.DataType.INT64)
        return op.Gather(table, op.Add(op.Mul(op.CumSum(is_token, net.constant(1)), is_token), pad))

    stack = bert.layers(config)
    hidden = bert.embed(net, config, _VOCABULARY, config.hidden_size, stack, position_rows)
    return bert.run_layers(net, config, hidden, stack)


def _fill_mask(net: Network, config: Config, hidden: Value) -> Value:
    width = config.hidden_size
    # This GELU does not follow hidden_act.
    x = activate(net, net.linear(hidden, "lm_head.dense", width, width), "gelu")
    x = net.layer_norm(x, "lm_head.layer_norm", width, config.layer_norm_eps)
    return embeddings.decode(net, config, x, _VOCABULARY, width)


def _classify_text(net: Network, config: Config, hidden: Value) -> Value:
    pooled = net.op.Tanh(first_token_through(net, config, hidden, "classifier.dense"))
    return net.linear(pooled, "classifier.out_proj", config.hidden_size, config.classes)


ROBERTA = Architecture(
    prefix="roberta.",
    keys=bert.KEYS,
    defaults=Config(vocab_size=50265, pad_token_id=1),
    encode=_encode,
    fill_mask=Head(_fill_mask, r"lm_head\.(bias|(dense|layer_norm|decoder)\.(weight|bias))"),
    classify_text=Head(_classify_text, r"classifier\.(dense|out_proj)\.(weight|bias)"),
    pooler="pooler.dense",
    spare_weights=(bert.BUFFERS,),
    max_length=lambda config: config.max_position_embeddings - _pad(config) - 1,
)
XLM_ROBERTA = CAMEMBERT = replace(ROBERTA, defaults=Config(pad_token_id=1))
