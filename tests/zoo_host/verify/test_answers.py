"""The proof from the text to the answer. The right answers are transformers' own."""

import json
import shutil

import pytest
from msgspec import structs

from support.checkpoints import save_checkpoint
from support.command_line import hide_modules, zoo
from support.decoders import save_decoder
from support.tokenizers import write_bert_tokenizer, write_json, write_roberta_tokenizer
from zoo import Zoo
from zoo._plugins.choice import choose
from zoo._store.cases import ANSWERS_FILE, read_answers
from zoo._verify.answers import check_answers
from zoo._verify.likeness import brief, difference
from zoo.plugin import BackendSpec

pytest.importorskip("sentence_transformers")

LABELS = {0: "sad", 1: "calm", 2: "glad"}


def edit(path, **changes):
    write_json(path, json.loads(path.read_text()) | changes)


def text_model(folder, task="text-classification", **config):
    size = write_bert_tokenizer(folder)
    edit(folder / "tokenizer_config.json", model_max_length=48)
    return save_checkpoint(folder, "bert", task, vocab_size=size, **config)


def classifier(folder):
    return text_model(folder, id2label=LABELS, max_position_embeddings=64)


def sentence_model(folder):
    from sentence_transformers import SentenceTransformer

    bare = text_model(folder.with_name("bare"), "feature-extraction", max_position_embeddings=64)
    prompts = {"query": "query: ", "document": "passage: "}
    SentenceTransformer(str(bare), prompts=prompts, device="cpu").save(str(folder))
    return folder


def chat_model(folder):
    """It samples with beams, and all of its prompts begin alike."""
    folder.mkdir(parents=True)
    size = write_roberta_tokenizer(folder)
    save_decoder(folder, "gpt2", vocab_size=size + 1, max_position_embeddings=256)
    (folder / "chat_template.jinja").write_text("Be brief. " * 8 + "{{ messages[0].content }}:")
    settings = {"num_beams": 3, "do_sample": True, "no_repeat_ngram_size": 2, "eos_token_id": 2}
    write_json(folder / "generation_config.json", settings)
    return folder


def picture_model(folder):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8], depths=[1], id2label=LABELS
    )
    transformers.ResNetForImageClassification(config).save_pretrained(folder)
    settings = {"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32}}
    write_json(folder / "preprocessor_config.json", settings)
    return folder


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    """A model of that maker, with the answers that its import was held to."""
    folder, models = tmp_path_factory.mktemp("answers"), {}

    def of(make):
        if make not in models:
            home = folder / make.__name__
            model = Zoo(home=home).import_model(make(folder / f"{make.__name__}-source" / "m"))
            models[make] = model, read_answers(next(home.rglob(ANSWERS_FILE)))
        return models[make]

    return of


@pytest.mark.parametrize(
    ("make", "items", "reference"),
    [
        (classifier, 5, "transformers"),
        (sentence_model, 5, "sentence-transformers"),
        (picture_model, 3, "transformers"),
        (chat_model, 3, "transformers"),
    ],
)
def test_an_import_covers_the_answers(imported, make, items, reference):
    proof = imported(make)[0].verification
    assert (proof.status, proof.covers, proof.items) == ("verified", "answers", items)
    assert reference in proof.reference


@pytest.mark.parametrize(
    ("make", "file", "misreading", "told"),
    [
        (classifier, "tokenizer_config.json", {"do_lower_case": False}, "input_ids[1]"),
        (classifier, "tokenizer_config.json", {"strip_accents": False}, "input_ids["),
        (classifier, "tokenizer_config.json", {"tokenize_chinese_chars": False}, "input_ids["),
        (classifier, "tokenizer_config.json", {"model_max_length": 47}, "input_ids[46]"),
        (classifier, "tokenizer_config.json", {"truncation_side": "left"}, "input_ids[1]"),
        (classifier, "config.json", {"problem_type": "multi_label_classification"}, "score"),
        (sentence_model, "config_sentence_transformers.json", {"prompts": {}}, "input_ids[1]"),
        (sentence_model, "config_sentence_transformers.json", {"truncate_dim": 4}, "shape [4]"),
        (
            sentence_model,
            "config_sentence_transformers.json",
            {"similarity_fn_name": "dot"},
            "score",
        ),
        (chat_model, "generation_config.json", {"suppress_tokens": [*range(200)]}, "it is"),
        (picture_model, "preprocessor_config.json", {"image_mean": [0.4] * 3}, "cat.jpg"),
    ],
)
def test_a_misread_setting_gives_another_answer(imported, tmp_path, make, file, misreading, told):
    model, answers = imported(make)
    edit(shutil.copytree(model.assets, tmp_path / "assets") / file, **misreading)
    misled = structs.replace(model, path=str(tmp_path))
    found = check_answers(misled, choose(BackendSpec, "onnxruntime"), answers, None)
    assert told in found.difference


def test_a_message_in_parts_is_not_held_to_a_template_that_prints_its_brackets(tmp_path):
    parts = [{"type": "text", "text": "a cat"}]
    write_json(tmp_path / "chat.jsonl", {"messages": [{"role": "user", "content": parts}]})
    model = Zoo().import_model(chat_model(tmp_path / "m"), data=tmp_path / "chat.jsonl")
    assert (model.verification.status, model.verification.items) == ("verified", 3)


def test_a_vocabulary_that_transformers_misreads_is_no_reference(tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers

    folder = classifier(tmp_path / "m")
    words = (folder / "vocab.txt").read_text(encoding="utf-8").splitlines()
    whole = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, "[UNK]"))
    whole.pre_tokenizer = pre_tokenizers.Whitespace()
    whole.save(str(folder / "tokenizer.json"))
    proof = Zoo().import_model(folder).verification
    assert (proof.status, proof.covers) == ("verified", "graph")
    assert "WordLevel" in proof.uncovered


