"""Messages, and the cache that a session keeps of them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.generation import transformers
from support.writers import PROMPT, ours, save, their_text
from zoo._base.errors import UsageError
from zoo._base.events import listening
from zoo._types.model import GraphInfo, TensorInfo
from zoo_plugins.tasks.generation import prefixes
from zoo_plugins.tasks.generation.chat import chat_prompt

TEMPLATE = """{% for each in messages %}{{ each.role[0] }}:{{ each.content | trim }}</s>{% endfor %}
{% if add_generation_prompt %}a:{% endif %}"""
SYSTEM, USER = {"role": "system", "content": PROMPT}, {"role": "user", "content": "a cat"}
REPLY = {"role": "assistant", "content": "the mat "}


@pytest.fixture
def assets(tmp_path, gpt2):
    (save(tmp_path, gpt2, max_new_tokens=6) / "chat_template.jinja").write_text(TEMPLATE)
    return tmp_path / "assets"


def their_reply(original, assets, messages, **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(assets)
    original.generation_config = transformers.GenerationConfig.from_pretrained(assets)
    way = "continue_final_message" if messages[-1] == REPLY else "add_generation_prompt"
    inputs = tokenizer.apply_chat_template(messages, return_tensors="pt", **{way: True})
    tokens = original.generate(**inputs, **options)[0, inputs["input_ids"].shape[1] :]
    return tokenizer.decode(tokens, skip_special_tokens=True)


@pytest.mark.parametrize(
    ("asked", "messages"),
    [
        ({"text": "a cat", "system": PROMPT}, [SYSTEM, USER]),
        ({"messages": [USER], "system": PROMPT}, [SYSTEM, USER]),
        ({"messages": [USER, REPLY, USER]}, [USER, REPLY, USER]),
        ({"messages": [USER, REPLY]}, [USER, REPLY]),
    ],
)
def test_messages_get_the_same_reply(tmp_path, gpt2, assets, asked, messages):
    assert ours(tmp_path, gpt2).predict(**asked) == their_reply(gpt2, assets, messages)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("'' + each.content", "a cat"),
        ("each.content | trim", "a cat"),
        ("each.content if each.content is string else ''", "a cat"),
        ("each.content | map(attribute='text') | join('|')", "a |cat"),
    ],
)
def test_parts_are_joined_for_a_template_that_reads_plain_text(tmp_path, content, expected):
    template = "{% for each in messages %}{{ " + content + " }}{% endfor %}"
    (tmp_path / "chat_template.jinja").write_text(template)
    parts = [{"type": "text", "text": text} for text in ("a ", "cat")]
    assert chat_prompt(tmp_path, {}, [USER | {"content": parts}]) == expected


def test_a_role_that_the_template_leaves_out_is_named(tmp_path):
    template = "{% for each in messages if each.role == 'user' %}{{ each.content }}{% endfor %}"
    (tmp_path / "chat_template.jinja").write_text(template)
    events = []
    with listening(events.append):
        assert chat_prompt(tmp_path, {}, [SYSTEM, USER]) == "a cat"
    assert len(events) == 1
    assert "whose role is system" in str(events[0])


def test_a_template_reads_the_users_variables(tmp_path, gpt2, assets):
    (assets / "chat_template.jinja").write_text(TEMPLATE + "{{ 'the mat' if hurry }}")
    plain = their_reply(gpt2, assets, [USER])
    found = ours(tmp_path, gpt2).predict(text="a cat", chat_template_kwargs={"hurry": True})
    (assets / "chat_template.jinja").write_text(TEMPLATE + "the mat")
    assert found == their_reply(gpt2, assets, [USER]) != plain


def test_a_raw_prompt_has_no_template(tmp_path, gpt2, assets):
    raw, templated = (ours(tmp_path, gpt2).predict(text=PROMPT, raw=r) for r in (True, False))
    (assets / "chat_template.jinja").unlink()
    assert raw == their_text(gpt2, assets) != templated
    with pytest.raises(UsageError, match="no chat template"):
        ours(tmp_path, gpt2).predict(text=PROMPT, system="Be brief.")


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"messages": []}, "one or more"),
        ({"messages": ["hello"]}, "message 1 has no role"),
        ({"messages": [USER, {"role": "user", "content": [{"type": "video"}]}]}, "2 is no text"),
        (
            {"messages": [USER, {"role": "user", "content": [{"type": "image"}]}]},
            "was given messages and an image",
        ),
        ({"messages": [USER], "text": "a"}, "both a text and messages"),
        ({"messages": [USER], "raw": True}, "no template"),
        ({"messages": [SYSTEM, USER], "system": "a"}, "system prompt already"),
    ],
)
def test_bad_messages_are_named(tmp_path, gpt2, assets, asked, message):
    with pytest.raises(UsageError, match=message):
        ours(tmp_path, gpt2).predict(**asked)


@pytest.mark.parametrize("beams", [1, 2])
def test_a_shared_beginning_is_read_once(tmp_path, gpt2, assets, beams):
    chats = [[SYSTEM, USER], [SYSTEM, USER, REPLY, USER], [SYSTEM, USER | {"content": "mat"}]] * 2
    expected = [their_reply(gpt2, assets, chat, num_beams=beams) for chat in chats]
    predictor, lengths = ours(tmp_path, gpt2), []

    def reply(chat):
        return predictor.predict(messages=chat, num_beams=beams)

    with gpt2.lm_head.register_forward_hook(lambda _, __, out: lengths.append(out.shape[1])):
        assert list(map(reply, chats[:3])) == expected[:3]
        whole, _, last = (length for length in lengths if length > 1)
        assert last <= whole - 16
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(reply, chats)) == expected


def kept(name="key", shape=("batch", "past"), precision=None):
    past, present = (f"{side}.0.{name}" for side in ("past_key_values", "present"))
    tensors = (TensorInfo(past, "float32", shape),), (TensorInfo(present, "float32"),)
    return prefixes.Prefixes(GraphInfo("model", "", *tensors, precision=precision)), past


def test_a_state_is_never_cut():
    store, name = kept("conv_state", ("batch", 40))
    store.keep(np.arange(40), {name: np.ones((1, 40))}, 30)
    assert store.longest(np.r_[:39, 99, 99])[0] == 0
    assert store.longest(np.arange(50))[0] == 40


def test_in_low_precision_only_whole_parts_of_a_prompt_are_used_again():
    store, name = kept(precision="float16")
    store.keep(np.arange(200), {name: np.arange(200.0)[None]}, 150)
    assert [store.longest(np.arange(length))[0] for length in (100, 300)] == [64, 128]


def test_the_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(prefixes, "_MOST_BYTES", 400)
    store, name = kept()
    for first in (0, 1000):
        store.keep(first + np.arange(150), {name: np.ones((1, 150), np.float32)}, 150)
    assert [store.longest(first + np.arange(200))[0] for first in (0, 1000)] == [0, 100]
