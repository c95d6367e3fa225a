"""Batches give each item the answer that a formula, or `predict`, gives it alone."""

import itertools

import msgspec
import numpy as np
import onnx
import pytest

from support.media_models import media_model, noise_picture
from support.text_models import stored_model
from support.tokenizers import write_bert_tokenizer
from zoo import ZooError
from zoo._runtime.answers import answers_of
from zoo._runtime.data import Datum, read_data
from zoo._runtime.predictor import Predictor
from zoo._types.kv_cache import as_input
from zoo._types.model import GraphInfo, TensorInfo

LETTERS = np.random.default_rng(0).choice(list("abcdefgh"), (60, 12))
TEXTS = [" ".join(row[: 1 + at * 7 % 12]) for at, row in enumerate(LETTERS)]


def watched(model, compute):
    """A predictor, and the number of rows in each of its runs."""
    rows = []

    def run(_, inputs):
        rows.append(len(next(iter(inputs.values()))))
        return compute(**inputs)

    return Predictor(model, run), rows


def text_model(folder, task="feature-extraction", **options):
    (folder / "assets").mkdir()
    write_bert_tokenizer(folder / "assets")
    return stored_model(folder, task, inputs=("input_ids", "attention_mask"), **options)


def answers(predictor, items, batch_size=None, **settings):
    return [
        a.fault or a.answer for a in answers_of(predictor, read_data(items), settings, batch_size)
    ]


def masked(input_ids, attention_mask):
    mean = (input_ids * attention_mask).sum(1, keepdims=True) / attention_mask.sum(1, keepdims=True)
    return {"last_hidden_state": (input_ids - mean)[..., None]}


def reads_padding(input_ids, attention_mask):
    return {"last_hidden_state": (input_ids - input_ids.mean(1, keepdims=True))[..., None]}


def mixes_rows(input_ids, attention_mask):
    return {"last_hidden_state": (input_ids / input_ids[:, 1].max())[..., None]}


def takes_one_row(input_ids, attention_mask):
    if len(input_ids) > 1:
        raise ZooError("cannot reshape")
    return masked(input_ids, attention_mask)


@pytest.mark.parametrize("batch_size", [None, 8])
@pytest.mark.parametrize(
    ("compute", "most_runs"),
    [(masked, 20), (reads_padding, 45), (mixes_rows, 70), (takes_one_row, 70)],
)
def test_no_graph_gets_other_answers_from_batches(tmp_path, compute, most_runs, batch_size):
    predictor, rows = watched(text_model(tmp_path), compute)
    found = answers(predictor, TEXTS, batch_size)
    assert len(rows) <= most_runs
    assert max(rows) <= (batch_size or len(TEXTS))
    assert found == [predictor.predict(text=text) for text in TEXTS]


def test_equal_rows_prove_nothing(tmp_path):
    predictor, _ = watched(text_model(tmp_path), mixes_rows)
    texts = ["a"] * 16 + list("bcdefgh")
    assert answers(predictor, texts) == [predictor.predict(text=text) for text in texts]


def test_a_fixed_batch_is_kept(tmp_path):
    predictor, rows = watched(text_model(tmp_path, shape=(2, "sequence")), masked)
    assert answers(predictor, TEXTS) == [predictor.predict(text=text) for text in TEXTS]
    assert set(rows) == {2}


def test_a_row_that_fails_its_batch_is_the_only_one_lost(tmp_path):
    def choosy(input_ids, attention_mask):
        if (attention_mask.sum(1) == 15).any():
            raise ZooError("not that one")
        return masked(input_ids, attention_mask)

    predictor, _ = watched(text_model(tmp_path), choosy)
    found = answers(predictor, [*TEXTS[:30], "z " * 13, *TEXTS[30:]], 8)
    assert found.pop(30).message == "item 31: not that one"
    assert found == [predictor.predict(text=text) for text in TEXTS]


def test_an_endless_source_is_answered_as_it_comes(tmp_path):
    predictor, _ = watched(text_model(tmp_path), masked)
    numbers = itertools.count()
    found = answers_of(predictor, (Datum(str(n), {"text": "a"}) for n in numbers))
    assert [each.datum.place for each in itertools.islice(found, 20)] == list(map(str, range(20)))
    assert next(numbers) < 2000


