import json
import os
import pickle
import subprocess
import sys
import zipfile
from collections import OrderedDict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.checkpoint_imports import (
    assert_computes,
    assert_matches_original,
    convert,
    edit_config,
    edit_weights,
    inspect,
    original,
    write_json,
)
from support.checkpoints import save_checkpoint, seeded_model
from zoo.plugin import ZooError
from zoo_importers._pretrained.weights.torch_file import read_torch

torch = pytest.importorskip("torch")

both_formats = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "old"])


def save_pickled(folder, model, zipped=True, state=None):
    model.save_pretrained(folder)
    (folder / "model.safetensors").unlink()
    path = folder / "pytorch_model.bin"
    torch.save(state or model.state_dict(), path, _use_new_zipfile_serialization=zipped)
    return path


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("form", ["safetensors", "shards", "zip", "old"])
def test_each_format_in_each_precision(tmp_path, form, dtype):
    model = seeded_model("flaubert").to(getattr(torch, dtype))
    if form in ("zip", "old"):
        save_pickled(tmp_path, model, form == "zip")
    else:
        model.save_pretrained(tmp_path, max_shard_size="20KB" if form == "shards" else "1GB")
        assert (len(inspect(tmp_path).files) > 3) == (form == "shards")
    assert_computes(tmp_path, model.float())
    assert_matches_original(tmp_path)


def test_shards_of_pickles(tmp_path):
    model = seeded_model()
    save_pickled(tmp_path, model).unlink()
    state = model.state_dict()
    places = {name: f"pytorch_model-0000{i % 2 + 1}-of-00002.bin" for i, name in enumerate(state)}
    for shard in set(places.values()):
        torch.save({k: v for k, v in state.items() if places[k] == shard}, tmp_path / shard)
    write_json(tmp_path / "pytorch_model.bin.index.json", {"weight_map": places})
    assert_computes(tmp_path, model)
    assert_matches_original(tmp_path, file="pytorch_model-00002-of-00002.bin")


@both_formats
@given(
    order=st.permutations([0, 1, 2]),
    cuts=st.tuples(*[st.builds(slice, st.integers(0, 3), st.none(), st.integers(1, 3))] * 3),
)
def test_views_of_a_shared_storage_read_as_torch_has_them(tmp_path_factory, zipped, order, cuts):
    whole = torch.arange(4 * 70 * 5.0).reshape(4, 70, 5)
    view = whole.permute(order)[cuts]
    tagged = whole[1].clone()
    tagged.origin = "an attribute makes torch pickle it another way"
    state = OrderedDict(
        view=view,
        matrix=view[0],
        parameter=torch.nn.Parameter(whole[2]),
        expanded=whole[3, 5].expand(3, 5),
        scalar=whole[1, 2, 3],
        tagged=tagged,
    )
    path = tmp_path_factory.mktemp("views") / "weights.bin"
    torch.save(state, path, _use_new_zipfile_serialization=zipped)
    tensors = read_torch(path, path.name)
    for name, expected in state.items():
        np.testing.assert_array_equal(tensors[name].read(), expected.detach().numpy(), strict=True)
    np.testing.assert_array_equal(tensors["matrix"].read_transposed(), view[0].T.numpy())


def test_a_zip_that_was_compressed_afterwards(tmp_path):
    model = seeded_model()
    path = save_pickled(tmp_path, model)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    assert_computes(tmp_path, model)


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("form", ["zip", "old", "bare"])
def test_a_call_in_a_pickle_is_named_and_not_made(tmp_path, form):
    model = seeded_model()
    state = model.state_dict() | {"extra": MakesAFolder(tmp_path / "made")}
    path = save_pickled(tmp_path, model, form == "zip", state)
    if form == "bare":
        path.write_bytes(pickle.dumps(state["extra"]))
    with pytest.raises(ZooError, match=r"pytorch_model.bin calls .*os\.mkdir"):
        convert(tmp_path)
    with pytest.raises(ZooError):
        original(tmp_path)
    assert not (tmp_path / "made").exists()


def test_a_training_state_is_not_taken_for_weights(tmp_path):
    model = seeded_model()
    save_pickled(tmp_path, model, state={"epoch": 3, "model": model.state_dict()})
    with pytest.raises(ZooError, match="not a state dict: its entry epoch"):
        convert(tmp_path)


@pytest.mark.parametrize("form", ["safetensors", "zip", "old"])
def test_a_file_cut_anywhere_is_refused_by_name(tmp_path, form):
    if form == "safetensors":
        path = save_checkpoint(tmp_path) / "model.safetensors"
    else:
        path = save_pickled(tmp_path, seeded_model(), form == "zip")
    data = path.read_bytes()
    for length in (0, 3, 20, 500, 5000, len(data) // 2, len(data) - 1):
        path.write_bytes(data[:length])
        with pytest.raises(ZooError, match=f"{path.name} is truncated"):
            convert(tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><title>Sign in</title>", "does not start with a safetensors header"),
        (b"\x08\0\0\0\0\0\0\0" + b'{"a": 1}', "header cannot be read"),
    ],
)
def test_something_else_in_the_place_of_the_weights(tmp_path, content, message):
    (save_checkpoint(tmp_path) / "model.safetensors").write_bytes(content)
    with pytest.raises(ZooError, match=message):
        convert(tmp_path)


