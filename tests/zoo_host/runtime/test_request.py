"""What a worker is sent."""

import os
from types import SimpleNamespace

import numpy as np
import pytest

from support.text_models import stored_model
from support.tokenizers import write_json
from zoo import UsageError
from zoo._runtime.predictor import task_and_items
from zoo._runtime.request import make_request

SAMPLES = np.zeros(8)


def items_of(model, **asked):
    """Each as its texts, or as its one picture or sound."""
    _, items = task_and_items(model, make_request(model, **asked))
    return [list(item.texts) or (*item.images, *item.sounds)[0] for item in items]


@pytest.mark.parametrize(
    ("task", "asked", "items"),
    [
        ("text-classification", {"text": ["a", "b"]}, [["a"], ["b"]]),
        ("text-generation", {"text": ["a", "b"]}, [["a"], ["b"]]),
        ("question-answering", {"text": ["a", "b"]}, [["a", "b"]]),
        ("question-answering", {"text": ["a", "b"], "text_pair": ["c", "d"]}, [[*"ac"], [*"bd"]]),
        ("text-ranking", {"text": "a", "text_pair": ["b", "c"]}, [["a", "b", "c"]]),
        ("image-classification", {"image": (b"a", b"b")}, [b"a", b"b"]),
        ("audio-classification", {"audio": (SAMPLES, 8000)}, [(SAMPLES, 8000)]),
        ("audio-classification", {"audio": [8000, SAMPLES]}, [[8000, SAMPLES]]),
        ("audio-classification", {"audio": [(SAMPLES, 8000)] * 2}, [(SAMPLES, 8000)] * 2),
    ],
)
def test_what_makes_an_item(tmp_path, task, asked, items):
    assert items_of(stored_model(tmp_path, task), **asked) == items


def test_two_texts_are_a_pair_for_a_model_of_entailment(tmp_path):
    write_json(tmp_path / "assets/config.json", {"id2label": {0: "neutral", 1: "ENTAILMENT"}})
    model = stored_model(tmp_path, "text-classification")
    assert items_of(model, text=["a", "b"]) == [["a", "b"]]
    with pytest.raises(UsageError, match="one text or a pair"):
        items_of(model, text=["a", "b", "c"])


@pytest.mark.parametrize(
    ("task", "asked", "message"),
    [
        ("text-classification", {"text": ["a", "b"]}, "uneven"),
        ("text-classification", {"text": "a", "labels": ["b"]}, "no pair"),
        ("fill-mask", {"text": "a"}, "no pair"),
        ("image-classification", {"image": b"a"}, "no pair"),
    ],
)
def test_a_second_text_is_never_dropped(tmp_path, task, asked, message):
    with pytest.raises(UsageError, match=message):
        items_of(stored_model(tmp_path, task), text_pair="c", **asked)


def test_a_pipe_is_read_by_the_process_that_holds_it():
    reading, writing = os.pipe()
    os.write(writing, b"a picture")
    os.close(writing)
    model = SimpleNamespace(name="pictures", task="image-classification")
    try:
        assert items_of(model, image=f"/dev/fd/{reading}") == [b"a picture"]
    finally:
        os.close(reading)


def test_a_setting_is_held_to_the_rules_for_text(tmp_path):
    with pytest.raises(UsageError, match="not valid Unicode"):
        items_of(stored_model(tmp_path, "text-classification"), text="a", labels=["caf\udce9"])


@pytest.mark.parametrize(
    ("task", "asked"),
    [
        ("fill-mask", {"top_k": np.int64(2), "max_new_tokens": 9}),
        ("feature-extraction", {"top_k": 5}),
        ("text-classification", {"labels": "sport"}),
    ],
)
def test_the_usual_settings_suit_any_task(tmp_path, task, asked):
    assert items_of(stored_model(tmp_path, task), text="a", **asked) == [["a"]]
