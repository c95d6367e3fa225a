"""Sentence models as the first release stored them: with their settings, but no modules."""

import json

import numpy as np
import pytest
from msgspec.structs import replace

from support.graphs import parse, save
from support.text_models import stored_model
from support.tokenizers import write_bert_tokenizer, write_json
from zoo import Zoo, ZooError
from zoo._runtime.predictor import Predictor
from zoo.plugin import TensorInfo

SETTINGS = "config_sentence_transformers.json"
CROSS, PROMPTED = {"model_type": "CrossEncoder"}, {"prompts": {"query": "query: "}}
VECTOR, TOKENS, SCORE = "sentence_embedding", "last_hidden_state", "logits"
OUTPUTS = {VECTOR: np.ones((1, 2)), TOKENS: np.ones((1, 40, 2)), SCORE: np.ones((1, 1))}


@pytest.mark.parametrize(
    ("task", "settings", "output", "loss"),
    [
        ("text-classification", CROSS, SCORE, "for a plain classifier"),
        ("sentence-similarity", PROMPTED, VECTOR, "whether its prompts are pooled"),
        ("feature-extraction", PROMPTED, VECTOR, "whether its prompts are pooled"),
        ("sentence-similarity", {}, TOKENS, "did not keep its pooling"),
        ("sentence-similarity", {"prompts": {"query": ""}}, VECTOR, None),
        ("sentence-similarity", None, TOKENS, None),
        ("feature-extraction", {}, TOKENS, None),
        ("text-ranking", CROSS | PROMPTED, SCORE, None),
        ("text-classification", None, SCORE, None),
    ],
)
def test_only_what_would_answer_wrongly_is_refused(tmp_path, task, settings, output, loss):
    write_bert_tokenizer(tmp_path / "assets")
    if settings is not None:
        write_json(tmp_path / "assets" / SETTINGS, settings)
    model = stored_model(tmp_path, task)
    graph = replace(model.graphs[0], outputs=(TensorInfo(output, "float32"),))
    model = replace(model, graphs=(graph,))

    def answer(outdated):
        predictor = Predictor(model, lambda *_: {output: OUTPUTS[output]}, outdated=outdated)
        return predictor.predict(text=["cat", "dog"])

    current = answer(outdated=False)
    if loss is None:
        assert answer(outdated=True) == current
    else:
        with pytest.raises(ZooError, match=loss) as caught:
            answer(outdated=True)
        assert caught.value.hint == "run `zoo import tiny`"


def test_a_session_and_a_run_know_which_revision_built_the_model(tmp_path):
    write_bert_tokenizer(source := tmp_path / "judge")
    write_json(source / SETTINGS, CROSS)
    graph = (
        "g (int64[n, s] input_ids) => (float[n, s] logits) { logits = Cast <to = 1> (input_ids) }"
    )
    save(parse(graph), source / "model.onnx")
    zoo = Zoo(home=tmp_path / "home")
    zoo.import_model(source, task="text-classification", verify=False)
    with zoo.session("judge") as session:
        assert session.predict(text="cat")
    (path,) = (tmp_path / "home").rglob("judge-*.json")
    record = json.loads(path.read_text())
    record["recipe"]["revisions"]["importer onnx"] = 1
    path.write_text(json.dumps(record))
    with zoo.session("judge") as session, pytest.raises(ZooError, match="an earlier zoo"):
        session.predict(text="cat")
    with pytest.raises(ZooError, match="an earlier zoo"):
        zoo.run("judge", text="cat")