@pytest.mark.parametrize(
    ("shard", "message"),
    [("../model.safetensors", "leads outside"), ("gone.safetensors", "gone.safetensors.*missing")],
)
def test_an_index_with_a_bad_shard(tmp_path, shard, message):
    folder = save_checkpoint(tmp_path / "model")
    (folder / "model.safetensors").rename(tmp_path / "model.safetensors")
    write_json(folder / "model.safetensors.index.json", {"weight_map": {"a": shard}})
    with pytest.raises(ZooError, match=message):
        inspect(folder)


def test_old_names_buffers_and_pretraining_heads(tmp_path):
    save_checkpoint(tmp_path, "bert", "pretraining")

    def as_of_2019(weights):
        old = {
            name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): array
            for name, array in weights.items()
        }
        return old | {"bert.embeddings.position_ids": np.arange(64)[None]}

    edit_weights(tmp_path, as_of_2019)
    assert inspect(tmp_path).task == "fill-mask"
    assert_matches_original(tmp_path)
    assert_matches_original(tmp_path, task="feature-extraction")


@pytest.mark.parametrize("model_type", ["bert", "distilbert", "roberta", "albert", "xlm"])
@pytest.mark.parametrize("task", ["pretraining", "text-classification", "question-answering"])
def test_any_head_can_be_left_off(tmp_path, model_type, task):
    save_checkpoint(tmp_path, model_type, task)
    assert_matches_original(tmp_path, task="feature-extraction")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"bert.encoder.gate.weight": np.ones(3, "f")},
            "nothing explains: bert.encoder.gate.weight",
        ),
        ({"qa_outputs.bias": np.ones(2, "f")}, "nothing explains: qa_outputs.bias"),
        ({"cls.predictions.bias": None}, "no weight cls.predictions.bias"),
        ({"cls.predictions.bias": np.ones(7, "f")}, r"shape \[7\], and the config implies \[99\]"),
        ({"cls.predictions.bias": np.ones(99, "i1")}, "is int8: the model is quantised"),
        ({"embeddings.LayerNorm.beta": np.ones(32, "f")}, "one weight twice"),
    ],
)
def test_weights_that_do_not_fit_stop_the_import_by_name(tmp_path, change, message):
    save_checkpoint(tmp_path)
    edit_weights(tmp_path, lambda w: {k: v for k, v in (w | change).items() if v is not None})
    with pytest.raises(ZooError, match=message):
        convert(tmp_path)


def test_a_config_with_too_few_layers_does_not_drop_the_rest(tmp_path):
    edit_config(save_checkpoint(tmp_path), num_hidden_layers=1)
    with pytest.raises(ZooError, match=r"nothing explains: bert\.encoder\.layer\.1\."):
        convert(tmp_path)


def test_a_head_that_is_not_there_is_not_made_up(tmp_path):
    save_checkpoint(tmp_path)
    with pytest.raises(ZooError, match="no weights for a question-answering head"):
        convert(tmp_path, task="question-answering")
    with pytest.raises(ZooError, match="would make up the weights qa_outputs"):
        original(tmp_path, task="question-answering")


def test_converting_needs_nothing_heavy_and_keeps_no_weights(tmp_path):
    model = seeded_model(hidden_size=256, intermediate_size=1024, num_hidden_layers=6)
    size = save_pickled(tmp_path, model, zipped=False).stat().st_size
    script = """if True:
        import json, sys, tracemalloc
        import onnx_ir as ir
        from support.checkpoint_imports import convert
        tracemalloc.start()
        ir.save(convert(".").graphs["model"].model, "model.onnx", external_data="model.data")
        heavy = {"torch", "transformers", "onnxscript"} & set(sys.modules)
        print(json.dumps([tracemalloc.get_traced_memory()[1], list(heavy)]))
    """
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    peak, heavy = json.loads(output)
    assert peak < size / 3
    assert not heavy


def test_large_matrices_that_differ_in_their_last_value_are_not_the_same(tmp_path):
    table = torch.arange(4200 * 1024.0).reshape(4200, 1024)
    changed = table.clone()
    changed[-1, -1] = 0
    torch.save({"table": table, "copy": table.clone(), "changed": changed}, tmp_path / "w.bin")
    tensors = read_torch(tmp_path / "w.bin", "w.bin")
    assert tensors["table"].holds_same_values(tensors["copy"])
    assert not tensors["table"].holds_same_values(tensors["changed"])
