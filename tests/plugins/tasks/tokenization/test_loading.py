"""These need no transformers, so they also run on the release of `tokenizers` that it rules out."""

from pathlib import Path

import pytest

from support.tokenizers import write_bert_tokenizer, write_flaubert_tokenizer, write_json
from zoo._base.errors import ZooError
from zoo._plugins.assets import has_tokenizer, preprocessing_files
from zoo_plugins.tasks.stored_model import read_json
from zoo_plugins.tasks.tokenization.loading import load_tokenizer
from zoo_plugins.tasks.tokenization.words import find_words

SENTENCE = "L’été « déjà » à 東京 😀, isn't it?"
AUTO_TOKENIZER_IDS = {
    "albert/albert-base-v2": [
        2, 644, 1, 11258, 13, 1, 121, 1004, 13, 1, 21, 13, 1,
        13, 1, 15, 2532, 22, 38, 32, 60, 3,
    ],
    "FacebookAI/roberta-base": [
        0, 574, 17, 27, 10221, 1140, 11548, 10768, 267, 5269, 9313, 6534, 47416,
        46, 15389, 46499, 11582, 17841, 7471, 6, 965, 75, 24, 116, 2,
    ],
    "FacebookAI/xlm-roberta-base": [
        0, 339, 26, 53484, 94, 15154, 340, 253, 6, 22888, 21119, 4, 56112,
        25, 18, 442, 32, 2,
    ],
    "google-bert/bert-base-cased": [
        101, 149, 787, 255, 14608, 208, 173, 2744, 3361, 9183, 221, 246, 1042,
        984, 100, 117, 2762, 112, 189, 1122, 136, 102,
    ],
}  # fmt: skip


def words_of(tokenizer, text):
    return [text[word.start : word.end] for word in find_words(text, tokenizer.codec.pieces(text))]


@pytest.mark.hub
@pytest.mark.parametrize("repository", AUTO_TOKENIZER_IDS)
def test_real_tokenizers_give_the_ids_that_transformers_gave(repository):
    from huggingface_hub import snapshot_download

    folder = Path(snapshot_download(repository, allow_patterns=["config.json", "tokenizer*.json"]))
    tokenizer = load_tokenizer(folder, read_json(folder / "config.json"))
    assert tokenizer.join(tokenizer.codec.encode(SENTENCE)).ids == AUTO_TOKENIZER_IDS[repository]


def test_a_tokenizer_json_of_no_known_class_runs_as_it_is_but_for_truncation(tmp_path):
    vocabulary = {"?": 0, "<": 1, ">": 2, "a": 3, "b": 4}
    write_json(
        tmp_path / "tokenizer.json",
        {
            "version": "1.0",
            "truncation": {"max_length": 3, "strategy": "LongestFirst", "stride": 0},
            "added_tokens": [],
            "pre_tokenizer": {"type": "WhitespaceSplit"},
            "post_processor": {"type": "BertProcessing", "cls": ["<", 1], "sep": [">", 2]},
            "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "?"},
        },
    )
    write_json(tmp_path / "tokenizer_config.json", {"model_input_names": ["token_type_ids"]})
    tokenizer = load_tokenizer(tmp_path, {})
    row = tokenizer.join(tokenizer.codec.encode("b a c b"), tokenizer.codec.encode("a"))
    assert row.ids == [1, 4, 3, 0, 4, 2, 3, 2]
    assert row.segments == [0, 0, 0, 0, 0, 0, 1, 1]


def test_words_are_found_behind_what_moses_rewrites(tmp_path):
    write_flaubert_tokenizer(tmp_path)
    tokenizer = load_tokenizer(tmp_path, {"model_type": "flaubert"})
    found = words_of(tokenizer, "L’e\u0301té,  «\u00a0Marie\u00a0» visite… Łódź !")
    assert found == ["L’", "e\u0301té", ",", "«", "Marie", "»", "visite", "…", "Łódź", "!"]


def test_a_run_of_dots_that_would_stall_moses_is_refused(tmp_path):
    write_flaubert_tokenizer(tmp_path)
    with pytest.raises(ZooError, match="dots"):
        load_tokenizer(tmp_path, {"model_type": "flaubert"}).codec.encode("…" * 50_000)


def test_unknown_words_keep_their_places(tmp_path):
    write_bert_tokenizer(tmp_path)
    found = words_of(load_tokenizer(tmp_path, {}), "Café☃a a 東京, 😀 İstanbul")
    assert found == ["Café☃a", "a", "東", "京", ",", "😀", "İstanbul"]


@pytest.mark.parametrize(
    ("options", "config", "named"),
    [
        ({"tokenizer_class": "BertJapaneseTokenizer"}, {"model_type": "bert"}, "BertJapanese"),
        ({}, {"model_type": "roberta", "tokenizer_class": "PhobertTokenizer"}, "Phobert"),
        ({}, {"model_type": "bertweet"}, "Bertweet"),
        ({}, {"model_type": "unheard-of"}, "which tokenizer"),
        ({}, {"model_type": "roberta"}, "lacks its file vocab.json"),
        ({"split_special_tokens": True}, {}, "split_special_tokens"),
        ({"do_lower_case": "yes"}, {}, "cannot be read"),
        ([], {}, "tokenizer_config.json is not a JSON object"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_by_name(tmp_path, options, config, named):
    write_bert_tokenizer(tmp_path)
    write_json(tmp_path / "tokenizer_config.json", options)
    with pytest.raises(ZooError, match=named):
        load_tokenizer(tmp_path, config)


def test_vocabulary_files_are_stored_only_without_a_tokenizer_json():
    older = {"config.json", "vocab.json", "merges.txt"}
    assert set(preprocessing_files((older | {"README.md"}).__contains__)) == older
    newer = older | {"tokenizer.json"}
    assert preprocessing_files(newer.__contains__) == ["config.json", "tokenizer.json"]
    assert has_tokenizer(older.__contains__)
    assert not has_tokenizer({"config.json", "tokenizer_config.json"}.__contains__)