def test_classes_in_another_order_give_another_answer(imported):
    model, answers = imported(classifier)
    swapped = structs.replace(model, labels=model.labels[::-1])
    found = check_answers(swapped, choose(BackendSpec, "onnxruntime"), answers, None)
    assert "label" in found.difference


def test_the_lock_proves_the_answers_without_torch(tmp_path):
    classifier(tmp_path / "m")
    (tmp_path / "secret.txt").write_text("the quick secret\n")
    (tmp_path / "zoo.yaml").write_text("models:\n  m: {source: ./m, data: secret.txt}\n")
    zoo("lock", cwd=tmp_path)
    lock = json.loads((tmp_path / "zoo.lock").read_text())
    assert len(lock["models"]["m"]["answers"]["items"]) == 5  # None of them is the user's.
    base = hide_modules(tmp_path / "site", "torch", "transformers")
    done = zoo("import", "m", "--locked", "--json", cwd=tmp_path, env=base)
    proof = done.json["models"][0]["verification"]
    assert (proof["covers"], proof["items"]) == ("answers", 5)

    lock["models"]["m"]["answers"]["items"][0]["answer"][0]["label"] = "cross"
    write_json(tmp_path / "zoo.lock", lock)
    failed = zoo("import", "m", cwd=tmp_path, env=base, expect=1)
    assert "gives another answer than zoo.lock" in failed.err


def test_the_users_items_are_proved_too_and_verify_stores_none(tmp_path):
    store = Zoo(home=tmp_path / "home")
    assert store.import_model(classifier(tmp_path / "m"), data=["one"]).verification.items == 6
    assert store.verify("m", data=["two", "three"]).verification.items == 7
    assert store.model("m").verification.items == 6
    assert store.verify("m").verification.items == 5


@pytest.mark.parametrize(
    ("task", "odd"),
    [
        ("text-classification", {"text": "a", "text_pair": ""}),
        ("question-answering", {"text": "who?", "text_pair": " "}),
    ],
)
def test_an_odd_item_of_the_users_costs_the_proof_only_itself(tmp_path, task, odd):
    data = [odd, {"text": "who?", "text_pair": "the fox"}]
    proof = Zoo().import_model(text_model(tmp_path / "m", task), data=data).verification
    assert (proof.status, proof.covers) == ("verified", "answers")


def test_a_decoders_classifier_is_padded_with_the_id_that_it_looks_for(tmp_path):
    size = write_roberta_tokenizer(folder := tmp_path / "m")
    save_checkpoint(folder, "gpt2", "text-classification", vocab_size=size + 1, pad_token_id=1)
    proof = Zoo().import_model(folder, dims={"sequence": 11}, data=["a b"]).verification
    assert (proof.status, proof.covers) == ("verified", "answers")


def test_a_model_without_its_tokenizer_is_proved_only_for_its_graph(tmp_path):
    proof = Zoo().import_model(save_checkpoint(tmp_path / "m")).verification
    assert (proof.status, proof.covers) == ("verified", "graph")
    assert "no tokenizer" in proof.uncovered


def ranked(*pairs):
    return [{"label": label, "score": score} for label, score in pairs]


@pytest.mark.parametrize(
    ("expected", "found", "is_same"),
    [
        (ranked(("a", 0.5), ("b", 0.49999)), ranked(("b", 0.5), ("a", 0.49999)), True),
        (ranked(("a", 0.6), ("b", 0.4)), ranked(("b", 0.6), ("a", 0.4)), False),
        (ranked(("a", 0.6), ("b", 0.4)), ranked(("a", 0.6), ("c", 0.4)), False),
        (ranked(("a", 0.6)), ranked(("a", 0.59)), False),
        (ranked(("a", 0.6)), [], False),
        ({"box": {"xmin": 7.0}}, {"box": {"xmin": 8, "xmax": 9}}, True),
        ({"box": {"xmin": 7.0}}, {"box": {"xmin": 9}}, False),
        ([1.0, 0.0], [1.0, 1e-5], True),
        ([1.0, 0.0], [1.0, 0.1], False),
        ([1.0, 0.0], [1.0, float("nan")], False),
        ("Hello", " Hello", False),
    ],
)
def test_only_rounding_leaves_an_answer_the_same(expected, found, is_same):
    assert (difference(brief(expected), brief(found)) is None) == is_same


def test_a_prompt_that_is_read_in_parts_or_fills_the_model_is_no_difference(tmp_path):
    write_bert_tokenizer(tmp_path / "m")
    save_decoder(tmp_path / "m", vocab_size=200, max_position_embeddings=1100)
    prompts = ["a " * 1050, "a " * 1095]  # The second leaves room for three tokens of six.
    proof = Zoo().import_model(tmp_path / "m", data=prompts).verification
    assert (proof.covers, proof.items) == ("answers", 4)
