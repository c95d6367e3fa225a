"""Pressing Tab, in a real bash on a terminal."""

import os
import pty
import select
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.command_line import hide_modules, install_plugin, zoo

FORMAT_1 = Path(__file__).parents[2] / "formats" / "1"
NOISY_PLUGIN = """
    from zoo.plugin import BackendSpec, hookimpl

    print("plain,loading acme")

    @hookimpl
    def zoo_register_backends():
        yield BackendSpec(name="acme-npu", target="acme:Backend")
"""
MANIFEST = "models: {mine: ./mine.onnx}"


@pytest.fixture
def environment(tmp_path, own_store):
    """A store with `affine` and its variants, a project, a plugin, and no numpy."""
    shutil.copytree(FORMAT_1 / "store", own_store, dirs_exist_ok=True)
    (own_store / "models" / "damaged.json").write_text("{")
    Path("zoo.yaml").write_text(MANIFEST)
    Path("photo of a cat.png").touch()
    Path("pictures").mkdir()
    install_plugin(tmp_path, "acme", NOISY_PLUGIN)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return hide_modules(tmp_path, "numpy") | {"PATH": path, "TERM": "dumb", "HISTFILE": ""}


def completed_by_bash(lines, environment):
    """Each line after a Tab at its end. Ctrl-T is bound to print the line and clear it."""
    ours, theirs = pty.openpty()
    bash = subprocess.Popen(
        ["bash", "--norc", "--noprofile", "-i"],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env=os.environ | environment | {"PS1": "", "INPUTRC": os.devnull},
        start_new_session=True,
    )
    keys = [
        'eval "$(_ZOO_COMPLETE=bash_source zoo)"\n',
        """bind -x '"\\C-t": echo "$READLINE_LINE" >> lines; READLINE_LINE='\n""",
        *(f"{line}\t\x14" for line in lines),
        "exit\n",
    ]
    try:
        os.write(ours, "".join(keys).encode())
        while bash.poll() is None:
            if select.select([ours], [], [], 0.1)[0]:
                os.read(ours, 4096)
    finally:
        bash.kill()
        os.close(ours)
        os.close(theirs)
    return dict(zip(lines, Path("lines").read_text().splitlines(), strict=True))


@pytest.mark.skipif(sys.platform != "linux", reason="needs bash 4.4")
def test_tab_finishes_the_word_in_bash(environment):
    rests = {
        "zoo coverage rep": "ort ",
        "zoo run aff": "ine",
        "zoo run affine:i": "nt8 ",
        "zoo bench affine:int8 'affine:t": "uned' ",
        "zoo run all-Mini": "",
        "zoo import all-mpnet": "-base-v2 ",
        "zoo import dslim/": "bert-base-NER ",
        "zoo lock m": "ine ",
        "zoo run affine:int8 --backend=ac": "me-npu ",
        "zoo import x --pass inline": "-functions ",
        "zoo import x --importer torchs": "cript ",
        "zoo import x --task fill": "-mask ",
        "zoo coverage report --format h": "tml ",
        "zoo run affine --image ph": "oto\\ of\\ a\\ cat.png ",
        "zoo export affine -o p": "ictures/",
        "zoo run affine --text ph": "",
    }
    expected = {line: line + rest for line, rest in rests.items()}
    assert completed_by_bash(list(rests), environment) == expected


@pytest.mark.parametrize(
    ("shell", "word", "expected"),
    [("zsh", "2", "plain\naffine:int8\n_\n"), ("fish", "affine:i", "plain,affine:int8\n")],
)
def test_a_broken_project_hides_no_stored_model_and_prints_nothing(
    shell, word, expected, environment
):
    Path("zoo.yaml").write_text("models: [")
    asked = {"_ZOO_COMPLETE": f"{shell}_complete", "COMP_WORDS": "zoo import affine:i"}
    done = zoo(env=environment | asked | {"COMP_CWORD": word})
    assert done.out.startswith(expected)
    assert done.err == ""


def test_zsh_keeps_the_flag_before_an_equals_sign(environment):
    asked = {"_ZOO_COMPLETE": "zsh_complete", "COMP_WORDS": "zoo verify --backend=ac"}
    done = zoo(env=environment | asked | {"COMP_CWORD": "2"})
    assert (done.out, done.err) == ("plain\n--backend=acme-npu\n_\n", "")
