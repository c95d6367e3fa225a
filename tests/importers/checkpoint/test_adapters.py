import json
import shutil

import numpy as np
import pytest

from support.checkpoint_imports import (
    assert_same,
    convert,
    inspect,
    original,
    run,
    sample_inputs,
    torch_outputs,
    write_json,
)
from support.checkpoints import seeded_model
from support.decoders import empty_past, save_decoder
from support.hub import hub_for_this_process
from support.tokenizers import write_bert_tokenizer
from zoo import Zoo
from zoo.plugin import Unavailable, ZooError

torch = pytest.importorskip("torch")
peft = pytest.importorskip("peft")
transformers = pytest.importorskip("transformers")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

CHOSEN = {"file": "adapter_config.json"}
TIED = {"tie_word_embeddings": True}
QUERIES = {"target_modules": ["q_proj"]}


def save_adapter(folder, model, base=None, *, whole_embeddings=False, **settings):
    """Gives the model as peft runs it, with all that was to be trained changed at random."""
    torch.manual_seed(0)
    adapted = peft.get_peft_model(model, peft.LoraConfig(**{"r": 4, "lora_alpha": 6, **settings}))
    with torch.no_grad():
        for weight in adapted.parameters():
            if weight.requires_grad:
                weight.add_(torch.randn_like(weight) * 0.1)
    adapted.save_pretrained(folder, save_embedding_layers=whole_embeddings)
    edit_adapter(folder, base_model_name_or_path=base and str(base))
    return adapted.eval()


def edit_adapter(folder, **changes):
    path = folder / "adapter_config.json"
    write_json(path, json.loads(path.read_text()) | changes)


def assert_as_in_peft(folder, adapted):
    conversion = convert(folder, **CHOSEN)
    inputs = {name: rows[:2] for name, rows in sample_inputs(conversion).items()}
    past = empty_past(conversion, 2) if "past_sequence" in conversion.graphs["model"].dims else {}
    expected = {"logits": torch_outputs(adapted, inputs)["logits"]}
    assert_same({"logits": run(conversion, inputs | past)["logits"]}, expected)
    assert_same({"logits": original(folder, **CHOSEN).run(inputs | past)["logits"]}, expected)
    return conversion


@pytest.mark.parametrize(
    ("model_type", "config", "settings"),
    [
        ("llama", {}, {"target_modules": "all-linear", "use_rslora": True}),
        ("llama", {}, {"target_modules": "all-linear", "use_dora": True}),
        (
            "llama",
            {},
            {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {r"1\.self_attn.q_proj": 30}},
        ),
        ("llama", TIED, {"target_modules": ["embed_tokens"]}),
        ("llama", TIED, {"target_modules": ["embed_tokens"], "whole_embeddings": True}),
        ("llama", {}, {"target_modules": ["embed_tokens"], "use_dora": True}),
        ("llama", TIED, {"target_modules": ["lm_head"]}),
        ("llama", TIED, {"modules_to_save": ["embed_tokens", "norm"]}),
        ("llama", TIED, {"modules_to_save": ["lm_head"]}),
        ("qwen2", {}, {"bias": "all"}),
        ("gemma3_text", {}, {"target_modules": ["embed_tokens", "q_proj"]}),
        ("phi3", {}, {"target_modules": "all-linear"}),
        ("gpt2", {}, {"target_modules": ["c_attn", "c_proj", "lm_head"], "fan_in_fan_out": True}),
        ("gpt2", {}, {"target_modules": ["c_proj"], "use_dora": True}),
    ],
    ids=str,
)
def test_a_merged_decoder_computes_what_peft_does(tmp_path, model_type, config, settings):
    model = save_decoder(tmp_path, model_type, **config)
    assert_as_in_peft(tmp_path, save_adapter(tmp_path, model, task_type="CAUSAL_LM", **settings))


def test_an_adapter_may_bring_new_tokens(tmp_path):
    model = save_decoder(tmp_path, **TIED)
    model.resize_token_embeddings(104, mean_resizing=False)
    assert_as_in_peft(tmp_path, save_adapter(tmp_path, model, whole_embeddings=True))


@pytest.mark.parametrize("model_type", ["bert", "distilbert", "roberta"])
def test_the_head_and_its_classes_come_from_the_adapter(tmp_path, model_type):
    seeded_model(model_type, "pretraining").save_pretrained(tmp_path)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path, num_labels=3)
    adapted = save_adapter(tmp_path, model, task_type="SEQ_CLS", target_modules="all-linear")
    assert len(assert_as_in_peft(tmp_path, adapted).labels) == 3


