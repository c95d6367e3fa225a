"""Every key of config.json is either read, known to be harmless, or declined by name."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from zoo_importers._pretrained.documents import Declined

_BOOKKEEPING = """
    model_type architectures name_or_path name model_name model_name_or_path base_model
    base_model_name_or_path pretrained_model_name_or_path dtype torch_dtype torchscript
    use_bfloat16 tf_legacy_loss return_dict return_tuple use_return_dict use_cache xla_device
    attn_implementation experts_implementation chunk_size_feed_forward gradient_checkpointing
    output_attentions output_hidden_states output_past finetuning_task problem_type
    task_specific_params custom_pipelines transformers.js_config sentence_transformers
    sbert_ce_default_activation_function tie_weights_ tie_encoder_decoder
    cross_attention_hidden_size auto_map language languages license tags author description
    task task_name task_type pipeline_tag framework device cache_dir output_dir version
    labels label_list label_names label_map classes class_names n_labels num_classes
    num_choices farm_lm_name model_class unsloth_fixed
"""
_TOKENISATION = """
    tokenizer_class tokenizer_name processor_class do_lower_case do_basic_tokenize
    add_prefix_space model_max_length max_seq_length max_seq_len max_len max_sequence_length
    padding_side vocab_file vocab_path bos_index eos_index pad_index unk_index mask_index
    bos_token eos_token pad_token unk_token
"""
_GENERATION = """
    max_length min_length max_new_tokens min_new_tokens do_sample early_stopping num_beams
    num_beam_groups diversity_penalty temperature top_k top_p typical_p repetition_penalty
    length_penalty no_repeat_ngram_size encoder_no_repeat_ngram_size bad_words_ids
    num_return_sequences output_scores return_dict_in_generate remove_invalid_values
    exponential_decay_length_penalty suppress_tokens begin_suppress_tokens prefix
    min_p epsilon_cutoff eta_cutoff penalty_alpha encoder_repetition_penalty renormalize_logits
    sequence_bias stop_strings
"""
_TRAINING = """
    initializer_range initializer_factor init_std embed_init_std layerdrop fp16 bf16 amp seed
    learning_rate lr weight_decay warmup_steps warmup_ratio adam_epsilon max_grad_norm epochs
    num_epochs num_train_epochs batch_size train_batch_size eval_batch_size optimizer
    gradient_accumulation_steps label_smoothing class_weights pos_weight loss_type
    mlm_probability neftune_noise_alpha flash_attn use_flash_attn use_flash_attention
    use_flash_attention_2
"""
# Left by the conversions from Google's TensorFlow code, which did not read them either.
_TENSORFLOW = """
    directionality pooler_fc_size pooler_num_attention_heads pooler_num_fc_layers
    pooler_size_per_head pooler_type down_scale_factor gap_size net_structure_type
    num_memory_blocks layers_to_keep
"""
# XLM and FlauBERT checkpoints kept the arguments of their training script.
_XLM_TRAINING = """
    accumulate_gradients ae_steps asm_cutoffs asm_div_value beam_size bptt bt_src_langs bt_steps
    clip_grad_norm clm_steps command context_size data_path debug debug_slurm debug_train
    dump_path encoder_only end_n_top epoch_size eval_bleu eval_only exp_id exp_name global_rank
    group_by_size is_master is_slurm_job lang_id langs lg_sampling_factor lgs local_rank
    master_addr master_port max_batch_size max_epoch max_vocab min_count mlm_steps mono_dataset
    mt_steps multi_gpu multi_node n_gpu_per_node n_langs n_nodes node_id para_dataset pc_steps
    pred_probs reload_checkpoint reload_emb reload_model same_enc_dec sample_alpha save_periodic
    share_inout_emb split_data start_n_top stopping_criterion time_limit tokens_per_batch
    use_apex use_lang_emb validation_metrics word_blank word_keep word_mask word_mask_keep_rand
    word_pred word_rand word_shuffle world_size lambda_ae lambda_bt lambda_clm lambda_mlm
    lambda_mt lambda_pc lambda_ae_config lambda_bt_config lambda_clm_config lambda_mlm_config
    lambda_mt_config lambda_pc_config
"""
# One architecture's keys in another's config, where transformers does not read them.
_OF_RELATIVES = """
    embedding_size intermediate_size hidden_act layer_norm_eps type_vocab_size summary_type
    summary_use_proj summary_proj_to_labels summary_activation
"""
_HARMLESS = frozenset(
    f"{_BOOKKEEPING} {_TOKENISATION} {_GENERATION} {_TRAINING} {_TENSORFLOW} {_XLM_TRAINING} "
    f"{_OF_RELATIVES}".split()
)
_HARMLESS_FORMS = re.compile(
    r"_\w+|(\w+_)?dropout(_prob|_rate)?|\w+_token_ids?|\w+_version|id2\w+|\w+2id"
)

_ANOTHER_KIND = {
    "is_decoder": "a decoder",
    "is_causal": "a decoder",
    "add_cross_attention": "the decoder of an encoder-decoder model",
    "is_encoder_decoder": "an encoder-decoder model",
    "quantization_config": "a quantised model",
    "use_memory": "a model with memory layers",
    "pre_norm": "a pre-norm model",
    "causal": "a decoder",
    "adapters": "a model with adapters",
}


def check_keys(document: Mapping[str, Any], read: Collection[str], file: str) -> None:
    """Decline the keys, other than those `read`, that may change what the model computes."""
    unknown = []
    for key, value in document.items():
        if key in read or value is None:
            continue
        if kind := _another_kind(key, value):
            raise Declined(
                f"{file} has {key}: {json.dumps(value):.60}, which makes it {kind}",
                "export it to ONNX with its own tools, and import that file",
            )
        if not _is_harmless(key, value):
            unknown.append(key)
    if unknown:
        raise Declined(
            f"{file} has unknown keys, which may change what the model computes: "
            + ", ".join(unknown),
            f"if they do not, remove them from {file} in a local copy and import that folder",
        )


def unsupported(file: str, key: str, value: object) -> Declined:
    return Declined(
        f"{file} has {key}: {value!s:.100}, which is not supported",
        "export it to ONNX with its own tools, and import that file",
    )


def _another_kind(key: str, value: Any) -> str | None:
    if key == "is_encoder":
        return None if value else "a decoder"
    if key == "auto_map" and isinstance(value, dict):
        own_model = any(name.startswith("AutoModel") for name in value)
        return "a model with its own code" if own_model else None
    if key == "adapters" and isinstance(value, dict):
        value = value.get("adapters")
    return _ANOTHER_KIND.get(key) if value else None


def _is_harmless(key: str, value: Any) -> bool:
    if key == "position_embedding_type":
        return bool(value == "absolute")
    switched_off = key in _ANOTHER_KIND or key == "is_encoder"
    return switched_off or key in _HARMLESS or _HARMLESS_FORMS.fullmatch(key) is not None
