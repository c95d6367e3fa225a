import numpy as np
import onnx
import onnx_ir as ir
import pytest

from support.checkpoint_imports import (
    assert_same,
    convert,
    edit_config,
    edit_weights,
    inspect,
    loaded,
    original,
    run,
    sample_inputs,
    torch_outputs,
)
from support.decoders import DECODER_TYPES, as_past, empty_past, save_decoder
from zoo import Zoo
from zoo.plugin import DimRange, ZooError

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

STEPS = (slice(0, 9), slice(9, 10), slice(10, 14), slice(14, 15))
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0}
TRAINED = {"original_max_position_embeddings": 40}
MIXED_LAYERS = ["sliding_attention", "full_attention"]


def auto_model(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )


def steps(conversion):
    """The inputs of a prompt and of later steps, but for their past. The last row is all masked."""
    inputs = sample_inputs(conversion, length=STEPS[-1].stop)
    ids, mask = (np.concatenate([rows, 0 * rows[:1]]) for rows in inputs.values())
    return [{"input_ids": ids[:, new], "attention_mask": mask[:, : new.stop]} for new in STEPS]


def assert_generates(folder, model=None, **fields):
    """Step by step, the graph gives each row what transformers gives its real tokens, uncached."""
    conversion = convert(folder, **fields)
    model = model or auto_model(folder)
    inputs, logits, past = steps(conversion), [], empty_past(conversion, 5)
    with loaded(conversion) as run_graph:
        for step in inputs:
            outputs = run_graph(step | past)
            assert all(np.isfinite(value).all() for value in outputs.values())
            logits.append(outputs["logits"])
            past = as_past(outputs)
    ids = np.concatenate([step["input_ids"] for step in inputs], axis=1)
    graph = conversion.graphs["model"]
    # Masked tokens inside a row use up a window, so such a row differs from its real tokens alone.
    for row in range(3 if graph.thresholds else 4):
        real = inputs[-1]["attention_mask"][row] == 1
        expected = torch_outputs(model, {"input_ids": ids[row, real][None]})
        assert_same({"logits": np.concatenate(logits, axis=1)[row, real][None]}, expected)
    return conversion


def stored_numbers(conversion):
    initializers = conversion.graphs["model"].model.graph.initializers
    return sum(value.const_value.size for value in initializers.values())


@pytest.mark.parametrize(
    ("model_type", "config"),
    [
        *((model_type, {}) for model_type in DECODER_TYPES),
        ("gpt2", {"scale_attn_weights": False}),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "reorder_and_upcast_attn": True}),
        ("gpt2", {"n_inner": 20, "activation_function": "prelu", "layer_norm_epsilon": 0.1}),
        ("gpt2", {"tie_word_embeddings": False}),
        ("llama", {"num_key_value_heads": 1, "head_dim": 12, "tie_word_embeddings": True}),
        ("llama", {"num_key_value_heads": 4, "attention_bias": True, "rms_norm_eps": 0.1}),
        ("llama", {"mlp_bias": True, "hidden_act": "prelu", "pretraining_tp": 2}),
        ("mistral", {"sliding_window": 4}),
        ("mistral", {"sliding_window": None, "num_attention_heads": 6, "head_dim": 8}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 3, "layer_types": MIXED_LAYERS}),
        ("qwen3", {"attention_bias": True, "tie_word_embeddings": True, "rms_norm_eps": 0.1}),
        ("gemma2", {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0}),
        ("gemma2", {"sliding_window": 3, "query_pre_attn_scalar": 9}),
        ("gemma3_text", {"sliding_window": 3, "layer_types": MIXED_LAYERS}),
        ("phi3", {"sliding_window": 4, "partial_rotary_factor": 0.75}),
        ("granite", {"embedding_multiplier": 3, "residual_multiplier": 0.2, "logits_scaling": 8}),
        ("granite", {"attention_multiplier": 0.1, "tie_word_embeddings": True}),
        ("smollm3", {"no_rope_layer_interval": 2, "use_sliding_window": True, "sliding_window": 3}),
    ],
    ids=str,
)
def test_a_decoder_steps_as_transformers_does(tmp_path, model_type, config):
    model = save_decoder(tmp_path, model_type, **config)
    assert inspect(tmp_path).task == "text-generation"
    graph = assert_generates(tmp_path, model).graphs["model"].model
    onnx.checker.check_model(ir.to_proto(graph), full_check=True)
    assert graph.opset_imports == {"": 17}


