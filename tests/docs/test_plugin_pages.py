"""The pages for plugin authors: their code and commands work, and their reference is whole."""

import dataclasses
import importlib
import os
import subprocess
import sys

import numpy as np
import pytest

from support.graphs import parse, save
from support.plugin_pages import DOCS, Reader, commands_of, files_of
from zoo import Zoo, ZooError, graph, plugin

EXAMPLE = DOCS.parent / "plugins" / "example"
DESCRIBED = {
    "sources": ("SourceSpec", "Source", "Location", "Snapshot", "FileInfo"),
    "importers": (
        *("ImporterSpec", "Importer", "ImportRequest"),
        *("Plan", "Decline", "Conversion", "Graph"),
    ),
    "passes": ("PassSpec",),
    "backends": ("BackendSpec", "Backend", "Session"),
    "exporters": (
        "ExporterSpec",
        "Exporter",
        "ExportRequest",
        "FolderExporter",
        "FolderRequest",
        "Layout",
    ),
    "tasks": ("TaskSpec", "Task", "Item", "TaskContext", "Samples", "Batch"),
}


def test_the_tutorial_shows_the_files_of_the_example():
    paths = [*EXAMPLE.glob("*.py"), *EXAMPLE.glob("*/*.py"), EXAMPLE / "pyproject.toml"]
    files = {path.relative_to(EXAMPLE).as_posix(): path.read_text() for path in paths}
    assert files_of("guide/writing-a-plugin.md") == files


def test_the_tutorial_can_be_followed(tmp_path):
    # `make example` installs those same files with pip, and runs their tests.
    Reader("guide/writing-a-plugin.md", tmp_path).follow(skip="pytest -q")


@pytest.mark.parametrize("kind", [*DESCRIBED, "executables"])
def test_the_example_of_a_page_conforms_and_works(kind, tmp_path):
    reader = Reader(f"reference/plugins/{kind}.md", tmp_path)
    assert "pytest -q" in dict(commands_of(reader.page))
    reader.install()
    reader.follow()


@pytest.mark.parametrize("kind", DESCRIBED)
def test_a_page_names_every_field_and_method(kind):
    reference = (DOCS / f"reference/plugins/{kind}.md").read_text().partition("## Reference")[2]
    common = {"name", "target", "description", "requires"}
    for described in (getattr(plugin, name) for name in DESCRIBED[kind]):
        if dataclasses.is_dataclass(described):
            names = {field.name for field in dataclasses.fields(described) if field.repr} - common
        else:
            names = {name for name in vars(described) if not name.startswith("_")}
        assert not [name for name in names if f"`{name}" not in reference], described


def test_the_page_of_the_graph_kit_works_and_has_every_name(tmp_path):
    Reader("reference/plugins/graphs.md", tmp_path).follow()
    with Zoo().session(Zoo().import_model(tmp_path / "plugin/layer.onnx")) as session:
        y = session.run({"x": np.array([[1, 1]], np.float32)})["y"]
    np.testing.assert_allclose(y, [[0.5, -0.5]])
    page = (DOCS / "reference/plugins/graphs.md").read_text()
    assert not [name for name in graph.__all__ if f"`{name}(" not in page]


# It loads anything, and what it does on a run depends on the operator.
FAULTY = """#!/bin/sh
[ "$1" = --version ] && echo 2.5 && exit
echo $$ >> "$0.pids"
echo ok
while read folder; do
    grep -q Sinh "$1" && echo "no kernel for Sinh" >&2 && echo error && continue
    grep -q Cosh "$1" && echo "index out of bounds" >&2 && kill -SEGV $$
    grep -q Atanh "$1" && exec sleep 600
    echo ok
done
"""


@pytest.fixture
def program(tmp_path, monkeypatch):
    """A faulty program behind the wrapper of executables.md."""
    reader = Reader("reference/plugins/executables.md", tmp_path)
    reader.install()
    for folder in reader.env["PYTHONPATH"].split(os.pathsep):
        monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, "acme_zoo", raising=False)
    path = tmp_path / "faulty"
    path.write_text(FAULTY)
    path.chmod(0o755)
    yield path
    sys.modules.pop("acme_zoo", None)


def one_node(operator):
    graph = parse(f"g (float[2] x) => (float[2] y) {{ y = {operator} (x) }}")
    return save(graph, f"{operator}.onnx")


def survivors(program):
    started = ",".join(program.with_suffix(".pids").read_text().split())
    states = subprocess.run(["ps", "-o", "stat=", "-p", started], capture_output=True, text=True)
    return [state for state in states.stdout.split() if not state.startswith("Z")]


@pytest.mark.parametrize(
    ("operator", "status", "detail"),
    [
        ("Sinh", "unsupported", "no kernel for Sinh"),
        ("Cosh", "crashed", "(Segmentation fault) index out of bounds"),
    ],
)
def test_the_failure_of_a_program_is_reported_in_its_words(program, operator, status, detail):
    diff = Zoo().diff(one_node(operator), backend=f"acme:program={program}")
    assert diff.status == status
    assert detail in diff.detail
    assert not survivors(program)


def test_a_program_tells_its_version_or_is_unavailable(program):
    backend = importlib.import_module("acme_zoo").Backend
    assert backend(str(program)).version == "2.5"
    with pytest.raises(plugin.Unavailable, match="no-such-program is not installed"):
        backend("no-such-program")


def test_a_program_that_hangs_goes_with_its_worker(program):
    model = Zoo().import_model(one_node("Atanh"), verify=False)
    hasty = Zoo(timeout=4)
    with (
        hasty.session(model, backend=f"acme:program={program}", isolated=True) as session,
        pytest.raises(ZooError, match="4 s"),
    ):
        session.run({"x": np.zeros(2, np.float32)})
    assert not survivors(program)
