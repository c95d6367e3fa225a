"""The configs that shrinking by name leaves unsound, or without one of their kinds of layer."""

from typing import Any

_MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 16}
_SWIN = {"embed_dim": 24, "num_heads": [3, 6, 12, 24]}
_HYBRID = {"layer_types": ["linear_attention", "full_attention"]}
_SECTIONED_ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}
_DBRX_EXPERTS = {"hidden_size": 64, "ffn_hidden_size": 48, "moe_top_k": 2}
_SHARED_CACHE = {
    "num_hidden_layers": 3,
    "num_kv_shared_layers": 1,
    "intermediate_size": 48,
    "layer_types": ["sliding_attention", "full_attention", "full_attention"],
}
_FOUR_LAYERS = {"num_hidden_layers": 4, "out_indices": [1, 2, 3, 4]}
_SMALL_VIT = _FOUR_LAYERS | {
    "hidden_size": 32,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    "reshape_hidden_states": False,
}
_NECK = {"neck_hidden_sizes": [8, 16, 24, 32], "fusion_hidden_size": 16}
_SWIN_BACKBONE = _SWIN | {"model_type": "swin", "depths": [2] * 4, "out_indices": [1, 2, 3, 4]}
_RESNET_BACKBONE = {
    "model_type": "resnet",
    "depths": [1] * 4,
    "hidden_sizes": [32, 64, 128, 256],
    "out_indices": [1, 2, 3, 4],
}
_INDEXER = {
    "indexer_n_heads": 4,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 16,
    "indexer_budget": 32,
    "indexer_compress_ratio": 4,
}

_ADJUSTMENTS: dict[str, dict[str, Any]] = {
    # Attention turns sparse above 704 tokens, and that has to stay within reach.
    "big_bird bigbird_pegasus": {"max_position_embeddings": 1024},
    "bamba": _MAMBA | {"attn_layer_indices": [1]},
    "falcon_h1": _MAMBA | {"mamba_d_ssm": 128},
    "granitemoehybrid": _MAMBA | _HYBRID,
    "mamba2": {"num_heads": 8, "n_groups": 2},
    "nemotron_h": {"n_groups": 2},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "recurrent_gemma": {"num_hidden_layers": 3},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 32},
    "dots1": {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "hunyuan_v1_dense": {"head_dim": 16},
    "hunyuan_v1_moe": {"head_dim": 16, "num_experts": 4, "moe_topk": 2},
    "ministral": {"head_dim": 16},
    "esm": {"vocab_size": 33, "mask_token_id": 32},
    "xmod": {"default_language": "en_XX"},
    "mobilebert": {"embedding_size": 32, "intra_bottleneck_size": 32},
    "layoutlmv3": {"hidden_size": 48, "coordinate_size": 8, "shape_size": 8},
    "lilt": {"hidden_size": 48},
    "reformer": {"axial_pos_embds_dim": [16, 48], "axial_pos_shape": [16, 16], "hash_seed": 0},
    "perceiver": {"num_self_attends_per_block": 2, "num_latents": 16},
    "swin swinv2 donut-swin": _SWIN,
    "cvt": {"embed_dim": [16, 48, 96], "depth": [1, 2, 3]},
    "hgnet_v2": {"hidden_sizes": [128, 512, 1024, 2048], "stage_num_blocks": [1, 1, 1, 1]},
    "textnet": {"stem_out_channels": 16, "image_size": [224, 224]},
    "blt": {"use_cache": False},
    "cohere_compass_text": {"rope_parameters": {"full_attention": _SECTIONED_ROPE}},
    "dbrx": {"attn_config": {"rope_theta": 1e4, "clip_qkv": 8}, "ffn_config": _DBRX_EXPERTS},
    "deepseek_v2": {"num_experts_per_tok": 2},
    "dory": {"n_input_layers": 0, "n_recurrent_layers": 1, "n_output_layers": 1},
    "dots3_note_text": {"per_layer_config": {}, "sliding_window": 32},
    "gemma3n_text": _SHARED_CACHE | {"activation_sparsity_pattern": [0.95, 0.95, 0.0]},
    "kolibri1_1": {"index_num_heads": 2, "index_num_local_tokens": 8, "index_pool_size": 64},
    "longcat_flash": {"head_dim": 8},
    "nemotron": {"num_key_value_heads": 2},
    "qwen4_exp_text": _INDEXER,
    "t5": {"decoder_start_token_id": 0},
    "xlstm": {"hidden_size": 128, "embedding_dim": 128, "num_heads": 2},
    "zamba": {
        "num_hidden_layers": 3,
        "layers_block_type": ["linear_attention", "hybrid", "hybrid"],
    },
    "hrm_text": {"num_layers_per_stack": 1, "num_hidden_layers": 8},
    "focalnet": {"embed_dim": 24},
    "hiera": {"embed_dim": 24},
    "levit": {"depths": [1, 1, 1]},
    "bit": {"num_groups": 4},
    "align_vision_model": {"width_coefficient": 0.25, "depth_coefficient": 0.5, "hidden_dim": 320},
    "align": {"projection_dim": 80},
    "idefics3_vision smolvlm_vision": {"patch_size": 28},
    "vipllava": {"vision_feature_layers": [-2, 0]},
    "regnet": {"groups_width": 16},
    "efficientnet": {"width_coefficient": 0.5, "depth_coefficient": 0.5, "hidden_dim": 640},
    "beit data2vec-vision": _FOUR_LAYERS,
    "data2vec-vision": {"out_indices": [0, 1, 2, 3]},
    "dpt": _NECK | {"num_hidden_layers": 4, "backbone_out_indices": [0, 1, 2, 3]},
    "depth_anything prompt_depth_anything": _NECK
    | {
        "backbone_config": _SMALL_VIT | {"model_type": "dinov2", "image_size": 224},
        "reassemble_hidden_size": 32,
    },
    "zoedepth": _NECK
    | {"backbone_config": _SMALL_VIT | {"model_type": "beit"}, "bottleneck_features": 16},
    "detr": {"backbone_config": _RESNET_BACKBONE, "d_model": 128, "encoder_attention_heads": 8},
    "upernet": {"backbone_config": _RESNET_BACKBONE, "auxiliary_in_channels": 128},
    "maskformer mask2former": {"backbone_config": _SWIN_BACKBONE},
    "mask2former": {"hidden_dim": 64, "feature_size": 64, "mask_feature_size": 64},
    "glpn segformer": {"hidden_sizes": [8, 16, 40, 64], "decoder_hidden_size": 8},
}


def adjustments_for(model_type: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for types, settings in _ADJUSTMENTS.items():
        if model_type in types.split():
            found |= settings
    return found
