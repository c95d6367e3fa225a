"""transformers' `generate` gives the right answer to every test of tokens here."""

import json
import re

import pytest

from support.generation import seeded, torch, transformers
from support.tokenizers import write_json
from support.writers import PROMPT, ours, save, their_text, their_tokens
from zoo._base.errors import UsageError, ZooError
from zoo._types.model import DimRange, TensorInfo

TEMPLATE = """{% for message in messages %}
  {{ bos_token }}{{ message.role }}: {{ message.content | tojson }}{% break %}
{% endfor %}
{% if add_generation_prompt and tools is none %}{% generation %}Ada{% endgeneration %}{% endif %}"""


@pytest.mark.parametrize(
    "graph",
    [
        {},
        {"cached": False},
        {"cached": False, "ids": TensorInfo("input_ids", "int64", (2, 40))},
        {"dims": {"sequence": DimRange(1, 4)}},
    ],
    ids=["cache", "no cache", "fixed sizes", "the prompt in parts"],
)
def test_a_decoder_writes_the_same_text(tmp_path, gpt2, graph):
    expected = their_text(gpt2, save(tmp_path, gpt2), max_new_tokens=20)
    pieces = []
    predictor = ours(tmp_path, gpt2, **graph)
    assert predictor.predict(text=PROMPT, max_new_tokens=20, on_text=pieces.append) == expected
    assert "".join(pieces) == expected
    assert len(pieces) > 3


# Each is given the tokens that come with no setting, so that it has something to change.
SETTINGS = {
    "ends": lambda usual: {"eos_token_id": [2, usual[3]]},
    "min_length": lambda usual: {"eos_token_id": usual[1], "min_length": 18},
    "min_new_tokens": lambda usual: {"eos_token_id": usual[1], "min_new_tokens": 4},
    "repetition": lambda usual: {"repetition_penalty": 3.0},
    "source repetition": lambda usual: {"encoder_repetition_penalty": 5.0},
    "pairs": lambda usual: {"no_repeat_ngram_size": 2},
    "singles": lambda usual: {"no_repeat_ngram_size": 1},
    "source singles": lambda usual: {
        "encoder_no_repeat_ngram_size": 1,
        "sequence_bias": [[[87], 9.0]],
    },
    "bad words": lambda usual: {"bad_words_ids": [[2], usual[1:3], usual[-1:]]},
    "bias": lambda usual: {"sequence_bias": [[[usual[1], 70], 50.0], [usual[-1:], -1.0]]},
    "suppressed": lambda usual: {"suppress_tokens": usual[2:4]},
    "first suppressed": lambda usual: {"begin_suppress_tokens": usual[:1]},
    "forced": lambda usual: {"forced_bos_token_id": 70, "forced_eos_token_id": 71},
    "decay": lambda usual: {"exponential_decay_length_penalty": [3, 2.0]},
}


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("model", ["gpt2", "bart"])
def test_settings_change_the_tokens_alike(tmp_path, request, model, name):
    original = request.getfixturevalue(model)
    usual = their_tokens(original, save(tmp_path, original), max_new_tokens=24)
    assets = save(tmp_path, original, max_new_tokens=24, **SETTINGS[name](usual))
    assert their_tokens(original, assets) != usual
    assert ours(tmp_path, original).predict(text=PROMPT) == their_text(original, assets)


@pytest.mark.parametrize("span", [slice(1, 2), slice(1, 5)])
def test_a_stop_string_ends_the_text(tmp_path, gpt2, span):
    usual = their_text(gpt2, assets := save(tmp_path, gpt2), max_new_tokens=40)
    stop = max(re.findall("[ -~]+", usual), key=len)[span]
    save(tmp_path, gpt2, max_new_tokens=40, stop_strings=["never", stop])
    tokenizer = transformers.AutoTokenizer.from_pretrained(assets)
    expected = their_text(gpt2, assets, tokenizer=tokenizer)
    assert stop and len(expected) < len(usual)
    assert ours(tmp_path, gpt2).predict(text=PROMPT) == expected


def test_an_old_config_holds_the_settings(tmp_path, bart):
    settings = {"max_length": 9, "no_repeat_ngram_size": 1, "num_beams": 4}
    expected = their_text(bart, assets := save(tmp_path, bart, forced_eos_token_id=2, **settings))
    (assets / "generation_config.json").unlink()
    write_json(assets / "config.json", json.loads((assets / "config.json").read_text()) | settings)
    assert ours(tmp_path, bart).predict(text=PROMPT) == expected


