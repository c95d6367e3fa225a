import json
import os
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from onnx import TensorProto, helper

from support.graphs import save
from support.hub import LoopbackHub
from zoo import Zoo
from zoo._cli.main import run
from zoo._cli.terminal import show_json, table

# What a terminal takes as: set the title, clear the screen, and write from right to left.
ODD = "y\x1b]0;title\x07\x9b2J\u202e\r"


def identity(output):
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, [1]) for n in ("x", output))
    graph = helper.make_graph([helper.make_node("Identity", ["x"], [output])], "g", [x], [y])
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    place = tmp_path_factory.mktemp("odd")
    path = save(identity(ODD), place / ("long-" * 30) / "model.onnx")
    Zoo(home=place / "home").import_model(path, name="odd")
    np.savez(place / "in.npz", x=[1])
    np.savez(place / "wrong.npz", **{ODD: [1], ODD * 2: [1]})
    return place


@pytest.fixture
def printed(place, monkeypatch, capsys):
    monkeypatch.setenv("ZOO_HOME", str(place / "home"))
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.chdir(place)

    def printed(line):
        run(line.split())
        return "".join(capsys.readouterr())

    return printed


@pytest.mark.parametrize(
    "line",
    ["show odd", "show odd --json", "run odd --inputs in.npz", "run odd --inputs wrong.npz"],
)
def test_control_characters_are_spelt_out(printed, line):
    text = printed(line)
    assert "]0;title" in text
    assert text.replace("\n", "").isprintable()


def test_json_keeps_the_names_as_they_are(printed):
    assert json.loads(printed("show odd --json"))["graphs"][0]["outputs"][0]["name"] == ODD


@pytest.mark.parametrize("line", ["list", "plugins", "backends"])
def test_tables_fit_80_columns(printed, line):
    # A command stays on one line, to be pasted, and npm's has a path in it.
    lines = [each for each in printed(line).splitlines() if "npm install" not in each]
    assert 20 < max(map(len, lines)) <= 80


def test_wide_characters_count_twice(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    line = table(["NAME", "STATUS"], [["模" * 60, "stored"]])[1]
    assert len(line) + line.count("模") == 80


def test_json_holds_every_kind_of_array(capsys):
    show_json([np.float16([0.5, np.nan]), np.complex64([1 + 2j]), np.array(["a"], object)])
    assert json.loads(capsys.readouterr().out) == [[0.5, None], [[1, 2]], ["a"]]


def test_a_terminal_shows_a_download_and_gets_its_cursor_back(tmp_path):
    pty = pytest.importorskip("pty")
    model = identity("y")
    model.doc_string = "x" * 3_000_000
    screen, theirs = pty.openpty()
    with LoopbackHub() as hub:
        hub.publish("acme/tiny", {"model.onnx": model.SerializeToString()})
        with subprocess.Popen(
            [sys.executable, "-m", "zoo", "import", "acme/tiny", "--no-verify"],
            env=os.environ | hub.environment(tmp_path) | {"TERM": "xterm", "COLUMNS": "80"},
            stdout=theirs,
            stderr=theirs,
        ) as command:
            os.close(theirs)
            shown = b""
            with suppress(OSError):  # Linux ends a terminal's output with EIO.
                while chunk := os.read(screen, 4096):
                    shown += chunk
    os.close(screen)
    assert command.returncode == 0, shown
    assert b"ownloading model.onnx" in shown
    assert b" of 3.0 MB" in shown
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l")
