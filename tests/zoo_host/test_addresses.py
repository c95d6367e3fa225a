"""No secret of an address is shown, and addresses that differ in one stay apart."""

import shlex
from pathlib import Path

import pytest

from zoo import ZooError
from zoo._base.addresses import masked, scrubbed, watch_for, without_secrets_of
from zoo._base.events import Event, emit, listening
from zoo._cli.main import run

SECRET_ADDRESSES = [
    "https://hush:hush@a.test/m.onnx",
    "https://hush@a.test/m.onnx",
    "https://me:hush/hush#hush@a.test/m.onnx",
    "https://me@b.test:hush@hush@a.test/m.onnx",
    "https://a.test/m.onnx?anything=hush&hush#sha256=ab",
    "https://a.test/m.onnx?a='hush hush'",
    "https://me:hush hush@a.test/m.onnx",
    "https://a.test/x;id=hush/m.onnx;hush",
    "http://[::1]:80?a=hush",
    "ftp://hush:hush@a.test/m.onnx",
    "git+ssh://hush@a.test/m?a=hush",
    "vault:box/m?a=hush",
    "cache::s3://me:hush@bucket/m",
    "hf://me:hush@org/name?token=hush",
]


@pytest.mark.parametrize("address", SECRET_ADDRESSES)
def test_no_secret_is_left_however_the_address_is_quoted(address):
    watch_for(address)
    prose = f"{address}: no {address!r} ({address}), run `zoo {shlex.quote(address)}` in "
    assert "hush" not in masked(address) + scrubbed(prose + str(Path("/top", address)))
    assert masked(masked(address)) == scrubbed(masked(address)) == masked(address)


@pytest.mark.parametrize(
    "text",
    [
        "./what?.onnx",
        "C:/a;b/m.onnx",
        "hf://gpt2@v2",
        "org/name@refs/pr/3",
        "https://cdn.test:8080/package@1.0/m.onnx#sha256=ab",
        "bert:int8@3fa4c1d0 on torch-cuda:tf32=1@2.8/NVIDIA H100",
        "x is float32[?,3]; did you mean https://a.test/m?",
    ],
)
def test_what_holds_no_secret_is_left_alone(text):
    assert masked(text) == scrubbed(text) == text


def test_each_query_is_a_source_of_its_own_and_a_password_is_not():
    ends = ["", "?key=a", "?key=b", "?author=a", ";key=a", ";key=b", ";key=a?key=a"]
    assert len({masked(f"https://a.test/get{end}") for end in ends}) == len(ends)
    assert masked("https://me:pw@a.test/get?key=a") == masked("https://a.test/get?key=a")
    assert masked("abfs://one@account/m") != masked("abfs://two@account/m")


@pytest.mark.parametrize(
    "said",
    ["url: /m.onnx?t=hush (Caused by", "a.test/m?hush", "proxy me:hush@10.0.0.1:3128 refuses"],
)
def test_an_error_hides_part_of_an_address_too(said):
    error = ZooError(said, said)
    assert "hush" not in f"{error} {error.message} {error.hint}"


def test_a_hint_says_once_that_its_command_lacks_the_secrets():
    hint = ZooError("", "run `zoo import https://me:hush@a.test/m`").hint
    assert hint == "run `zoo import https://a.test/m`, with the address in full"
    assert ZooError("", hint).hint == hint


def test_a_value_is_hidden_where_its_source_quotes_it_alone():
    said = without_secrets_of("x://me:a%2Fpass@a.test/m?v=1&k=hush", "a/pass, hush: 1 try left")
    assert said == "***, ***: 1 try left"


def test_a_models_answer_is_no_message():
    seen = []
    with listening(seen.append):
        for kind in ("text", "note"):
            emit(Event(kind, "https://a.test/?q=hush"))
    assert ["hush" in event.text for event in seen] == [True, False]


@pytest.mark.parametrize(
    "command",
    [
        "import ADDRESS other://a?t=hush",
        "import ./m.onnx --bundle ADDRESS",
        "import ./m.onnx --tokenizer=ADDRESS",
        "import ./m.onnx --cluster ADDRESS",
        "import ./m.onnx --name ADDRESS",
        "list --manifest ADDRESS",
        "list ADDRESS",
        "show ADDRESS",
        "verify ADDRESS other://a?t=hush",
        "remove ADDRESS",
        "export ADDRESS -o out",
        "coverage merge ADDRESS",
    ],
)
def test_no_command_echoes_a_secret(command, capfd, monkeypatch):
    monkeypatch.setenv("ZOO_DEBUG", "1")
    address = "nothing://me:hush@a.test/m.onnx;id=hush?a=hush hush"
    assert run([*(word.replace("ADDRESS", address) for word in command.split()), "--json"]) > 0
    out, err = capfd.readouterr()
    assert "error" in out
    assert "hush" not in out + err
