"""Installing zoo into an environment of its own, and doing its main job there."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = {
    name: requirements
    for name, requirements in PROJECT["optional-dependencies"].items()
    if name not in ("all", "dev")
}
UV = (sys.executable, "-m", "uv")
MODEL = "all-MiniLM-L6-v2"


def call(*command):
    """Run a command that cannot see the checkout's code. Gives what it printed."""
    hidden = ("PYTHONPATH", "PYTHONPYCACHEPREFIX", "VIRTUAL_ENV")
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=environment, timeout=900
    )
    assert done.returncode == 0, f"{command}: exit {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout


def floors(requirements):
    """`name==version` for each `name>=version`, so that a floor which cannot be installed fails."""
    for requirement in map(Requirement, requirements):
        (floor,) = (one.version for one in requirement.specifier if one.operator == ">=")
        yield f"{requirement.name}=={floor}"


class Installation:
    def __init__(self, folder):
        call(*UV, "venv", "--python", os.environ.get("ZOO_TEST_PYTHON", sys.executable), folder)
        self.folder = folder
        self.python = folder / "bin" / "python"
        self.site = next(folder.glob("lib/python*/site-packages"))

    def install(self, *requirements, pins=(), link_mode="hardlink"):
        """Hard links are uv's way, and far quicker. Nothing here may change an installed file."""
        constraints = self.folder / "pins.txt"
        constraints.write_text("\n".join(pins))
        options = ["--python", self.python, "--link-mode", link_mode, "--constraints", constraints]
        call(*UV, "pip", "install", *options, *requirements)

    def borrow(self, name):
        """Take a large distribution from the tests' environment. Gives the pin that keeps it."""
        found = importlib.metadata.distribution(name)
        for top in {file.parts[0] for file in found.files} - {".."}:
            if top.endswith(".dist-info"):
                shutil.copytree(found.locate_file(top), self.site / top)
            else:
                (self.site / top).symlink_to(found.locate_file(top))
        return f"{name}=={found.version}"

    def has(self, name):
        return any(importlib.metadata.distributions(name=name, path=[str(self.site)]))

    def zoo(self, *arguments):
        return json.loads(call(self.folder / "bin" / "zoo", *arguments, "--json"))

    def pytest(self, *tests):
        """Run tests from the checkout against what is installed here."""
        return call(self.python, "-m", "pytest", "-p", "no:cacheprovider", "-m", "not hub", *tests)


def check_main_job(installation):
    """List the built-in catalogue, then import, prove, run and report on a model from it."""
    zoo = installation.zoo
    assert not installation.has("torch")
    assert MODEL in [model["name"] for model in zoo("list")["models"]]

    (model,) = zoo("import", MODEL, "--locked")["models"]
    assert model["verification"]["status"] == "verified"
    assert "transformers" in model["verification"]["reference"]

    texts = ["That is a happy person", "That is a very happy person", "Today is a sunny day"]
    result = zoo("run", MODEL, *(word for text in texts for word in ("--text", text)))["result"]
    # The similarities that sentence-transformers gives.
    assert [round(found["score"], 2) for found in result] == [0.94, 0.26]

    report = zoo("coverage", "report", MODEL, "--backend", "onnxruntime", "-o", "report.html")
    assert report["models"][0]["results"]["onnxruntime"]["status"] == "ok"
    page = Path("report.html").read_text(encoding="utf-8")
    assert MODEL in page and "<style" in page and "<script" in page
