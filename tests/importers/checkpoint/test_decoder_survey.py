import json

import pytest

from support.checkpoint_imports import inspect, write_json
from support.decoders import DECODER_TYPES
from zoo.plugin import Decline, Plan
from zoo_importers.checkpoint.architectures import DECODERS


def inspected(folder, model_type="llama", task=None, **config):
    write_json(folder / "config.json", {"model_type": model_type, **config})
    (folder / "model.safetensors").touch()
    return inspect(folder, task=task)


@pytest.mark.parametrize(
    ("config", "text"),
    [
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"model_type": "gpt2", "architectures": ["GPT2Model"]}, "GPT2Model"),
        ({"task": "feature-extraction"}, "text-generation only"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
        ({"quantization": {"bits": 4}}, "quantization"),
        ({"auto_map": {"AutoModelForCausalLM": "modeling.Own"}}, "auto_map"),
        ({"model_type": "gpt2", "add_cross_attention": True}, "add_cross_attention"),
        ({"model_type": "gpt2", "pruned_heads": {"0": [1]}}, "pruned_heads"),
        ({"model_type": "gpt2", "activation_function": "swiglu"}, "activation_function: swiglu"),
        ({"logit_scale": 0.5}, "logit_scale"),
        ({"is_causal": False}, "is_causal"),
        ({"sliding_window": 128}, "sliding_window"),
        ({"rope_interleaved": True}, "rope_interleaved"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_theta": "big"}, "rope_theta"),
        ({"rope_scaling": "linear"}, "rope_scaling"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "dynamic"),
        ({"rope_parameters": {"rope_type": "longrope"}}, "longrope"),
        ({"rope_parameters": {"mrope_section": [1, 2]}}, "mrope_section"),
        ({"rope_parameters": {"full_attention": {"rope_theta": 5.0}}}, "full_attention"),
        ({"rope_scaling": {"type": "linear"}}, "without factor"),
        ({"rope_scaling": {"type": "linear", "factor": 0}}, "factor"),
        ({"num_key_value_heads": 5}, "num_key_value_heads"),
        ({"head_dim": 7}, "head_dim"),
        ({"model_type": "mistral", "attention_bias": True}, "attention_bias"),
        ({"model_type": "mistral", "sliding_window": 0}, "sliding_window"),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, "bidirectional"),
        ({"model_type": "gemma3_text", "rope_parameters": {"rope_theta": 5}}, "rope_parameters"),
        ({"model_type": "phi3", "auto_map": {"AutoModel": "mine.Phi3Model"}}, "auto_map"),
        ({"model_type": "phi3", "lm_head_bias": True}, "lm_head_bias"),
        ({"model_type": "smollm3", "no_rope_layers": [1]}, "1 of 36 layers"),
        ({"model_type": "qwen2", "use_mrope": True}, "use_mrope"),
        ({"model_type": "qwen2", "layer_types": ["linear_attention"] * 32}, "layer_types"),
        ({"model_type": "qwen2", "layer_types": ["sliding_attention"] * 32}, "no window in use"),
        ({"model_type": "qwen2", "layer_types": ["full_attention"]}, "1 of 32 layers"),
    ],
    ids=str,
)
def test_a_decoder_is_declined_by_the_name_of_its_key(tmp_path, config, text):
    result = inspected(tmp_path, **config)
    assert isinstance(result, Decline)
    assert text in result.reason


def test_a_sentence_model_generates_only_when_asked(tmp_path):
    kinds = {"": "Transformer", "1_Pooling": "Pooling"}
    modules = [
        {"path": path, "type": f"sentence_transformers.models.{kind}"}
        for path, kind in kinds.items()
    ]
    write_json(tmp_path / "modules.json", modules)
    assert "sentence model" in inspected(tmp_path, architectures=["LlamaForCausalLM"]).reason
    assert inspected(tmp_path, task="text-generation").task == "text-generation"


@pytest.mark.parametrize(
    "config",
    [
        """{"model_type": "gpt2", "n_ctx": 1024, "_num_labels": 1, "n_special": 0, "n_inner": null,
        "predict_special_tokens": true, "summary_type": "cls_index", "attn_pdrop": 0.1}""",
        """{"architectures": ["LLaMAForCausalLM"], "max_sequence_length": 2048, "pad_token_id": -1,
        "is_llama_config": true, "rope_interleaved": false, "is_decoder": true}""",
        """{"model_type": "qwen2", "use_mrope": false, "use_sliding_window": false,
        "sliding_window": null, "max_window_layers": 21, "eos_token_id": [1, 2]}""",
    ],
)
def test_what_publishers_leave_in_a_config_is_harmless(tmp_path, config):
    assert isinstance(inspected(tmp_path, **json.loads(config)), Plan)


@pytest.mark.parametrize("model_type", DECODER_TYPES)
def test_absent_keys_take_the_defaults_of_transformers(model_type):
    settings = pytest.importorskip("transformers").CONFIG_MAPPING[model_type]
    theirs = {name: field.default for name, field in settings.__dataclass_fields__.items()}
    decoder = DECODERS[model_type]
    keys = {"vocab_size": "vocab_size", "tie_word_embeddings": "tie_word_embeddings"} | decoder.keys
    shared = keys.keys() & theirs.keys()
    assert len(shared) >= 10
    ours = {key: getattr(decoder.defaults, keys[key]) for key in shared}
    assert ours == {key: theirs[key] for key in shared}