@pytest.mark.parametrize(
    ("model_type", "changes"),
    [
        ("gpt2", {}),
        ("llama", {}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 3, "layer_types": MIXED_LAYERS}),
        ("mistral", {"sliding_window": 3}),
        ("mistral", {"sliding_window": 3, "layer_types": MIXED_LAYERS}),
    ],
    ids=str,
)
def test_the_original_agrees_on_the_cache_and_on_padding_too(tmp_path, model_type, changes):
    save_decoder(tmp_path, model_type)
    edit_config(tmp_path, **changes)
    conversion, reference = assert_generates(tmp_path), original(tmp_path)
    past = empty_past(conversion, 5)
    with loaded(conversion) as run_graph:
        for step in steps(conversion):
            expected = reference.run(step | past)
            assert_same(run_graph(step | past), expected)
            past = as_past(expected)


@pytest.mark.parametrize("model_type", ["gpt2", "mistral"])
def test_a_right_padded_batch_equals_a_plain_call_everywhere(tmp_path, model_type):
    model = save_decoder(tmp_path, model_type)
    conversion = convert(tmp_path)
    inputs = {name: rows[:2] for name, rows in sample_inputs(conversion).items()}
    logits = run(conversion, inputs | empty_past(conversion, 2))["logits"]
    assert_same({"logits": logits}, torch_outputs(model, inputs))


@pytest.mark.parametrize(
    "rope",
    [
        {},
        {"rope_theta": 50, "rope_scaling": None},
        {"rope_theta": 50.0, "rope_scaling": {"type": "linear", "factor": 3.0}},
        {"rope_theta": 50.0, "rope_parameters": {"rope_theta": 7.0}},
        {"rope_scaling": {"type": "linear", "factor": 2.0}, "rope_parameters": {"rope_theta": 7.0}},
        {"rope_theta": 50.0, "rope_scaling": LLAMA3 | TRAINED},
        {"rope_parameters": LLAMA3 | {"rope_theta": 50.0}},
        {"rope_scaling": {"type": "yarn", "factor": 4.0, "finetuned": True, **TRAINED}},
        {"rope_scaling": {"rope_type": "yarn", "factor": 4.0, "attn_factor": 0.878, **TRAINED}},
        {"rope_parameters": YARN | {"attention_factor": 0.7, "rope_theta": 50.0}, **TRAINED},
        {"rope_parameters": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5, "truncate": False}},
        {"rope_parameters": YARN | TRAINED | {"factor": None, "beta_fast": 2, "beta_slow": 0.1}},
    ],
    ids=str,
)
def test_rotary_positions_in_both_spellings(tmp_path, rope):
    save_decoder(tmp_path, head_dim=16, num_hidden_layers=1)
    edit_config(tmp_path, without=["rope_parameters"])
    edit_config(tmp_path, **rope)
    assert_generates(tmp_path)


@pytest.mark.parametrize(
    ("model_type", "published"),
    [
        ("gemma", {"hidden_act": "gelu", "hidden_activation": None}),
        ("gemma2", {"hidden_act": "relu", "sliding_window": 3, "cache_implementation": "hybrid"}),
        ("gemma3_text", {"sliding_window": 3, "sliding_window_pattern": 2}),
        (
            "gemma3_text",
            {
                **{"sliding_window_pattern": 2, "rope_theta": 50, "rope_local_base_freq": 7},
                "rope_scaling": {"rope_type": "linear", "factor": 8.0},
            },
        ),
        ("phi3", {"auto_map": {"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"}}),
        ("smollm3", {"no_rope_layers": [0, 1], "max_window_layers": 28}),
        ("llama", {"bias": False, "use_flash_attention_2": True, "min_p": 0.1, "pad_token": "<p>"}),
    ],
    ids=str,
)
def test_configs_as_their_publishers_wrote_them(tmp_path, model_type, published):
    save_decoder(tmp_path, model_type)
    edit_config(tmp_path, without=["rope_parameters", "layer_types"], **published)
    assert_generates(tmp_path)


