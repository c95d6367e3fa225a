"""ALBERT: BERT with narrow embeddings, and groups of layers that are each run several times."""

from collections.abc import Iterator
from dataclasses import replace

from onnx_ir import Value

from zoo_importers._layers.activations import activate
from zoo_importers._layers.network import Network
from zoo_importers.checkpoint.architectures import bert
from zoo_importers.checkpoint.architectures.architecture import (
    Architecture,
    Head,
    first_token_through,
)
from zoo_importers.checkpoint.config import Config, same_names
from zoo_importers.checkpoint.graph import embeddings
from zoo_importers.checkpoint.graph.layers import Layer, LayerNames, layer_at

_LAYER = LayerNames(
    query="{}.attention.query",
    key="{}.attention.key",
    value="{}.attention.value",
    distances="{}.attention.distance_embedding",
    attention_output="{}.attention.dense",
    attention_norm="{}.attention.LayerNorm",
    expand="{}.ffn",
    activation="{}.activation",
    contract="{}.ffn_output",
    output_norm="{}.full_layer_layer_norm",
)
_VOCABULARY = embeddings.Vocabulary(
    "embeddings.word_embeddings", "predictions.decoder", "predictions.bias"
)


def _layers(config: Config) -> Iterator[Layer]:
    for step in range(config.num_hidden_layers):
        # In floating point, as transformers does it: the rounding picks the group.
        group = int(step / (config.num_hidden_layers / config.num_hidden_groups))
        for inner in range(config.inner_group_num):
            place = f"encoder.albert_layer_groups.{group}.albert_layers.{inner}"
            layer = layer_at(config, _LAYER, place, group * config.inner_group_num + inner)
            yield replace(layer, scales_relative_scores=False)


def _encode(net: Network, config: Config) -> Value:
    stack = list(_layers(config))
    x = bert.embed(net, config, _VOCABULARY, config.embedding_size, stack)
    with net.op.scope("embeddings"):
        hidden = net.linear(
            x, "encoder.embedding_hidden_mapping_in", config.embedding_size, config.hidden_size
        )
    return bert.run_layers(net, config, hidden, stack)


def _fill_mask(net: Network, config: Config, hidden: Value) -> Value:
    width = config.embedding_size
    x = net.linear(hidden, "predictions.dense", config.hidden_size, width)
    x = activate(net, x, config.hidden_act, "predictions.activation")
    x = net.layer_norm(x, "predictions.LayerNorm", width, config.layer_norm_eps)
    return embeddings.decode(net, config, x, _VOCABULARY, width)


def _classify_text(net: Network, config: Config, hidden: Value) -> Value:
    pooled = net.op.Tanh(first_token_through(net, config, hidden, "pooler"))
    return net.linear(pooled, "classifier", config.hidden_size, config.classes)


ALBERT = Architecture(
    prefix="albert.",
    keys={**bert.KEYS, **same_names("embedding_size", "num_hidden_groups", "inner_group_num")},
    defaults=Config(
        vocab_size=30000,
        hidden_size=4096,
        num_attention_heads=64,
        intermediate_size=16384,
        hidden_act="gelu_new",
    ),
    encode=_encode,
    fill_mask=Head(_fill_mask, r"predictions\.(bias|(dense|activation|LayerNorm|decoder)\.\w+)"),
    classify_text=Head(_classify_text, r"classifier\.(weight|bias)"),
    pooler="pooler",
    spare_weights=(bert.BUFFERS, r"sop_classifier\.classifier\.(weight|bias)"),
)
