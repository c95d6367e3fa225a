"""DistilBERT: BERT's layers under other names, with no segments and no pooler."""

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
from zoo_importers.checkpoint.graph.layers import LayerNames, layer_at

_LAYER = LayerNames(
    query="transformer.layer.{}.attention.q_lin",
    key="transformer.layer.{}.attention.k_lin",
    value="transformer.layer.{}.attention.v_lin",
    attention_output="transformer.layer.{}.attention.out_lin",
    attention_norm="transformer.layer.{}.sa_layer_norm",
    expand="transformer.layer.{}.ffn.lin1",
    activation="transformer.layer.{}.ffn.activation",
    contract="transformer.layer.{}.ffn.lin2",
    output_norm="transformer.layer.{}.output_layer_norm",
)
_VOCABULARY = embeddings.Vocabulary("embeddings.word_embeddings", "vocab_projector")


def _encode(net: Network, config: Config) -> Value:
    op, width = net.op, config.hidden_size
    with op.scope("embeddings"):
        words = embeddings.word_table(net, config, _VOCABULARY, width)
        positions = embeddings.position_table(net, config, "embeddings.position_embeddings", width)
        x = op.Add(
            op.Gather(words, net.inputs["input_ids"]), embeddings.leading_rows(net, positions)
        )
        hidden = net.layer_norm(x, "embeddings.LayerNorm", width, config.layer_norm_eps)
    stack = [layer_at(config, _LAYER, index, index) for index in range(config.num_hidden_layers)]
    return bert.run_layers(net, config, hidden, stack)


def _fill_mask(net: Network, config: Config, hidden: Value) -> Value:
    width = config.hidden_size
    x = net.linear(hidden, "vocab_transform", width, width)
    x = activate(net, x, config.hidden_act, "activation")
    x = net.layer_norm(x, "vocab_layer_norm", width, config.layer_norm_eps)
    return embeddings.decode(net, config, x, _VOCABULARY, width)


def _classify_text(net: Network, config: Config, hidden: Value) -> Value:
    pooled = net.op.Relu(first_token_through(net, config, hidden, "pre_classifier"))
    return net.linear(pooled, "classifier", config.hidden_size, config.classes)


DISTILBERT = Architecture(
    prefix="distilbert.",
    keys={
        "dim": "hidden_size",
        "n_layers": "num_hidden_layers",
        "n_heads": "num_attention_heads",
        "hidden_dim": "intermediate_size",
        "activation": "hidden_act",
        "sinusoidal_pos_embds": "sinusoidal",
        **same_names("hidden_size", "num_hidden_layers", "num_attention_heads"),
    },
    defaults=Config(num_hidden_layers=6),
    encode=_encode,
    fill_mask=Head(_fill_mask, r"(vocab_(transform|layer_norm|projector)|activation)\.\w+"),
    classify_text=Head(_classify_text, r"(pre_)?classifier\.(weight|bias)"),
    spare_weights=(bert.BUFFERS,),
)