@pytest.mark.parametrize(
    "setting",
    [
        {"peft_type": "IA3"},
        {"init_lora_weights": "pissa"},
        {"layer_replication": [[0, 1], [0, 2]]},
        {"alora_invocation_tokens": [5]},
        {"lora_bias": True},
        {"from_the_future": 1},
    ],
    ids=str,
)
def test_what_is_not_followed_is_declined_by_name(tmp_path, setting):
    write_json(tmp_path / "adapter_config.json", {"base_model_name_or_path": "a/b", **setting})
    (tmp_path / "adapter_model.safetensors").touch()
    declined = inspect(tmp_path)
    assert next(iter(setting)) in declined.reason
    assert declined.base is None


@pytest.mark.parametrize(
    ("other", "text"), [({"num_hidden_layers": 1}, "its base lacks"), ({"head_dim": 4}, "takes")]
)
def test_an_adapter_of_another_model_is_an_error(tmp_path, other, text):
    save_adapter(tmp_path, save_decoder(tmp_path))
    save_decoder(tmp_path, **other)
    with pytest.raises(ZooError, match=text):
        convert(tmp_path, **CHOSEN)


def test_without_peft_nothing_vouches_for_the_merge(tmp_path, monkeypatch):
    save_adapter(tmp_path, save_decoder(tmp_path))
    monkeypatch.setattr("zoo_importers._transformers.adapters.find_spec", lambda _: None)
    convert(tmp_path, **CHOSEN)
    with pytest.raises(Unavailable, match="peft"):
        original(tmp_path, **CHOSEN)


@pytest.mark.parametrize("model_type", ["llama", "gpt_neox"])
def test_a_local_base_is_found_and_its_change_is_seen(tmp_path, model_type):
    base, folder = tmp_path / "base", tmp_path / "runs" / "adapter"
    model = save_decoder(base, model_type, num_hidden_layers=1)
    adapted = save_adapter(folder, model, "./base", task_type="CAUSAL_LM")
    zoo = Zoo()
    imported = zoo.import_model(str(folder))
    assert imported.verification.status == "verified"
    assert "peft" in imported.verification.reference
    assert " and " not in imported.verification.reference
    inputs = {"input_ids": np.array([[5, 6, 7]]), "attention_mask": np.ones((1, 3), np.int64)}
    past = {
        info.name: np.zeros((1, info.shape[1], 0, info.shape[3]), np.float32)
        for info in imported.graphs[0].inputs[2:]
    }
    with zoo.session("adapter") as session:
        logits = session.run(inputs | past)["logits"]
    assert_same({"logits": logits}, torch_outputs(adapted, inputs))

    save_decoder(base, model_type, num_hidden_layers=1, seed=1)
    with pytest.raises(ZooError, match=r"base.model\.safetensors has changed"):
        zoo.session("adapter")


def test_the_lock_holds_the_base_while_its_branch_moves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    base, folder = tmp_path / "base", tmp_path / "adapter"
    save_adapter(folder, save_decoder(base, num_hidden_layers=1), "org/base")
    shutil.copytree(base, tmp_path / "org" / "base")
    (tmp_path / "zoo.yaml").write_text("models:\n  tuned: {source: hf://org/tuned}\n")
    with hub_for_this_process(tmp_path / "cache", monkeypatch) as hub:
        first = hub.publish("org/base", base)
        hub.publish("org/tuned", folder)
        Zoo().lock()
        pinned = json.loads((tmp_path / "zoo.lock").read_text())["models"]["tuned"]["base"]
        assert (pinned["source"], pinned["revision"]) == ("org/base", first)

        save_decoder(base, num_hidden_layers=1, seed=1)
        hub.publish("org/base", base)
        assert Zoo().import_model("tuned", locked=True).verification.status == "verified"
        Zoo().lock()
        with pytest.raises(ZooError, match="pins another base"):
            Zoo().session("tuned")

        edit_adapter(folder, base_model_name_or_path=str(base))
        hub.publish("org/prying", folder)
        with pytest.raises(ZooError, match="only a model on the Hub"):
            Zoo().import_model("hf://org/prying")


def test_a_sentence_models_adapter_is_proved_to_the_answer(tmp_path):
    library = pytest.importorskip("sentence_transformers")
    base = tmp_path / "base"
    seeded_model("bert", "feature-extraction", vocab_size=2000).save_pretrained(base)
    write_bert_tokenizer(base)
    model = library.SentenceTransformer(str(base))
    model.add_adapter(peft.LoraConfig(task_type="FEATURE_EXTRACTION", init_lora_weights=False))
    model.save(str(tmp_path / "tuned"))
    zoo = Zoo()
    assert (
        "sentence-transformers" in zoo.import_model(str(tmp_path / "tuned")).verification.reference
    )
    with zoo.session("tuned") as session:
        np.testing.assert_allclose(session.predict(text="a cat"), model.encode("a cat"), atol=1e-4)
