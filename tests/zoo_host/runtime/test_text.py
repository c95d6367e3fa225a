"""A seeded FlauBERT, from the import to its answers."""

import gc
import weakref

import numpy as np
import onnxruntime
import pytest

from support import command_line
from support.checkpoint_imports import torch_outputs
from support.checkpoints import seeded_model
from support.tokenizers import write_flaubert_tokenizer
from zoo import Zoo

TOO_LONG = "Paris est la [MASK] de la France. " + "la France " * 100


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    folder, home = tmp_path_factory.mktemp("flaubert"), tmp_path_factory.mktemp("home")
    original = seeded_model("flaubert", vocab_size=write_flaubert_tokenizer(folder))
    original.save_pretrained(folder)
    zoo = Zoo(home=home)
    return zoo, zoo.import_model(folder, name="seeded", verify=False), original, home


def test_the_example_of_the_documentation(imported):
    zoo, model, original, _ = imported
    inputs = {"input_ids": np.array([[0, 20, 31, 1]]), "attention_mask": np.ones((1, 4), int)}
    with zoo.session(model, backend="onnxruntime") as session:
        words = session.predict(text="Paris est la [MASK] de la France.")
        logits = session.run(inputs)["logits"]
    report = zoo.coverage([model], backends=["onnxruntime"])
    assert [set(word) >= {"label", "score"} for word in words] == [True] * 5
    np.testing.assert_allclose(logits, torch_outputs(original, inputs)["logits"], atol=1e-4)
    assert report.models[0].results["onnxruntime"].status == "ok"


@pytest.mark.parametrize("isolated", [False, True])
def test_too_long_a_text_warns_at_the_callers_line(imported, isolated):
    zoo, model, *_ = imported
    with zoo.session(model, isolated=isolated) as session, pytest.warns(match="cut") as caught:
        session.predict(text=TOO_LONG)
    assert [warning.filename for warning in caught if "cut" in str(warning.message)] == [__file__]


def test_too_long_a_text_warns_on_the_command_line(imported):
    arguments = ("run", "seeded", "--text", TOO_LONG, "--top-k", 2, "--json")
    done = command_line.zoo(*arguments, env={"ZOO_HOME": str(imported[-1])})
    assert any(line.startswith("warning:") and "cut" in line for line in done.err.splitlines())
    assert len(done.json["result"]) == 2
    (cut,) = done.json["truncated"]
    assert cut["length"] > cut["kept"] == 64 - 2


def test_the_outputs_of_every_text_are_written_and_the_cut_one_is_named(imported, tmp_path):
    zoo, model, original, _ = imported
    texts = ["Paris [MASK]", TOO_LONG, "la [MASK] de la France"]
    with pytest.warns(match="cut"):
        done = zoo.run(model, text=texts, output=tmp_path / "out.npz")
    assert [cut["item"] for cut in done.truncated] == [1]
    written = np.load(tmp_path / "out.npz")
    best = [int(written[f"logits.{n}"][0, at].argmax()) for n, at in ((0, 2), (2, 2))]
    assert best == [done.result[n][0]["token"] for n in (0, 2)]
    assert written["logits.1"].shape == (1, 64, original.config.vocab_size)


@pytest.mark.parametrize("closes", [True, False])
def test_a_session_frees_its_model_without_the_collector(imported, monkeypatch, closes):
    zoo, model, *_ = imported
    runtimes, start = weakref.WeakSet(), onnxruntime.InferenceSession.__init__

    def watched(runtime, *arguments, **options):
        runtimes.add(runtime)
        start(runtime, *arguments, **options)

    monkeypatch.setattr(onnxruntime.InferenceSession, "__init__", watched)
    gc.disable()
    try:
        session = zoo.session(model)
        session.predict(text="Paris [MASK]")
        assert len(runtimes) == 1
        if closes:
            session.close()
        else:
            del session
        assert not runtimes
    finally:
        gc.enable()
