"""A type's default config, made very small by the names of its keys."""

import dataclasses
import re
from typing import Any

from transformers import CONFIG_MAPPING, PreTrainedConfig

from .adjustments import adjustments_for

VOCABULARY = 200
_LAYER_COUNTS = ("num_hidden_layers", "num_layers", "n_layer", "n_layers")
_MOST_KINDS = 4

# The first pattern that matches a key gives its upper limit.
_LIMITS = {
    r"(?!type_).*vocab_size(_per_layer_input|_base)?|.*byte_group_vocab|vocab_offset": VOCABULARY,
    r"max_((en|de)coder_)?position_embeddings|n_positions|n_ctx|max_seq_len|context_length": 256,
    r"original_max_position_embeddings|model_max_length|max_target_positions": 256,
    # Windows shrink with the lengths, so that short inputs still cross them.
    r"sliding_window(_size)?|attention_window(_size)?|local_attention(_window_len)?": 32,
    r"(attention_|mamba_)?chunk_size|keep_window_size|index_topk|indexer_budget|rel_extent": 32,
    r"num_key_value_heads|num_kv_heads|swa_num_key_value_heads|linear_num_key_heads": 2,
    r"(\w+_)?(attention_|n_|num_)heads?|linear_num_value_heads": 4,
    r"qk_rope_head_dim|qk_nope_head_dim|rotary_dim": 8,
    r"(\w+_)?head_(dim|size)|d_kv|d_head|dim_head|kv_channels": 16,
    r"(\w+_)?(intermediate_size(_mlp)?|ffn_dim|ffn_hidden_size)|d_ff|dff|d_inner|dim_ff": 48,
    r"hidden_dim|feed_forward_size|mlp_dim": 48,
    r"(\w+_)?hidden_size(_global)?|d_model|n_embd|emb_dim|dim|d_latents|lru_width": 64,
    r"(\w+_)?(embedding_size|embed_dim|embedding_dim|emb_size|proj_dim|projection_dim)": 64,
    r"pooler_output_size|projection_size|prediction_head_size": 64,
    r"\w+_(lora_)?rank|hc_lowrank|hidden_size_per_layer_input": 16,
    r"(mamba_d_|ssm_)?state(_size)?": 8,
    r"num_experts_per_tok(en)?|moe_k|moe_topk|top_k_experts|n_group|num_expert_group": 2,
    r"topk_group|first_k_dense_replace|num_dense_layers": 1,
    r"(moe_)?num_(local_)?experts|n_routed_experts|zero_expert_num": 4,
    r"(num_)?(en|de)coder_layers|num_global_layers|[lrx]_layers|depth|num_blocks": 2,
    r"adapter_(in_dim|input_size|out_dim)": 64,
    r"image_size": 224,
}
_STAGE_DEPTHS = r"depths?|block_sizes|n_attn_blocks|num_block_repeats|stage_num\w+"
_STAGE_WIDTHS = r"hidden_sizes|embed_dims"
# They name layers that are gone, and each config works them out again.
_DERIVED = {"out_features", "out_indices", "stage_names", "per_layer_config"}


def small_config(model_type: str, task: str) -> PreTrainedConfig:
    config_class = CONFIG_MAPPING[model_type]
    settings = _shrunk(config_class())
    if task == "text-generation" and "is_decoder" in settings:
        settings["is_decoder"] = True
    settings["num_labels"] = 2 if task == "question-answering" else 5
    return config_class(**settings)


def _shrunk(config: PreTrainedConfig) -> dict[str, Any]:
    """Arguments for the config's class. What it derives by default, it is left to derive."""
    values = vars(config)
    given = {
        field.name: values[stored]
        for field in dataclasses.fields(config)
        if (stored := config.attribute_map.get(field.name, field.name)) in values
        and field.default is not None
    }
    settings = {key: _smaller(key, value) for key, value in given.items()}
    if given.get("num_key_value_heads", 0) == given.get("num_attention_heads"):
        settings["num_key_value_heads"] = settings["num_attention_heads"]
    settings |= _fewer_layers(values) | _token_ids(values)
    settings |= {
        key: _shrunk(value) | ({"model_type": value.model_type} if value.model_type else {})
        for key, value in values.items()
        if isinstance(value, PreTrainedConfig)
    }
    kept = {key: value for key, value in settings.items() if key not in _DERIVED}
    return kept | adjustments_for(config.model_type or type(config).__name__)


def _smaller(key: str, value: Any) -> Any:
    if isinstance(value, list | tuple) and all(type(item) is int for item in value):
        if re.fullmatch(_STAGE_DEPTHS, key):
            return [min(item, 2) for item in value]
        if re.fullmatch(_STAGE_WIDTHS, key):
            return [item // 4 for item in value]
    if type(value) is not int:
        return value
    limits = (limit for pattern, limit in _LIMITS.items() if re.fullmatch(pattern, key))
    return min(value, next(limits, value))


def _fewer_layers(values: dict[str, Any]) -> dict[str, Any]:
    """The first layer of each kind, and two at least."""
    counts = [key for key in _LAYER_COUNTS if type(values.get(key)) is int]
    if not counts:
        return {}
    count = values[counts[0]]
    per_layer = {
        key: value
        for key, value in values.items()
        if isinstance(value, list)
        and count == len(value) > _MOST_KINDS >= len(set(map(str, value)))
    }
    kinds = [str([value[layer] for value in per_layer.values()]) for layer in range(count)]
    kept = sorted({kinds.index(kind) for kind in kinds})[:_MOST_KINDS]
    if len(kept) == 1:
        kept = list(range(min(count, 2)))
    return dict.fromkeys(counts, len(kept)) | {
        key: [_smaller(key.removesuffix("_per_layer"), value[layer]) for layer in kept]
        for key, value in per_layer.items()
    }


def _token_ids(values: dict[str, Any]) -> dict[str, Any]:
    """Special tokens move to the end of the small vocabulary, and those that were one stay one."""
    ids = {
        key: value[0] if isinstance(value, list) and value else value
        for key, value in values.items()
        if key.endswith(("_token_id", "_token_index"))
    }
    large = sorted({v for v in ids.values() if isinstance(v, int) and v >= VOCABULARY})
    moved = {key: VOCABULARY - 1 - large.index(v) for key, v in ids.items() if v in large}
    return moved | ({"pad_token_id": 0} if ids.get("pad_token_id", 0) in (None, -1) else {})