@pytest.mark.parametrize("kind", ["longrope", "su"])
def test_longrope_changes_its_factors_past_the_trained_length(tmp_path, kind):
    save_decoder(tmp_path, "phi3")
    rope = {"type": kind, "short_factor": [1, 1.5, 2], "long_factor": [3, 9, 20]}
    trained = {"original_max_position_embeddings": 10, "partial_rotary_factor": 0.75}
    edit_config(tmp_path, without=["rope_parameters"], rope_scaling=rope, **trained)
    conversion, model = convert(tmp_path), auto_model(tmp_path)
    assert conversion.graphs["model"].thresholds == {"total_sequence": [10]}
    for length in (10, 11):
        inputs = {name: rows[:1] for name, rows in sample_inputs(conversion, length).items()}
        logits = run(conversion, inputs | empty_past(conversion, 1))["logits"]
        assert_same({"logits": logits}, torch_outputs(model, inputs))


def test_far_positions_turn_as_in_transformers(tmp_path):
    rope = LLAMA3 | {"rope_theta": 500000.0, "original_max_position_embeddings": 8192}
    sizes = {"head_dim": 128, "num_hidden_layers": 1, "num_key_value_heads": 1}
    save_decoder(tmp_path, rope_parameters=rope, max_position_embeddings=131072, **sizes)
    conversion, length = convert(tmp_path), 4200
    past = {name: np.zeros((1, 1, length, 128), np.float32) for name in empty_past(conversion, 1)}
    inputs = {"input_ids": np.array([[5]]), "attention_mask": np.ones((1, length + 1), np.int64)}
    assert_same(run(conversion, inputs | past), original(tmp_path).run(inputs | past))


def test_huge_scores_do_not_let_the_future_in(tmp_path):
    save_decoder(tmp_path, "qwen2", num_hidden_layers=1)
    edit_weights(tmp_path, lambda old: {k: v * 1e6 if "k_proj" in k else v for k, v in old.items()})
    assert_generates(tmp_path)


def test_the_names_shapes_and_lengths(tmp_path):
    save_decoder(tmp_path, "mistral", sliding_window=5, num_hidden_layers=1)
    graph = convert(tmp_path).graphs["model"]
    values = [*graph.model.graph.inputs, *graph.model.graph.outputs]
    assert {value.name: str(value.shape) for value in values} == {
        "input_ids": "[batch,sequence]",
        "attention_mask": "[batch,total_sequence]",
        "past_key_values.0.key": "[batch,2,past_sequence,8]",
        "past_key_values.0.value": "[batch,2,past_sequence,8]",
        "logits": "[batch,sequence,99]",
        "present.0.key": "[batch,2,total_sequence,8]",
        "present.0.value": "[batch,2,total_sequence,8]",
    }
    assert graph.dims["past_sequence"] == DimRange(0, 63)
    assert graph.dims["total_sequence"] == DimRange(1, 64)
    assert graph.thresholds == {"total_sequence": [5]}

    edit_config(tmp_path, sliding_window=64)
    assert not convert(tmp_path).graphs["model"].thresholds
    edit_config(tmp_path, rope_scaling=YARN)
    assert convert(tmp_path).graphs["model"].dims["total_sequence"].high == 256


def test_a_mask_that_leaves_out_the_past_is_an_error(tmp_path):
    save_decoder(tmp_path, "gpt2")
    conversion = convert(tmp_path)
    token = {"input_ids": np.array([[5]]), "attention_mask": np.array([[1]])}
    past = as_past(run(conversion, token | empty_past(conversion, 1)))
    with pytest.raises(Exception, match="out of data bounds"):
        run(conversion, token | past)