def test_the_text_stops_at_the_last_position(tmp_path, gpt2):
    expected = their_text(gpt2, save(tmp_path, gpt2), max_length=64)
    predictor = ours(tmp_path, gpt2)
    with pytest.warns(UserWarning, match="limit of 64 tokens"):
        assert predictor.predict(text=PROMPT, max_new_tokens=10**12) == expected
    with pytest.raises(UsageError, match="takes 64 with its answer"):
        predictor.predict(text=PROMPT * 9)


@pytest.mark.parametrize("where", ["file", "settings", "list"])
def test_the_chat_template_is_rendered_alike(tmp_path, gpt2, where):
    assets = save(tmp_path, gpt2)
    named = [{"name": "tool_use", "template": "x"}, {"name": "default", "template": TEMPLATE}]
    template = {"file": "old", "settings": TEMPLATE, "list": named}[where]
    write_json(assets / "tokenizer_config.json", {"chat_template": template, "add_bos_token": True})
    if where == "file":
        (assets / "chat_template.jinja").write_text(TEMPLATE)
    expected = their_text(gpt2, assets, "<é>", max_new_tokens=12)
    assert ours(tmp_path, gpt2).predict(text="<é>", max_new_tokens=12) == expected


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("chat_template.jinja", "{{ messages.append(1) }}", "SecurityError"),
        ("chat_template.jinja", "{{ raise_exception('needs a system') }}", "needs a system"),
        ("chat_template.jinja", "{% if %}", "chat template fails"),
        ("generation_config.json", '{"eos_token_id": "end"}', "eos_token_id"),
        ("generation_config.json", '{"repetition_penalty": 0}', "repetition_penalty"),
    ],
)
def test_a_broken_file_is_explained(tmp_path, gpt2, file, content, message):
    (save(tmp_path, gpt2) / file).write_text(content)
    with pytest.raises(ZooError, match=message):
        ours(tmp_path, gpt2).predict(text=PROMPT)


def test_nan_is_no_token(tmp_path, gpt2):
    save(tmp_path, gpt2)
    hook = gpt2.lm_head.register_forward_hook(lambda module, inputs, logits: logits * torch.nan)
    with hook, pytest.raises(ZooError, match="NaN"):
        ours(tmp_path, gpt2).predict(text=PROMPT)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"text": ""}, "empty"),
        ({"text": "a", "max_new_tokens": 0}, "max_new_tokens is 0"),
        ({"text": "a", "labels": ["b"]}, "text-generation has no setting labels"),
        ({"image": "cat.png"}, "takes text for text-generation, and was given an image"),
    ],
)
def test_an_unsuitable_request_is_a_usage_error(tmp_path, gpt2, asked, message):
    save(tmp_path, gpt2)
    with pytest.raises(UsageError, match=message):
        ours(tmp_path, gpt2).predict(**asked)


def with_longrope(folder, gpt2, model_type):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [2.0, 4, 8, 16]}
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    shape |= {"num_attention_heads": 2, "initializer_range": 0.5, "max_position_embeddings": 256}
    original = seeded(
        "AutoModelForCausalLM",
        model_type,
        **{"vocab_size": gpt2.config.vocab_size, "pad_token_id": 1, **shape},
        original_max_position_embeddings=24,
        rope_parameters=rope | {"original_max_position_embeddings": 24},
    )
    assets = save(folder, gpt2)
    transformers.AutoTokenizer.from_pretrained(assets).save_pretrained(assets)
    original.config.save_pretrained(assets)
    return original


@pytest.mark.parametrize("model_type", ["phi3", "llama"])
@pytest.mark.parametrize("text", [PROMPT, PROMPT * 3], ids=["in the answer", "in the prompt"])
def test_text_that_crosses_the_switch_of_longrope(tmp_path, gpt2, monkeypatch, model_type, text):
    monkeypatch.setattr("zoo_plugins.tasks.generation.decoder._PROMPT_PART", 5)
    original = with_longrope(tmp_path, gpt2, model_type)
    expected = their_text(original, tmp_path / "assets", text, max_new_tokens=30)
    assert ours(tmp_path, original).predict(text=text, max_new_tokens=30) == expected


def test_a_graph_that_cannot_read_past_the_switch_at_once_stops_there(tmp_path, gpt2):
    original = with_longrope(tmp_path, gpt2, "phi3")
    with pytest.raises(UsageError, match="takes 25 with its answer"):
        ours(tmp_path, original, dims={"sequence": DimRange(1, 4)}).predict(text=PROMPT * 3)
