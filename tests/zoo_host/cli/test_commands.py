"""What holds for every command: help, JSON and exit codes."""

import json
import shlex

import click
import numpy as np
import pytest

from support.acme import install_acme, save_difference
from support.command_line import zoo
from zoo import Zoo
from zoo._cli.main import cli, run


def commands(group, path=()):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


COMMANDS = dict(commands(cli))
WORKING = {
    "list": ("", "models"),
    "import": ("difference.onnx", "models"),
    "show": ("difference", "graphs"),
    "run": ("difference --inputs in.npz --backend acme", "result"),
    "verify": ("--all", "models"),
    "coverage report": ("difference --backend onnxruntime", "operators"),
    "coverage operators": ("Det --backend onnxruntime", "operators"),
    "coverage merge": ("saved.json", "backends"),
    "diff": ("difference --backend onnxruntime", "diverged"),
    "compare": ("difference --backend reference --data in.npz", "agreement"),
    "export": ("difference -o out", "files"),
    "tune": ("difference --backend onnxruntime", "trials"),
    "bench": ("difference", "results"),
    "lock": ("", "models"),
    "remove": ("--unused", "removed"),
    "backends": ("", "backends"),
    "plugins": ("", "plugins"),
}


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    place = tmp_path_factory.mktemp("project")
    Zoo(home=place / "home").import_model(save_difference(place))
    (place / "zoo.yaml").write_text("models:\n  difference: ./difference.onnx\n")
    (place / "saved.json").write_text(
        '{"format": 1, "backends": [], "models": [], "operators": []}'
    )
    np.savez(place / "in.npz", b=np.int32([[1, 1]]), a=np.float64([[13, 0.5]]))
    np.savez(place / "wrong.npz", a=[[1, 1]], c=[[1, 1]])
    return place


@pytest.fixture(scope="module")
def beside_acme(place):
    """Runs a command with a plugin installed that prints in every way it can."""
    env = install_acme(place / "site") | {"ZOO_HOME": str(place / "home")}
    return lambda line, expect=0: zoo(*line.split(), cwd=place, env=env, expect=expect)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples_that_parse(name, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert run([*name.split(), "--help"]) == 0
    lines = capsys.readouterr().out.splitlines()
    examples = [line for line in lines if line.strip().startswith(f"zoo {name}")]
    assert examples
    assert max(map(len, lines)) <= 80
    for example in examples:
        COMMANDS[name].make_context(name, shlex.split(example)[1 + len(name.split()) :])


@pytest.mark.parametrize("name", COMMANDS)
def test_json_is_all_that_stdout_holds(name, beside_acme):
    arguments, key = WORKING[name]
    assert key in beside_acme(f"{name} {arguments} --json").json


@pytest.mark.parametrize("name", [*COMMANDS, "nonsense"])
def test_wrong_usage_is_exit_2_with_json(name, capsys):
    assert run([*name.split(), "--json", "--nonsense"]) == 2
    assert set(json.loads(capsys.readouterr().out)["error"]) == {"message", "hint"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("show absent", "absent"),
        ("import ./absent.onnx", "absent.onnx"),
        ("run difference --inputs wrong.npz", "no input called c"),
        ("run difference --inputs in.npz --backend acme:fault=segfault", "SIGSEGV"),
        ("run difference --inputs in.npz --backend acme:fault=abort", "kernel 7"),
        ("run difference --inputs in.npz --backend acme:fault=hang --timeout 1", "timed out"),
    ],
)
def test_what_cannot_be_done_is_exit_3(beside_acme, line, message):
    done = beside_acme(f"{line} --json", expect=3)
    assert message in done.json["error"]["message"]
    assert f"hint: {done.json['error']['hint']}" in done.err


def test_a_mismatch_is_exit_1(beside_acme):
    done = beside_acme("verify difference --backend acme:offset=1 --json", expect=1)
    assert done.json["models"][0]["verification"]["status"] == "failed"


def test_a_bug_is_exit_3_and_no_failed_check(capsys, monkeypatch):
    monkeypatch.setattr(Zoo, "list_models", lambda self: 1 / 0)
    assert run(["list", "--json"]) == 3
    assert "ZeroDivisionError" in json.loads(capsys.readouterr().out)["error"]["message"]


def test_inputs_bind_by_name_and_outputs_are_written(beside_acme, place):
    done = beside_acme("run difference --inputs in.npz --output new/out.npz --json")
    assert done.json["result"] == {"y": [[12, -0.5]]}
    with np.load(place / "new/out.npz") as written:
        np.testing.assert_array_equal(written["y"], np.float32([[12, -0.5]]), strict=True)


def test_list_imports_nothing_heavy_and_no_plugin(place):
    env = install_acme(place / "site") | {"ZOO_HOME": str(place / "home")}
    done = zoo("list", env=env | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.split("|")[-1].strip().split(".")[0] for line in done.err.splitlines()}
    heavy = {"numpy", "onnx", "onnx_ir", "onnxruntime", "huggingface_hub", "rich"}
    assert "difference" in done.out
    assert "click" in imported
    assert not imported & {*heavy, "zoo_plugins", "zoo_importers", "acme"}
