"""Llama, and Qwen2 and Mistral, which differ from it in their biases and windows."""

from dataclasses import replace

import msgspec
from onnx_ir import Value

from zoo_importers._layers.activations import activate
from zoo_importers._layers.network import Network
from zoo_importers.checkpoint.architectures.decoder import Decoder, Document
from zoo_importers.checkpoint.config import Config, same_names
from zoo_importers.checkpoint.graph import embeddings
from zoo_importers.checkpoint.graph.rotary import Rotation, rotation_at
from zoo_importers.checkpoint.graph.step import Step
from zoo_importers.checkpoint.keys import unsupported
from zoo_importers.checkpoint.rope import ROPE_KEYS, read_rope

_VOCABULARY = embeddings.Vocabulary("embed_tokens", "lm_head")


def _predict(net: Network, config: Config, step: Step) -> Value:
    def norm(x: Value, name: str) -> Value:
        return net.rms_norm(x, name, config.hidden_size, config.layer_norm_eps)

    assert config.rope is not None
    op = net.op
    with op.scope("embeddings"):
        words = embeddings.word_table(net, config, _VOCABULARY, config.hidden_size)
        x = op.Gather(words, net.inputs["input_ids"])
    rotation = rotation_at(net, step.positions(), config.rope, config.head_size)
    for layer in range(config.num_hidden_layers):
        with op.scope(f"layer{layer}/attention"):
            normed = norm(x, f"layers.{layer}.input_layernorm")
            x = op.Add(x, _attention(net, config, normed, step, rotation, layer))
        with op.scope(f"layer{layer}/feed_forward"):
            normed = norm(x, f"layers.{layer}.post_attention_layernorm")
            x = op.Add(x, _feed_forward(net, config, normed, f"layers.{layer}.mlp"))
    with op.scope("head"):
        return embeddings.next_token_scores(net, config, norm(x, "norm"), _VOCABULARY)


def _attention(
    net: Network, config: Config, x: Value, step: Step, rotation: Rotation, layer: int
) -> Value:
    name, width, size = f"layers.{layer}.self_attn", config.hidden_size, config.head_size
    heads, biased = config.num_attention_heads, config.attention_bias or config.qkv_bias

    def project(role: str, count: int) -> Value:
        with net.op.scope(role):
            return net.linear(x, f"{name}.{role}_proj", width, count * size, bias=biased)

    query = project("q", heads)
    key, value = project("k", config.key_value_heads), project("v", config.key_value_heads)
    context = step.attend(layer, query, key, value, scale=size**-0.5, rotation=rotation)
    with net.op.scope("output"):
        return net.linear(
            context, f"{name}.o_proj", heads * size, width, bias=config.attention_bias
        )


def _feed_forward(net: Network, config: Config, x: Value, name: str) -> Value:
    def project(x: Value, role: str, inputs: int, outputs: int) -> Value:
        with net.op.scope(role):
            return net.linear(x, f"{name}.{role}_proj", inputs, outputs, bias=config.mlp_bias)

    width, inner = config.hidden_size, config.intermediate_size
    gate = activate(net, project(x, "gate", width, inner), config.hidden_act, f"{name}.act_fn")
    return project(net.op.Mul(gate, project(x, "up", width, inner)), "down", inner, width)


def _complete(config: Config, document: Document, file: str) -> Config:
    if config.num_attention_heads % config.key_value_heads:
        raise unsupported(file, "num_key_value_heads", config.key_value_heads)
    if config.head_size % 2:
        raise unsupported(file, "an odd head_dim", config.head_size)
    rope = read_rope(document, config.max_position_embeddings, file)
    return msgspec.structs.replace(
        config,
        rope=rope,
        windows=_windows(config, file),
        max_position_embeddings=max(config.max_position_embeddings, rope.reach),
    )


def _windows(config: Config, file: str) -> tuple[int | None, ...]:
    window = config.sliding_window if config.use_sliding_window else None
    if window == 0:
        raise unsupported(file, "sliding_window", window)
    layers = range(config.num_hidden_layers)
    if config.layer_types is None:
        return tuple(window if layer >= config.max_window_layers else None for layer in layers)
    if len(config.layer_types) < len(layers):
        raise unsupported(file, "layer_types", f"{len(config.layer_types)} of {len(layers)} layers")
    if window is None and "sliding_attention" in config.layer_types:
        raise unsupported(file, "layer_types", "sliding_attention with no window in use")
    return tuple(window if config.layer_types[at] == "sliding_attention" else None for at in layers)


_KEYS = {
    "rms_norm_eps": "layer_norm_eps",
    **same_names("hidden_size", "num_hidden_layers", "intermediate_size", "hidden_act"),
    **same_names("num_attention_heads", "num_key_value_heads", "head_dim"),
    **same_names("max_position_embeddings"),
}
_DEFAULTS = Config(
    vocab_size=32000,
    hidden_size=4096,
    num_hidden_layers=32,
    num_attention_heads=32,
    intermediate_size=11008,
    hidden_act="silu",
    max_position_embeddings=2048,
    layer_norm_eps=1e-6,
    tie_word_embeddings=False,
)

LLAMA = Decoder(
    prefix="model.",
    saved_as="LlamaForCausalLM",
    keys={**_KEYS, **same_names("attention_bias", "mlp_bias")},
    other_keys=(*ROPE_KEYS, "pretraining_tp", "is_llama_config", "seq_length"),
    fixed_keys={
        "rope_interleaved": False,
        "use_mrope": False,
        "use_sliding_window": False,
        "attention_bias": False,
        "mlp_bias": False,
    },
    defaults=_DEFAULTS,
    complete=_complete,
    predict=_predict,
    spare_weights=(r"(.+\.)?rotary_emb\.inv_freq",),
)
QWEN2 = replace(
    LLAMA,
    saved_as="Qwen2ForCausalLM",
    keys={
        **_KEYS,
        **same_names("use_sliding_window", "sliding_window", "max_window_layers", "layer_types"),
    },
    fixed_keys={**LLAMA.fixed_keys, "attention_bias": True},
    defaults=msgspec.structs.replace(
        _DEFAULTS,
        vocab_size=151936,
        intermediate_size=22016,
        num_key_value_heads=32,
        max_position_embeddings=32768,
        qkv_bias=True,
        sliding_window=4096,
        max_window_layers=28,
    ),
)
MISTRAL = replace(
    LLAMA,
    saved_as="MistralForCausalLM",
    keys={**_KEYS, **same_names("sliding_window", "layer_types")},
    fixed_keys={**LLAMA.fixed_keys, "use_sliding_window": True},
    defaults=msgspec.structs.replace(
        _DEFAULTS,
        intermediate_size=14336,
        num_key_value_heads=8,
        max_position_embeddings=131072,
        use_sliding_window=True,
        sliding_window=4096,
    ),
)
