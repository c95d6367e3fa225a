"""Gemma 1 to 3: Llama with scaled embeddings, gains stored less one, and later more norms."""

from dataclasses import replace

import msgspec

from zoo_importers.checkpoint.architectures import llama
from zoo_importers.checkpoint.architectures.decoder import Document
from zoo_importers.checkpoint.config import Config, same_names
from zoo_importers.checkpoint.keys import unsupported
from zoo_importers.checkpoint.rope import Rope, read_rope

_TANH_GELU = "gelu_pytorch_tanh"
_KINDS = ("full_attention", "sliding_attention")


def _scaled(config: Config) -> Config:
    return msgspec.structs.replace(config, embedding_multiplier=config.hidden_size**0.5)


def _complete_first(config: Config, document: Document, file: str) -> Config:
    if config.hidden_act == "gelu":  # The first releases named the wrong one.
        config = msgspec.structs.replace(config, hidden_act=_TANH_GELU)
    return llama.complete(_scaled(config), document, file)


def _alternating(config: Config) -> Config:
    numbers = range(1, config.num_hidden_layers + 1)
    slides = [number % config.sliding_window_pattern > 0 for number in numbers]
    return llama.with_sliding(_scaled(config), slides)


def _complete_second(config: Config, document: Document, file: str) -> Config:
    return llama.complete(_alternating(config), document, file)


def _complete_third(config: Config, document: Document, file: str) -> Config:
    """Layers with a window turn faster than those that see everything."""
    groups = document.get("rope_parameters") or {}
    if not isinstance(groups, dict) or groups.keys() - _KINDS:
        raise unsupported(file, "rope_parameters", groups)

    def rope(kind: str, theta: object, scaling: object) -> Rope:
        group = groups.get(kind) or {}
        if not (isinstance(group, dict) and isinstance(scaling, dict)):
            raise unsupported(file, "rotary settings", group or scaling)
        # As in transformers, the old spelling `type` does not replace the default.
        settings = {"rope_type": "default", **group, **scaling}
        given = {"rope_theta": theta, "rope_parameters": settings}
        given["partial_rotary_factor"] = document.get("partial_rotary_factor")
        return read_rope(given, config.max_position_embeddings, file)

    full, sliding = _KINDS
    ropes = {
        full: rope(full, document.get("rope_theta", 1e6), document.get("rope_scaling") or {}),
        sliding: rope(sliding, document.get("rope_local_base_freq", 1e4), {}),
    }
    config = _alternating(config)
    kinds = (config.layer_types or [])[: config.num_hidden_layers]
    return llama.with_layers(config, [ropes[kind] for kind in kinds], file)


GEMMA = replace(
    llama.LLAMA,
    saved_as="GemmaForCausalLM",
    keys={**llama.KEYS, **same_names("attention_bias")},
    fixed_keys={
        **llama.LLAMA.fixed_keys,
        "use_bidirectional_attention": False,
        "hidden_activation": _TANH_GELU,
    },
    defaults=msgspec.structs.replace(
        llama.DEFAULTS,
        vocab_size=256000,
        hidden_size=3072,
        intermediate_size=24576,
        num_hidden_layers=28,
        num_attention_heads=16,
        num_key_value_heads=16,
        head_dim=256,
        hidden_act=_TANH_GELU,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
        norm_offset=1.0,
    ),
    complete=_complete_first,
)
_LATER_KEYS = {
    **{key: field for key, field in GEMMA.keys.items() if key != "hidden_act"},
    "hidden_activation": "hidden_act",
    **same_names("sliding_window", "layer_types", "query_pre_attn_scalar"),
    **same_names("final_logit_softcapping"),
}
GEMMA2 = replace(
    GEMMA,
    saved_as="Gemma2ForCausalLM",
    keys={**_LATER_KEYS, **same_names("attn_logit_softcapping")},
    other_keys=(*GEMMA.other_keys, "sliding_window_size"),
    defaults=msgspec.structs.replace(
        GEMMA.defaults,
        hidden_size=2304,
        intermediate_size=9216,
        num_hidden_layers=26,
        num_attention_heads=8,
        num_key_value_heads=4,
        norm_places="around",
        query_pre_attn_scalar=256,
        use_sliding_window=True,
        sliding_window=4096,
        sliding_window_pattern=2,
        attn_logit_softcapping=50.0,
        final_logit_softcapping=30.0,
    ),
    complete=_complete_second,
)
GEMMA3 = replace(
    GEMMA2,
    saved_as="Gemma3ForCausalLM",
    keys={**_LATER_KEYS, **same_names("sliding_window_pattern")},
    other_keys=(*GEMMA.other_keys, "rope_local_base_freq"),
    defaults=msgspec.structs.replace(
        GEMMA2.defaults,
        vocab_size=262208,
        max_position_embeddings=131072,
        qk_norm="each_head",
        sliding_window_pattern=6,
        attn_logit_softcapping=None,
        final_logit_softcapping=None,
    ),
    complete=_complete_third,
)
