"""transformers' `generate` has the answers."""

import re

import pytest

from support.generation import transformers
from support.writers import PROMPT, ours, save, their_text, their_tokens
from zoo._base.errors import UsageError, ZooError
from zoo._types.model import DimRange, TensorInfo


def often_ending(original, folder):
    """End tokens that the beams meet at several lengths."""
    usual = their_tokens(original, save(folder, original), max_new_tokens=12, num_beams=3)
    ends = [2, usual[-1]]
    return {"eos_token_id": ends, "sequence_bias": [[[2], 2.5]], "max_new_tokens": 14}


SETTINGS = [
    {},
    {"length_penalty": 0.0},
    {"length_penalty": 2.0, "early_stopping": True},
    {"length_penalty": 2.0, "early_stopping": "never"},
    {"length_penalty": 2.0, "early_stopping": False},
    {"min_new_tokens": 5, "no_repeat_ngram_size": 2, "repetition_penalty": 1.3},
    {"forced_bos_token_id": 70, "forced_eos_token_id": 2, "renormalize_logits": True},
]


@pytest.mark.parametrize("model", ["gpt2", "bart"])
def test_beams_give_the_same_text(tmp_path, request, model):
    original, texts = request.getfixturevalue(model), set()
    common = often_ending(original, tmp_path)
    for beams in (2, 4):
        for settings in SETTINGS:
            assets = save(tmp_path, original, num_beams=beams, **common, **settings)
            texts.add(expected := their_text(original, assets))
            assert ours(tmp_path, original).predict(text=PROMPT) == expected, (beams, settings)
    assert len(texts) > 3


@pytest.mark.parametrize(
    "graph",
    [
        {"cached": False},
        {"cached": False, "ids": TensorInfo("input_ids", "int64", (2, 40))},
        {"dims": {"batch": DimRange(1, 1)}},
        {"dims": {"batch": DimRange(4, 4)}},
    ],
    ids=["no cache", "too few rows", "one row", "too many rows"],
)
def test_beams_fit_any_graph(tmp_path, gpt2, graph):
    asked, pieces = {"num_beams": 3, "max_new_tokens": 10}, []
    expected = their_text(gpt2, assets := save(tmp_path, gpt2), **asked)
    assert expected != their_text(gpt2, assets, max_new_tokens=10)
    found = ours(tmp_path, gpt2, **graph).predict(text=PROMPT, on_text=pieces.append, **asked)
    assert found == expected == "".join(pieces)


def test_a_stop_string_ends_a_beam(tmp_path, gpt2):
    usual = their_text(gpt2, assets := save(tmp_path, gpt2, num_beams=3, max_new_tokens=12))
    asked = {"stop_strings": max(re.findall("[ -~]+", usual), key=len)[1:3], "length_penalty": 0.0}
    tokenizer = transformers.AutoTokenizer.from_pretrained(assets)
    expected = their_text(gpt2, assets, tokenizer=tokenizer, **asked)
    assert ours(tmp_path, gpt2).predict(text=PROMPT, **asked) == expected != usual


def test_the_user_overrides_the_model(tmp_path, gpt2):
    greedy = their_text(gpt2, save(tmp_path, gpt2), max_length=20)
    save(tmp_path, gpt2, num_beams=3, do_sample=True, max_new_tokens=2, penalty_alpha=0.5)
    asked = {"num_beams": "1", "do_sample": "false", "max_length": "20"}
    predictor = ours(tmp_path, gpt2)
    with pytest.raises(ZooError, match="penalty_alpha"):
        predictor.predict(text=PROMPT, **asked)
    assert predictor.predict(text=PROMPT, penalty_alpha="0", **asked) == greedy


@pytest.mark.parametrize(
    "setting",
    [
        {"dola_layers": "high"},
        {"force_words_ids": [[5]]},
        {"guidance_scale": 2.0},
        {"num_beam_groups": 2, "num_beams": 2},
        {"num_return_sequences": 2},
        {"top_h": 0.5, "do_sample": True},
        {"watermarking_config": {"bias": 2.0}},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_what_is_not_followed_is_refused_with_a_hint_that_works(tmp_path, gpt2, setting):
    from zoo._cli.run import parse_setting

    save(tmp_path, gpt2, max_new_tokens=2, **setting)
    predictor = ours(tmp_path, gpt2)
    with pytest.raises(ZooError, match=next(iter(setting))) as refused:
        predictor.predict(text=PROMPT)
    key, off = parse_setting(refused.value.hint.split("'")[1])
    assert isinstance(predictor.predict(text=PROMPT, **{key: off}), str)


@pytest.mark.parametrize(
    "asked", [{"num_beams": 0}, {"top_p": 1.5}, {"early_stopping": "soon"}, {"seed": -1}]
)
def test_a_value_out_of_range_is_named(tmp_path, gpt2, asked):
    save(tmp_path, gpt2)
    with pytest.raises(UsageError, match=next(iter(asked))):
        ours(tmp_path, gpt2).predict(text=PROMPT, **asked)
