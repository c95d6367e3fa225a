import numpy as np
import pytest
from safetensors.numpy import save_file

from support.checkpoint_imports import (
    assert_matches_original,
    assert_same,
    convert,
    inspect,
    run,
    sample_inputs,
    write_json,
)
from support.checkpoints import save_checkpoint
from zoo.plugin import ZooError

MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


def sentence_model(folder, *modules, encoder=""):
    """Each module is a class's name, its config and its weights."""
    save_checkpoint(folder / encoder, "bert", "feature-extraction")
    listed = [{"path": encoder, "type": "sentence_transformers.models.Transformer"}]
    for index, (kind, config, weights) in enumerate(modules, start=1):
        path = f"{index}_{kind}"
        listed.append({"path": path, "type": f"sentence_transformers.models.{kind}"})
        if config is not None:
            write_json(folder / path / "config.json", config)
        if weights is not None:
            save_file(weights, folder / path / "model.safetensors")
    write_json(folder / "modules.json", listed)
    return folder


def pooling(**config):
    return "Pooling", config, None


def random(*shape):
    return np.random.default_rng(shape).normal(0, 0.3, shape).astype(np.float32)


def outputs_of(folder, **fields):
    conversion = assert_matches_original(folder, **fields)
    return run(conversion, sample_inputs(conversion))


@pytest.mark.parametrize("mode", [*MODES, MODES[::-1]], ids=str)
def test_each_pooling_mode(tmp_path, mode):
    sentence_model(tmp_path, pooling(embedding_dimension=32, pooling_mode=mode))
    assert inspect(tmp_path).task == "sentence-similarity"
    assert outputs_of(tmp_path).keys() == {"last_hidden_state", "sentence_embedding"}


def test_old_keys_join_their_modes_in_a_fixed_order(tmp_path):
    modes = pooling(
        pooling_mode_mean_tokens=True, pooling_mode_max_tokens=False, pooling_mode_cls_token=True
    )
    outputs = outputs_of(sentence_model(tmp_path, modes, encoder="0_Transformer"))
    tokens = outputs["last_hidden_state"][1, :5]
    expected = np.concatenate([tokens[0], tokens.mean(0)])
    assert_same({"row": outputs["sentence_embedding"][1]}, {"row": expected})


def test_dense_layers_and_normalisation(tmp_path):
    first = {"linear.weight": random(12, 32), "linear.bias": random(12)}
    second = {"linear.weight": random(5, 12), "residual.weight": random(5, 12) + 1}
    identity = "torch.nn.modules.linear.Identity"
    residual = {"bias": False, "use_residual": True, "activation_function": identity}
    norm = {"norm.weight": random(5) + 1, "norm.bias": random(5)}
    sentence_model(
        tmp_path,
        pooling(pooling_mode="cls"),
        ("Dense", {"in_features": 32, "out_features": 12}, first),
        ("Dropout", None, None),
        ("Dense", {"in_features": 12, "out_features": 5, **residual}, second),
        ("LayerNorm", {"dimension": 5}, norm),
        ("Normalize", None, None),
    )
    outputs = outputs_of(tmp_path, task="feature-extraction")
    assert outputs.keys() == {"last_hidden_state", "pooler_output", "sentence_embedding"}
    x = np.tanh(first["linear.weight"] @ outputs["last_hidden_state"][0, 0] + first["linear.bias"])
    x = (second["linear.weight"] + second["residual.weight"]) @ x
    x = (x - x.mean()) / np.sqrt(x.var() + 1e-5) * norm["norm.weight"] + norm["norm.bias"]
    assert_same({"row": outputs["sentence_embedding"][0]}, {"row": x / np.linalg.norm(x)})


def test_a_plain_encoder_gets_the_mean(tmp_path):
    outputs = outputs_of(save_checkpoint(tmp_path), task="sentence-similarity")
    expected = outputs["last_hidden_state"][1, :5].mean(0)
    assert_same({"row": outputs["sentence_embedding"][1]}, {"row": expected})


@pytest.mark.parametrize(
    ("modules", "named"),
    [
        ([("SpladePooling", {}, None)], "SpladePooling"),
        ([pooling(), ("CNN", {}, None)], "CNN"),
        ([pooling(pooling_mode="median")], "median"),
        ([pooling(temperature=2)], "temperature"),
        ([pooling(), ("Normalize", {"module_input_name": "tokens"}, None)], "module_input_name"),
    ],
)
def test_what_is_not_known_is_declined_and_the_encoder_still_imports(tmp_path, modules, named):
    sentence_model(tmp_path, *modules)
    assert named in inspect(tmp_path).reason
    assert "sentence_embedding" not in outputs_of(tmp_path, task="feature-extraction")


def test_a_module_cannot_lie_outside_the_folder(tmp_path):
    folder = sentence_model(tmp_path / "model", pooling())
    listing = folder / "modules.json"
    listing.write_text(listing.read_text().replace("1_Pooling", "../1_Pooling"))
    (folder / "1_Pooling").rename(tmp_path / "1_Pooling")
    with pytest.raises(ZooError, match="leads outside"):
        convert(folder)


@pytest.mark.hub
def test_the_real_minilm():
    pytest.importorskip("transformers")
    from huggingface_hub import snapshot_download

    files = ["config.json", "model.safetensors", "modules.json", "1_Pooling/config.json"]
    folder = snapshot_download("sentence-transformers/all-MiniLM-L6-v2", allow_patterns=files)
    lengths = np.linalg.norm(outputs_of(folder)["sentence_embedding"], axis=1)
    np.testing.assert_allclose(lengths, 1, atol=1e-5)