def test_a_list_of_pictures_runs_in_batches_with_each_items_own_settings(tmp_path):
    pixels = TensorInfo("pixel_values", "float32", ("batch", 3, 8, 8))
    processor = {"image_processor_type": "ViTImageProcessor", "size": 8}
    model = media_model(
        tmp_path, pixels, task="image-classification", preprocessor_config=processor
    )
    predictor, rows = watched(model, lambda pixel_values: {"logits": pixel_values.mean((2, 3))})
    paths = [tmp_path / f"{n}.png" for n in range(9)]
    for n, path in enumerate(paths):
        noise_picture(9 + n, 9).save(path)
    items = [*map(str, paths), {"image": paths[0], "top_k": 1, "text": "A caption."}, "absent.png"]
    *found, own, absent = answers(predictor, items, 16, top_k=2)
    assert max(rows) == 10
    assert found == [predictor.predict(image=path, top_k=2) for path in paths]
    assert own == found[0][:1]
    assert absent.message.startswith("item 11: ")


def summing_decoder(tmp_path, path=""):
    past = TensorInfo(as_input("present.0.key"), "float32", ("batch", 1, "past", 1))
    tokens = [TensorInfo(n, "int64", ("batch", n)) for n in ("input_ids", "attention_mask")]
    outputs = (TensorInfo("logits", "float32"), TensorInfo("present.0.key", "float32"))
    graph = GraphInfo("model", path, (*tokens, past), outputs)
    model = msgspec.structs.replace(text_model(tmp_path, "text-generation"), graphs=(graph,))

    def weighted_sum(input_ids, attention_mask, **cache):
        seen = np.concatenate([cache[past.name][:, 0, :, 0], input_ids], 1).astype(np.float32)
        sums = (seen * attention_mask * attention_mask.cumsum(1)).cumsum(1)
        best = 40 + sums[:, -input_ids.shape[1] :, None] % 23
        logits = -np.abs(np.arange(70) - best - 0.3).astype(np.float32)
        return {"logits": logits, "present.0.key": seen[:, None, :, None]}

    return model, weighted_sum


def quantised_decoder(tmp_path):
    (path := tmp_path / "graph.onnx").write_bytes(
        onnx.helper.make_node("MatMulNBits", [], []).SerializeToString()
    )
    return summing_decoder(tmp_path, str(path))


def test_a_quantised_decoder_whose_batches_differ_in_a_last_digit_runs_alone(tmp_path):
    model, weighted_sum = quantised_decoder(tmp_path)

    def in_tiles(**inputs):
        outputs = weighted_sum(**inputs)
        outputs["logits"][:-2] *= 1 + 1e-6
        return outputs

    predictor, rows = watched(model, in_tiles)
    answers(predictor, [f"a {letter}" for letter in "abcdefgh" * 2], max_new_tokens=5)
    assert sum(count > 1 for count in rows) == 1  # The batch that showed it.


def test_a_quantised_decoder_is_not_padded_but_waits_for_shorter_texts(tmp_path):
    model, weighted_sum = quantised_decoder(tmp_path)

    def unpadded(attention_mask, **inputs):
        padded.append(not attention_mask.all())
        return weighted_sum(attention_mask=attention_mask, **inputs)

    (predictor, rows), padded = watched(model, unpadded), []
    texts = ["a " * count for count in range(1, 9)]
    found = answers(predictor, texts, max_new_tokens=20)
    assert max(rows) == 8 and not any(padded)
    assert found == [predictor.predict(text=text, max_new_tokens=20) for text in texts]


@pytest.mark.parametrize("opening", ["", "a b c d e f " * 3], ids=["apart", "sharing a prefix"])
@pytest.mark.parametrize(
    "settings", [{}, {"num_beams": 3}, {"do_sample": True, "seed": 1}], ids=str
)
def test_a_decoder_writes_after_prompts_of_any_length_at_once(tmp_path, settings, opening):
    model, weighted_sum = summing_decoder(tmp_path)
    predictor, rows = watched(model, weighted_sum)
    texts, settings = [opening + text for text in TEXTS[:32]], settings | {"max_new_tokens": 6}
    found = answers(predictor, texts, **settings)
    assert len(rows) < 32 * 6 / 3 + 32 * bool(opening)
    alone, _ = watched(model, weighted_sum)
    assert found == [alone.predict(text=text, **settings) for text in texts]
    assert len(set(found)) > 10
