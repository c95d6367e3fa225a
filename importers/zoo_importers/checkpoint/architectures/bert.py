"""BERT, whose encoder RoBERTa and ALBERT build on."""

from collections.abc import Callable, Sequence

from onnx_ir import Value

from zoo_importers._layers.activations import activate
from zoo_importers._layers.network import Network
from zoo_importers.checkpoint.architectures.architecture import (
    Architecture,
    Head,
    first_token_through,
)
from zoo_importers.checkpoint.config import Config, same_names
from zoo_importers.checkpoint.graph import attention, embeddings
from zoo_importers.checkpoint.graph.layers import Layer, LayerNames, encoder_layer, layer_at

KEYS = same_names(
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "intermediate_size",
    "hidden_act",
    "type_vocab_size",
    "layer_norm_eps",
    "position_embedding_type",
)
BUFFERS = r"embeddings\.(position_ids|token_type_ids)"

_LAYER = LayerNames(
    query="encoder.layer.{}.attention.self.query",
    key="encoder.layer.{}.attention.self.key",
    value="encoder.layer.{}.attention.self.value",
    distances="encoder.layer.{}.attention.self.distance_embedding",
    attention_output="encoder.layer.{}.attention.output.dense",
    attention_norm="encoder.layer.{}.attention.output.LayerNorm",
    expand="encoder.layer.{}.intermediate.dense",
    activation="encoder.layer.{}.intermediate.intermediate_act_fn",
    contract="encoder.layer.{}.output.dense",
    output_norm="encoder.layer.{}.output.LayerNorm",
)
_VOCABULARY = embeddings.Vocabulary(
    "embeddings.word_embeddings", "cls.predictions.decoder", "cls.predictions.bias"
)


def layers(config: Config) -> list[Layer]:
    return [layer_at(config, _LAYER, index, index) for index in range(config.num_hidden_layers)]


def embed(
    net: Network,
    config: Config,
    vocabulary: embeddings.Vocabulary,
    width: int,
    stack: Sequence[Layer],
    position_rows: Callable[[Network, Value], Value] = embeddings.leading_rows,
) -> Value:
    op = net.op
    with op.scope("embeddings"):
        words = embeddings.word_table(net, config, vocabulary, width)
        segments = net.weight(
            "embeddings.token_type_embeddings.weight", config.type_vocab_size, width
        )
        positions = embeddings.position_table(net, config, "embeddings.position_embeddings", width)
        x = op.Gather(words, net.inputs["input_ids"])
        x = op.Add(x, embeddings.segment_rows(net, segments))
        if not _has_relative_positions(net, config, stack):
            x = op.Add(x, position_rows(net, positions))
        return net.layer_norm(x, "embeddings.LayerNorm", width, config.layer_norm_eps)


def run_layers(net: Network, config: Config, hidden: Value, stack: Sequence[Layer]) -> Value:
    bias = attention.padding_bias(net)
    distances = None
    if _has_relative_positions(net, config, stack):
        distances = attention.distances(net, config.max_position_embeddings)
    for index, layer in enumerate(stack):
        with net.op.scope(f"layer{index}"):
            hidden = encoder_layer(net, config, hidden, bias, layer, distances)
    return hidden


def _has_relative_positions(net: Network, config: Config, stack: Sequence[Layer]) -> bool:
    # transformers 5 keeps the key in a config without acting on it, so the weights decide.
    asked = config.position_embedding_type in ("relative_key", "relative_key_query")
    return asked and f"{stack[0].names.distances}.weight" in net.weights


def _encode(net: Network, config: Config) -> Value:
    stack = layers(config)
    hidden = embed(net, config, _VOCABULARY, config.hidden_size, stack)
    return run_layers(net, config, hidden, stack)


def _fill_mask(net: Network, config: Config, hidden: Value) -> Value:
    width = config.hidden_size
    x = net.linear(hidden, "cls.predictions.transform.dense", width, width)
    x = activate(net, x, config.hidden_act, "cls.predictions.transform.transform_act_fn")
    x = net.layer_norm(x, "cls.predictions.transform.LayerNorm", width, config.layer_norm_eps)
    return embeddings.decode(net, config, x, _VOCABULARY, width)


def _classify_text(net: Network, config: Config, hidden: Value) -> Value:
    pooled = net.op.Tanh(first_token_through(net, config, hidden, "pooler.dense"))
    return net.linear(pooled, "classifier", config.hidden_size, config.classes)


BERT = Architecture(
    prefix="bert.",
    keys=KEYS,
    defaults=Config(),
    encode=_encode,
    fill_mask=Head(_fill_mask, r"cls\.predictions\.(bias|(decoder|transform\.\w+)\.\w+)"),
    classify_text=Head(_classify_text, r"classifier\.(weight|bias)"),
    pooler="pooler.dense",
    spare_weights=(BUFFERS, r"cls\.seq_relationship\.(weight|bias)"),
)
