"""What reaches a graph and what is made of its outputs, on graphs whose answer is plain to see."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from msgspec.structs import replace

from support.text_models import stored_model
from support.tokenizers import write_bert_tokenizer, write_flaubert_tokenizer, write_json
from zoo._base.errors import UsageError, ZooError
from zoo._runtime.predictor import Predictor
from zoo._types.model import DimRange, TensorInfo, ValueRange
from zoo._verify.samples import text_sample
from zoo_plugins.tasks import zoo_register_tasks


@pytest.fixture
def ids(tmp_path):
    write_bert_tokenizer(tmp_path / "assets")
    tokens = (tmp_path / "assets/vocab.txt").read_text().split()
    return {token: index for index, token in enumerate(tokens)}


def previous_token(size):
    """A language model that always predicts the token before."""
    return lambda graph, inputs: {"y": 9 * np.eye(size)[np.roll(inputs["input_ids"], 1, axis=1)]}


def pointing_at(first, last, names=("start_logits", "end_logits")):
    def run(graph, inputs):
        found = [20.0 * (inputs["input_ids"] == token) for token in (first, last)]
        return dict(reversed(list(zip(names, found, strict=True))))

    return run


def test_inputs_are_filled_under_other_names_types_and_sizes(tmp_path, ids):
    names = ("segment_ids:0", "input_mask:0", "input_word_ids:0", "position_ids")
    model = stored_model(tmp_path, "text-classification", inputs=names, dtype="int32", shape=(2, 7))
    seen = {}
    predictor = Predictor(model, lambda graph, inputs: seen.update(inputs) or {"y": np.eye(2)})
    assert predictor.predict(text="cat", text_pair="dog")[0]["label"] == "LABEL_0"
    tokens = ["[CLS]", "cat", "[SEP]", "dog", "[SEP]", "[PAD]", "[PAD]"]
    assert {name: value.tolist() for name, value in seen.items()} == {
        "input_word_ids:0": [[ids[token] for token in tokens]] * 2,
        "input_mask:0": [[1, 1, 1, 1, 1, 0, 0]] * 2,
        "segment_ids:0": [[0, 0, 0, 1, 1, 0, 0]] * 2,
        "position_ids": [[0, 1, 2, 3, 4, 0, 0]] * 2,
    }
    assert {value.dtype.name for value in seen.values()} == {"int32"}


def test_flaubert_fills_the_usual_mask_with_a_clean_word(tmp_path):
    size = write_flaubert_tokenizer(tmp_path / "assets")
    write_json(tmp_path / "assets/config.json", {"model_type": "flaubert"})
    model = stored_model(tmp_path, "fill-mask", inputs=("input_ids", "attention_mask"))
    best = Predictor(model, previous_token(size)).predict(text="C’est l’été [MASK] !")[0]
    assert (best["label"], best["text"]) == ("été", "C’est l’été été !")
    with pytest.raises(ZooError, match="token_type_ids"):
        Predictor(stored_model(tmp_path, "fill-mask"), previous_token(size)).predict(text="[MASK]")


def test_a_cut_loses_no_mask(tmp_path, ids):
    model = stored_model(tmp_path, "fill-mask", dims={"sequence": DimRange(1, 12)})
    text = "the " * 30 + "cat [MASK] " + "the " * 30 + "dog [MASK]"
    with pytest.warns(UserWarning, match="around each mask"):
        answer = Predictor(model, previous_token(len(ids))).predict(text=text)
    assert [predictions[0]["label"] for predictions in answer] == ["cat", "dog"]


@pytest.mark.parametrize("names", [("start_logits", "end_logits"), ("unstack:0", "unstack:1")])
def test_an_answer_is_found_at_the_far_end_of_a_long_context(tmp_path, ids, names):
    model = stored_model(tmp_path, "question-answering", shape=(1, 24))
    predictor = Predictor(model, pointing_at(ids["great"], ids["london"], names))
    context = "The cat sat. " * 200 + "It is in Greater  LONDON."
    best = predictor.predict(text=["Where is great London?", context])[0]
    assert best["label"] == context[best["start"] : best["end"]] == "Greater  LONDON"


@pytest.mark.parametrize("room", [1, 2, 7, 10])
def test_every_entity_of_a_long_text_is_found_once(tmp_path, ids, room):
    write_json(tmp_path / "assets/config.json", {"id2label": {0: "O", 1: "I-LOC"}})
    model = stored_model(tmp_path, "token-classification", shape=(1, room + 2))

    def run(graph, inputs):
        return {"y": np.eye(2)[1 * np.isin(inputs["input_ids"], [ids["great"], ids["london"]])]}

    text = "".join("cat " * gap + "Greater London " for gap in range(1, 20))
    found = Predictor(model, run).predict(text=text)
    expected = [match.span() for match in re.finditer("Greater London", text)]
    assert [(each["start"], each["end"]) for each in found] == expected


def test_a_word_is_not_judged_at_the_edge_of_a_window(tmp_path, ids):
    write_json(tmp_path / "assets/config.json", {"id2label": {0: "O", 1: "B-LOC"}})

    def between_in_and_now(graph, inputs):
        before, after = (np.roll(inputs["input_ids"], by, axis=1) for by in (1, -1))
        return {"y": np.eye(2)[1 * ((before == ids["in"]) & (after == ids["and"]))]}

    model = stored_model(tmp_path, "token-classification", shape=(1, 10))
    found = Predictor(model, between_in_and_now).predict(text="in London and " * 20)
    assert [each["word"] for each in found] == ["London"] * 20


def test_tags_that_close_an_entity_keep_neighbours_apart(tmp_path, ids):
    labels = ["O", "B-LOC", "E-LOC", "S-LOC"]
    write_json(tmp_path / "assets/config.json", {"id2label": dict(enumerate(labels))})
    tags = np.eye(4)[[[0, 3, 1, 2, 2, 0, 0]]]
    predictor = Predictor(stored_model(tmp_path, "token-classification"), lambda *_: {"y": tags})
    found = predictor.predict(text="Paris great London Berlin.")
    assert [each["word"] for each in found] == ["Paris", "great London", "Berlin"]


@pytest.mark.parametrize("task", ["feature-extraction", "sentence-similarity"])
def test_the_sentence_embedding_is_the_vector_of_a_text(tmp_path, ids, task):
    outputs = {"last_hidden_state": np.ones((1, 3, 2)), "sentence_embedding": np.array([[3.0, 4]])}
    assert Predictor(stored_model(tmp_path, task), lambda *_: outputs).predict(text="a") == [3, 4]


def test_threads_share_a_predictor_and_get_plain_values(tmp_path, ids):
    predictor = Predictor(stored_model(tmp_path, "fill-mask"), previous_token(len(ids)))
    words = ["cat", "dog", "city", "film"] * 5
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda word: predictor.predict(text=f"{word} [MASK]"), words))
    assert [answer[0]["label"] for answer in json.loads(json.dumps(answers))] == words


@pytest.mark.parametrize(
    "task",
    [s.name for s in zoo_register_tasks() if "text" in s.takes and "image" not in s.may_take],
)
def test_the_sample_comes_with_its_inputs(tmp_path, ids, task):
    model = stored_model(tmp_path, task)
    graph = replace(model.graphs[0], outputs=(TensorInfo("logits", "float32"),))
    texts, inputs = text_sample(replace(model, graphs=(graph,)))
    tokens = [list(ids)[index] for index in inputs["input_ids"][0]]
    spelled = "".join(token for token in tokens if token not in ("[CLS]", "[SEP]"))
    assert spelled.replace("##", "").lower() == "".join(texts).lower().replace(" ", "")


@pytest.mark.parametrize(
    ("task", "text", "message"),
    [
        ("fill-mask", "no blank", r"no \[MASK\]"),
        ("fill-mask", "", r"no \[MASK\]"),
        ("fill-mask", "caf\udce9 [MASK]", "not valid Unicode at character 4"),
        ("fill-mask", [], "has to be a string"),
        ("fill-mask", None, "takes text for fill-mask, and was given nothing"),
        pytest.param("fill-mask", "a" * 1_000_001, "limit", id="huge"),
        ("text-ranking", "a query", "then the passages"),
        ("question-answering", "Where?", "two texts"),
        ("question-answering", ["Where?", " "], "context is empty"),
        ("question-answering", ["", "Here."], "question is empty"),
        ("question-answering", ["where " * 20, "Here."], "question has 20 tokens"),
    ],
)
def test_unsuitable_text_is_a_usage_error(tmp_path, ids, task, text, message):
    with pytest.raises(UsageError, match=message):
        Predictor(stored_model(tmp_path, task, shape=(1, 16)), None).predict(text=text)


@pytest.mark.parametrize(
    ("task", "graph", "output", "message"),
    [
        ("fill-mask", {"values": {"input_ids": ValueRange(0, 9)}}, None, "has only 10 tokens"),
        ("fill-mask", {"inputs": ("input_ids", "pixels")}, None, "input pixels"),
        ("fill-mask", {"shape": (1, 2)}, None, "no room for text"),
        ("fill-mask", {"inputs": ("input_ids",), "shape": (1, 8)}, None, "no attention mask"),
        ("fill-mask", {}, np.ones((1, 4, 8)), "needs a score for every word"),
        ("text-classification", {}, np.ones((1, 4, 8)), "needs a score for each class"),
        ("text-classification", {}, np.array([[np.nan, 1]]), "NaN"),
    ],
)
def test_a_graph_that_does_not_fit_is_explained(tmp_path, ids, task, graph, output, message):
    predictor = Predictor(stored_model(tmp_path, task, **graph), lambda *_: {"y": output})
    with pytest.raises(ZooError, match=message):
        predictor.predict(text="cat [MASK]")


@pytest.mark.parametrize(
    ("task", "flags"),
    [("fill-mask", ["zoo import acme/tiny --tokenizer SOURCE"]), (None, ["--task", "--inputs"])],
)
def test_a_model_without_a_tokenizer_or_task_says_how_to_get_one(tmp_path, task, flags):
    predictor = Predictor(stored_model(tmp_path, task), None)
    with pytest.raises(ZooError) as caught:
        predictor.predict(text="[MASK]")
    assert all(flag in caught.value.hint for flag in flags)
    assert text_sample(predictor.context.model) is None
