"""The headline command, on seeded weights in the layout of the real repository."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.checkpoints import seeded_model
from support.command_line import hide_modules, zoo
from support.importing import serving, stored_files
from support.tokenizers import write_flaubert_tokenizer, write_json
from zoo import Zoo

SOURCE = "flaubert/flaubert_base_cased"
IDS, MASK = [[0, 45, 32, 128, 40, 140, 95, 69, 78, 88, 2]], [[1] * 10 + [0]]
CONFIG = {
    **{"model_type": "flaubert", "architectures": ["FlaubertWithLMHeadModel"]},
    **{"emb_dim": 32, "n_layers": 2, "n_heads": 4, "max_position_embeddings": 64},
    **{"layer_norm_eps": 1e-12, "pre_norm": False, "gelu_activation": True, "n_langs": 1},
    **{"bos_index": 0, "eos_index": 1, "pad_index": 2, "unk_index": 3, "mask_index": 5},
    "fp16": True,
}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The repository on a loopback Hub, and a project that locked it while it had torch."""
    torch = pytest.importorskip("torch")
    folder, project = tmp_path_factory.mktemp("repository"), tmp_path_factory.mktemp("project")
    config = CONFIG | {"vocab_size": write_flaubert_tokenizer(folder)}
    write_json(folder / "config.json", config)
    model = seeded_model("flaubert", **{k: v for k, v in config.items() if k != "model_type"})
    weights = model.state_dict()
    torch.save(weights, folder / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    for unneeded in ("README.md", "tf_model.h5", "flax_model.msgpack"):
        (folder / unneeded).write_text("not for zoo")
    with serving(tmp_path_factory.mktemp("cache")) as hub:
        commit = hub.publish(SOURCE, folder)
        (project / "zoo.yaml").write_text(f"models:\n  flaubert: {SOURCE}\n")
        Zoo(manifest=project, home=tmp_path_factory.mktemp("store")).lock()
        yield SimpleNamespace(hub=hub, folder=folder, project=project, model=model, commit=commit)


@pytest.fixture
def without_torch(tmp_path):
    return hide_modules(tmp_path / "site", "torch", "transformers")


def expecting(served, offset):
    import torch

    with torch.inference_mode():
        hidden = served.model.transformer(torch.tensor(IDS), attention_mask=torch.tensor(MASK))[0]
    expect = {
        "inputs": {"input_ids": IDS, "attention_mask": MASK},
        "output": "last_hidden_state",
        "values": (hidden[:, :3, :3].double() + offset).round(decimals=4).tolist(),
    }
    entry = {"source": SOURCE, "task": "fill-mask", "expect": expect}
    write_json("zoo.yaml", {"models": {"flaubert": entry}})


def test_it_imports_verified_and_fills_a_mask_without_torch(served, without_torch, tmp_path):
    import torch
    from transformers import FlaubertTokenizer

    shutil.copytree(served.project, ".", dirs_exist_ok=True)
    env = without_torch | served.hub.environment(tmp_path / "empty cache")
    served.hub.downloads.clear()

    assert "verified" in zoo("import", SOURCE, env=env).out.split()

    # The README has the licence, for the card of an export.
    needed = ["README.md", "config.json", "merges.txt", "pytorch_model.bin", "vocab.json"]
    assert sorted(served.hub.downloads) == needed
    model = Zoo().model(SOURCE)
    assert (model.name, model.task, model.revision) == ("flaubert", "fill-mask", served.commit)
    assert model.verification.status == "verified"
    assert "transformers" in model.verification.reference
    assert [info.name for info in model.graphs[0].inputs] == ["input_ids", "attention_mask"]

    text = "Paris est la [MASK] de la France."
    answer = zoo("run", SOURCE, "--text", text, "--json", env=env).json["result"]

    tokenizer = FlaubertTokenizer.from_pretrained(served.folder)
    ids = tokenizer(text.replace("[MASK]", "<special1>"))["input_ids"]
    with torch.inference_mode():
        best = served.model(torch.tensor([ids])).logits[0, ids.index(5)].softmax(-1).topk(5)
    assert [word["score"] for word in answer] == pytest.approx(best.values.tolist(), rel=1e-3)
    assert answer[0]["label"] == tokenizer.decode([best.indices[0]]).strip()


def test_locking_without_torch_keeps_every_byte(served, without_torch):
    shutil.copytree(served.project, ".", dirs_exist_ok=True)
    before = Path("zoo.lock").read_bytes()
    assert json.loads(before)["models"]["flaubert"]["values"]["cases"]

    zoo("lock", env=without_torch)

    assert Path("zoo.lock").read_bytes() == before


def test_the_values_outlive_a_commit_that_leaves_the_weights_alone(served, without_torch, tmp_path):
    shutil.copytree(served.project, ".", dirs_exist_ok=True)
    before = json.loads(Path("zoo.lock").read_text())["models"]["flaubert"]
    later = shutil.copytree(served.folder, tmp_path / "later")
    (later / "README.md").write_text("a better card")
    commit = served.hub.publish(SOURCE, later, branch="card")
    Path("zoo.yaml").write_text(f"models:\n  flaubert: {SOURCE}@card\n")

    zoo("lock", env=without_torch)

    after = json.loads(Path("zoo.lock").read_text())["models"]["flaubert"]
    assert (after["revision"], after["values"]) == (commit, before["values"])


def test_published_hidden_states_prove_all_but_the_head(served, without_torch):
    expecting(served, offset=0)

    (model,) = zoo("import", SOURCE, "--json", env=without_torch).json["models"]

    assert model["verification"]["status"] == "partial"
    assert model["verification"]["unchecked"] == ["logits"]
    assert "published" in model["verification"]["reference"]
    assert [info["name"] for info in model["graphs"][0]["outputs"]] == ["logits"]


def test_other_hidden_states_fail_it(served, without_torch, own_store):
    expecting(served, offset=0.003)

    failed = zoo("import", SOURCE, env=without_torch, expect=1)

    assert "last_hidden_state" in failed.err
    assert stored_files(own_store) == {}
