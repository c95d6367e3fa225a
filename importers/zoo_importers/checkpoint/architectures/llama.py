"""Llama, and Qwen, Mistral, Granite, OLMo and SmolLM3, which differ from it in a few settings."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from zoo_importers.checkpoint.architectures.decoder import Decoder, Document
from zoo_importers.checkpoint.config import Config, same_names
from zoo_importers.checkpoint.graph.rotary_decoder import predict
from zoo_importers.checkpoint.keys import unsupported
from zoo_importers.checkpoint.rope import ROPE_KEYS, Rope, read_rope


def with_layers(
    config: Config, ropes: Sequence[Rope | None], file: str, *, as_phi: bool = False
) -> Config:
    """With each layer's positions and window. Only Phi-3 has LongRoPE, or turns part of a head."""
    if config.num_attention_heads % config.key_value_heads:
        raise unsupported(file, "num_key_value_heads", config.key_value_heads)
    for rope in filter(None, ropes):
        width = rope.width(config.head_size)
        if not as_phi and rope.switch:
            raise unsupported(file, "rope_type", rope.rope_type)
        if width != config.head_size and (not as_phi or not width or width % 2):
            raise unsupported(file, "partial_rotary_factor", rope.partial_rotary_factor)
        if width % 2:
            raise unsupported(file, "an odd head_dim", config.head_size)
        if rope.switch and not len(rope.short_factor) == len(rope.long_factor) == width // 2:
            raise unsupported(file, "short_factor and long_factor", f"not {width // 2} each")
    reach = max((rope.reach for rope in ropes if rope), default=0)
    return msgspec.structs.replace(
        config,
        ropes=tuple(ropes),
        windows=_windows(config, file),
        max_position_embeddings=max(config.max_position_embeddings, reach),
    )


def with_sliding(config: Config, slides: Sequence[bool]) -> Config:
    """For a config that does not list its layers' types."""
    kinds = ["sliding_attention" if each else "full_attention" for each in slides]
    return msgspec.structs.replace(config, layer_types=config.layer_types or kinds)


def complete(config: Config, document: Document, file: str) -> Config:
    rope = read_rope(document, config.max_position_embeddings, file)
    return with_layers(config, [rope] * config.num_hidden_layers, file)


def _complete_smollm3(config: Config, document: Document, file: str) -> Config:
    count, turns = config.num_hidden_layers, config.no_rope_layers
    if turns is None:
        turns = [(layer + 1) % config.no_rope_layer_interval for layer in range(count)]
    if len(turns) < count:
        raise unsupported(file, "no_rope_layers", f"{len(turns)} of {count} layers")
    rope = read_rope({"rope_theta": 2e6, **document}, config.max_position_embeddings, file)
    slides = config.use_sliding_window and config.sliding_window is not None
    config = with_sliding(config, [slides and not each for each in turns])
    return with_layers(config, [rope if each else None for each in turns[:count]], file)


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


KEYS = {
    "rms_norm_eps": "layer_norm_eps",
    **same_names("hidden_size", "num_hidden_layers", "intermediate_size", "hidden_act"),
    **same_names("num_attention_heads", "num_key_value_heads", "head_dim"),
    **same_names("max_position_embeddings"),
}
DEFAULTS = Config(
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
    keys={**KEYS, **same_names("attention_bias", "mlp_bias")},
    other_keys=(*ROPE_KEYS, "pretraining_tp", "is_llama_config", "seq_length"),
    fixed_keys={
        "rope_interleaved": False,
        "use_mrope": False,
        "use_sliding_window": False,
        "attention_bias": False,
        "mlp_bias": False,
        "bias": False,
    },
    defaults=DEFAULTS,
    complete=complete,
    predict=predict,
    spare_weights=(r"(.+\.)?rotary_emb\.inv_freq",),
)
QWEN2 = replace(
    LLAMA,
    saved_as="Qwen2ForCausalLM",
    keys={
        **KEYS,
        **same_names("use_sliding_window", "sliding_window", "max_window_layers", "layer_types"),
    },
    fixed_keys={**LLAMA.fixed_keys, "attention_bias": True},
    defaults=msgspec.structs.replace(
        DEFAULTS,
        vocab_size=151936,
        intermediate_size=22016,
        num_key_value_heads=32,
        max_position_embeddings=32768,
        qkv_bias=True,
        sliding_window=4096,
        max_window_layers=28,
    ),
)
QWEN3 = replace(
    QWEN2,
    saved_as="Qwen3ForCausalLM",
    keys={**QWEN2.keys, **same_names("attention_bias")},
    defaults=msgspec.structs.replace(
        QWEN2.defaults, head_dim=128, qkv_bias=False, qk_norm="each_head"
    ),
)
MISTRAL = replace(
    LLAMA,
    saved_as="MistralForCausalLM",
    keys={**KEYS, **same_names("sliding_window", "layer_types")},
    fixed_keys={**LLAMA.fixed_keys, "use_sliding_window": True},
    defaults=msgspec.structs.replace(
        DEFAULTS,
        intermediate_size=14336,
        num_key_value_heads=8,
        max_position_embeddings=131072,
        use_sliding_window=True,
        sliding_window=4096,
    ),
)
GRANITE = replace(
    LLAMA,
    saved_as="GraniteForCausalLM",
    keys={
        **LLAMA.keys,
        **same_names("embedding_multiplier", "residual_multiplier", "attention_multiplier"),
        **same_names("logits_scaling"),
    },
    defaults=msgspec.structs.replace(DEFAULTS, attention_multiplier=1.0),
)
OLMO2 = replace(
    LLAMA,
    saved_as="Olmo2ForCausalLM",
    keys={**KEYS, **same_names("attention_bias")},
    defaults=msgspec.structs.replace(
        DEFAULTS, vocab_size=50304, layer_norm_eps=1e-5, qk_norm="all_heads", norm_places="after"
    ),
)
SMOLLM3 = replace(
    LLAMA,
    saved_as="SmolLM3ForCausalLM",
    keys={
        **LLAMA.keys,
        **same_names("use_sliding_window", "sliding_window", "layer_types"),
        **same_names("no_rope_layers", "no_rope_layer_interval"),
    },
    other_keys=(*LLAMA.other_keys, "max_window_layers"),
    defaults=msgspec.structs.replace(
        DEFAULTS,
        vocab_size=128256,
        hidden_size=2048,
        num_hidden_layers=36,
        num_attention_heads=16,
        num_key_value_heads=4,
        max_position_embeddings=32768,
        tie_word_embeddings=True,
    ),
    complete=_complete_smollm3,
)
