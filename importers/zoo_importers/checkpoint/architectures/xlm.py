"""XLM, and FlauBERT, which adds the choice of pre-norm."""

from dataclasses import replace

import msgspec
import onnx_ir as ir
from onnx_ir import Value

from zoo.plugin import note
from zoo_importers._layers.activations import activate
from zoo_importers._layers.network import Network
from zoo_importers.checkpoint.architectures.architecture import Architecture, Head
from zoo_importers.checkpoint.config import Config, same_names
from zoo_importers.checkpoint.graph import attention, embeddings
from zoo_importers.checkpoint.graph.layers import LayerNames, encoder_layer, layer_at

_LAYER = LayerNames(
    query="attentions.{}.q_lin",
    key="attentions.{}.k_lin",
    value="attentions.{}.v_lin",
    attention_output="attentions.{}.out_lin",
    attention_norm="layer_norm1.{}",
    expand="ffns.{}.lin1",
    contract="ffns.{}.lin2",
    output_norm="layer_norm2.{}",
)
_VOCABULARY = embeddings.Vocabulary("embeddings", "pred_layer.proj")


def _encode(net: Network, config: Config) -> Value:
    config = msgspec.structs.replace(
        config,
        intermediate_size=4 * config.hidden_size,
        hidden_act="gelu" if config.gelu_activation else "relu",
    )
    op = net.op
    # A causal XLM attends to padding too, as it does in transformers.
    bias = attention.causal_bias(net) if config.causal else attention.padding_bias(net)
    with op.scope("mask"):
        mask = op.Cast(net.inputs["attention_mask"], to=ir.DataType.FLOAT)
        mask = op.Unsqueeze(mask, net.constant([2]))
    with op.scope("embeddings"):
        hidden = op.Mul(_embed(net, config), mask)
    for index in range(config.num_hidden_layers):
        with op.scope(f"layer{index}"):
            layer = layer_at(config, _LAYER, index, index)
            hidden = op.Mul(encoder_layer(net, config, hidden, bias, layer, None), mask)
    return hidden


def _embed(net: Network, config: Config) -> Value:
    op, width = net.op, config.hidden_size
    words = embeddings.word_table(net, config, _VOCABULARY, width)
    positions = embeddings.position_table(net, config, "position_embeddings", width)
    x = op.Add(op.Gather(words, net.inputs["input_ids"]), embeddings.leading_rows(net, positions))
    if "token_type_ids" in net.inputs:
        x = op.Add(x, embeddings.segment_rows(net, words))
    if "lang_embeddings.weight" in net.weights:
        note("the language embeddings are left out, as in transformers when it gets no `langs`")
    return net.layer_norm(x, "layer_norm_emb", width, config.layer_norm_eps)


def _fill_mask(net: Network, config: Config, hidden: Value) -> Value:
    return embeddings.decode(net, config, hidden, _VOCABULARY, config.hidden_size)


def _text_classes(config: Config) -> int:
    to_labels = config.summary_use_proj and config.summary_proj_to_labels
    return config.classes if to_labels else config.hidden_size


def _classify_text(net: Network, config: Config, hidden: Value) -> Value:
    if config.summary_type == "mean":
        x = net.op.ReduceMean(hidden, axes=[1], keepdims=0)
    else:
        x = net.select(hidden, 0 if config.summary_type == "first" else -1, axis=1)
    if config.summary_use_proj:
        x = net.linear(x, "sequence_summary.summary", config.hidden_size, _text_classes(config))
    return activate(net, x, config.summary_activation or "linear", "sequence_summary.activation")


XLM = Architecture(
    prefix="transformer.",
    keys={
        "emb_dim": "hidden_size",
        "n_layers": "num_hidden_layers",
        "n_heads": "num_attention_heads",
        "n_words": "vocab_size",
        "pad_index": "pad_token_id",
        "sinusoidal_embeddings": "sinusoidal",
        **same_names("hidden_size", "num_hidden_layers", "num_attention_heads"),
        **same_names("layer_norm_eps", "gelu_activation", "causal", "asm"),
        **same_names("summary_type", "summary_activation"),
        **same_names("summary_use_proj", "summary_proj_to_labels"),
    },
    defaults=Config(vocab_size=30145, hidden_size=2048, num_attention_heads=16, pad_token_id=2),
    encode=_encode,
    fill_mask=Head(_fill_mask, r"pred_layer\.proj\..+"),
    classify_text=Head(_classify_text, r"sequence_summary\.(summary|activation)\.\w+"),
    spare_weights=("position_ids", r"lang_embeddings\.weight"),
    text_classes=_text_classes,
)
FLAUBERT = replace(XLM, keys={**XLM.keys, "pre_norm": "pre_norm"})
