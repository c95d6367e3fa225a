"""The manual's commands and Python examples run, page by page.

The pages for plugin authors have tests of their own, which install their code.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from support.npm import require_npm
from zoo._cli.main import cli

ROOT = Path(__file__).parents[2]
PAGES = {
    path.relative_to(ROOT).as_posix(): path
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if "plugin" not in path.relative_to(ROOT).as_posix()
}

# Commands that hold one of these are only parsed.
NOT_RUN = {
    r"https://example\.": "there is no such server",
    r"cuda": "it needs a GPU",
    r"coverage operators( --backend \w+ .*)?$": "the whole suite takes minutes",
    r"--cluster": "the cluster's tests start one",
    r"coverage merge": "its reports come from other machines",
    r"run resnet-50": "there is no stand-in for it",
    r"import nets.py|export unet": "the module importer's tests write such a file",
    r"smolvlm|siglip": "their imports take minutes, and seeded ones have tests of their own",
    r"SmolLM2": "its int4 takes minutes, and the genai exporter's tests do this to a seeded one",
    r"import mxnet": "MXNet needs an older numpy",
}
EXITS_WITH_1 = "zoo diff fused/model.onnx"
WITH_A_PROJECT = ("docs/guide/projects.md", "docs/guide/large-zoos.md")
PRELUDE = "import numpy\nfrom zoo import Zoo\nzoo = Zoo()\n"


def examples_of(page):
    """Each Python block, and each command line that calls zoo, without its comment."""
    text = page.read_text(encoding="utf-8")
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if language == "python":
            yield "python", code
        elif language in ("sh", "console"):
            prompt = r"\$ " if language == "console" else ""
            for line in re.findall(f"^{prompt}(zoo .*)", code.replace("\\\n", ""), re.MULTILINE):
                yield "sh", re.sub(r"\s+# .*", "", line)


def parse(command_line):
    command, words = cli, shlex.split(command_line)[1:]
    while isinstance(command, click.Group):
        command = command.commands[words.pop(0)]
    command.make_context("zoo", words)


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if any(examples_of(page))])
def test_the_examples_run(name, stand_ins, write_files):
    project, env_for = stand_ins
    examples = list(examples_of(PAGES[name]))
    (folder := project / name.replace("/", "-")).mkdir()
    mentioned = " ".join(code for _, code in examples)
    env = os.environ | env_for(f"{name} {mentioned}")
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    if name in WITH_A_PROJECT:
        (folder / "zoo.yaml").write_text("models:\n  distilbert-sst2: ./entry.onnx\n")
        env["ZOO_HOME"], mentioned = str(folder / "store"), f"{mentioned} entry.onnx"
    write_files(folder, mentioned)
    for language, code in examples:
        if any(re.search(pattern, code) for pattern in NOT_RUN):
            parse(code) if language == "sh" else compile(code, name, "exec")
            continue
        if "--backend onnxruntime-web" in code:
            require_npm("onnxruntime-web")
        command = ["bash", "-c", code] if language == "sh" else ["python", "-c", PRELUDE + code]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == code.startswith(EXITS_WITH_1), f"{code}\n{done.stderr}"