@pytest.mark.parametrize("model_type", ["gpt2", "llama"])
def test_tied_embeddings_are_stored_once_even_if_saved_twice(tmp_path, model_type):
    model = save_decoder(tmp_path, model_type, tie_word_embeddings=True)
    table = model.get_input_embeddings().weight.detach().numpy()
    edit_weights(tmp_path, lambda weights: weights | {"lm_head.weight": table})
    assert 0 <= stored_numbers(assert_generates(tmp_path, model)) - model.num_parameters() < 100


def test_an_old_gpt2_with_buffers_and_neither_prefix_nor_type(tmp_path):
    model = save_decoder(tmp_path, "gpt2")
    state = dict(model.transformer.state_dict())
    for layer in range(2):
        state[f"h.{layer}.attn.bias"] = torch.ones(1, 1, 64, 64, dtype=torch.bool).tril()
        state[f"h.{layer}.attn.masked_bias"] = torch.tensor(-1e4)
    (tmp_path / "model.safetensors").unlink()
    torch.save(state, tmp_path / "pytorch_model.bin")
    edit_config(tmp_path, without=["model_type"], n_ctx=64, n_special=0)
    conversion = assert_generates(tmp_path, model)
    inputs = steps(conversion)[0] | empty_past(conversion, 5)
    assert_same(run(conversion, inputs), original(tmp_path).run(inputs))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_narrow_weights_in_shards(tmp_path, dtype):
    model = save_decoder(tmp_path / "whole", "qwen2").to(getattr(torch, dtype))
    model.save_pretrained(tmp_path / "shards", max_shard_size="12KB")
    assert len(list((tmp_path / "shards").glob("*.safetensors"))) > 2
    assert_generates(tmp_path / "shards")


def test_weights_that_the_config_does_not_explain(tmp_path):
    model = save_decoder(tmp_path, attention_bias=True)
    buffer = {"model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(4, np.float32)}
    edit_weights(tmp_path, lambda weights: weights | buffer)
    assert_generates(tmp_path, model)
    edit_config(tmp_path, attention_bias=False)
    with pytest.raises(ZooError, match=r"nothing explains: .*k_proj\.bias"):
        convert(tmp_path)


def test_a_head_is_never_made_up(tmp_path):
    save_decoder(tmp_path).model.save_pretrained(tmp_path)
    with pytest.raises(ZooError, match=r"no weight lm_head\.weight"):
        convert(tmp_path, task="text-generation")


@pytest.mark.parametrize("model_type", ["gpt2", "mistral"])
@pytest.mark.parametrize("backend", ["tract", "openvino"])
def test_other_runtimes_take_every_step(tmp_path, model_type, backend):
    pytest.importorskip(backend)
    from zoo_plugins.backends.openvino_runtime.backend import OpenVinoBackend
    from zoo_plugins.backends.tract_runtime.backend import TractBackend

    save_decoder(tmp_path, model_type, **({"sliding_window": 4} if model_type != "gpt2" else {}))
    conversion, reference = convert(tmp_path), original(tmp_path)
    ir.save(conversion.graphs["model"].model, tmp_path / "model.onnx")
    runtime = TractBackend() if backend == "tract" else OpenVinoBackend()
    session, past = runtime.load(tmp_path / "model.onnx"), empty_past(conversion, 5)
    for step in steps(conversion):
        expected = reference.run(step | past)
        assert_same(session.run(step | past), expected, 1e-4)
        past = as_past(expected)


def test_an_import_is_verified_by_transformers(tmp_path):
    save_decoder(tmp_path, "mistral", sliding_window=5)
    model = Zoo().import_model(str(tmp_path))
    assert (model.importer, model.task) == ("checkpoint", "text-generation")
    assert model.verification.status == "verified"
    assert model.verification.reference.startswith("transformers")
