"""A backend that loads what an exporter wrote."""

import json
import sys

import numpy as np
import pytest

from support.command_line import install_plugin
from support.graphs import parse, save
from zoo import Zoo
from zoo._runtime import exports

# The format holds the sizes that it was given, and its runtime takes no others.
PLUGIN = """
import json, pathlib
from zoo.plugin import *

@hookimpl
def zoo_register_exporters():
    yield ExporterSpec(name="rigid", target="negator:Exporter", fixed_sizes=True)
    yield ExporterSpec(name="supple", target="negator:Exporter")

@hookimpl
def zoo_register_backends():
    for name in ("rigid", "supple"):
        yield BackendSpec(name=name, target="negator:Backend", exporter=name)
    yield BackendSpec(
        name="shipped", target="zoo_plugins.backends.ort.backend:CpuBackend", exporter="onnx"
    )

class Exporter:
    def export(self, request):
        sizes = json.dumps({dim: [size.low, size.high] for dim, size in request.dims.items()})
        with pathlib.Path(__file__).with_name("log").open("a") as log:
            print(sizes, file=log)
        (path := request.folder / "model.sizes").write_text(sizes)
        return path

class Backend:
    def load(self, model):
        return Session(json.loads(model.read_text()))

class Session:
    def __init__(self, sizes):
        self.sizes = sizes

    def run(self, inputs):
        for low, high in self.sizes.values():
            assert low <= len(inputs["x"]) <= (high or 1000)
        return {"y": -inputs["x"]}
"""


@pytest.fixture
def zoo(tmp_path, monkeypatch):
    install_plugin(tmp_path / "site", "negator", PLUGIN)
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.delitem(sys.modules, "negator", raising=False)
    zoo = Zoo(home=tmp_path / "home")
    graph = parse("g (float[rows] x) => (float[rows] y) { y = Neg (x) }")
    zoo.import_model(save(graph, tmp_path / "neg.onnx"), verify=False)
    return zoo


@pytest.fixture
def exported_for(zoo, tmp_path):
    """Runs these sizes in a new session, and gives the ranges that it had to export."""

    def run(backend, *sizes):
        (log := tmp_path / "site/log").write_text("")
        with zoo.session("neg", backend=backend) as session:
            for x in (np.arange(size, dtype=np.float32) for size in sizes):
                np.testing.assert_equal(session.run({"x": x})["y"], -x)
        return [json.loads(line)["rows"] for line in log.read_text().splitlines()]

    return run


def test_a_format_with_fixed_sizes_gets_those_of_the_inputs_once(exported_for):
    assert exported_for("rigid", 2, 5, 2) == [[2, 2], [5, 5]]
    assert exported_for("rigid", 5, 7, 2, 9, 5) == [[7, 7], [9, 9]]


def test_another_format_is_exported_once_for_all_sizes(exported_for):
    assert exported_for("supple", 2, 5) == [[0, None]]
    assert exported_for("supple", 9) == []


def test_a_damaged_export_is_written_again(exported_for, tmp_path):
    exported_for("rigid", 2)
    (kept,) = tmp_path.glob("home/cache/exports/*/files/model.sizes")
    kept.write_text("{}")
    assert exported_for("rigid", 2) == [[2, 2]]


def test_an_edited_exporter_runs_again(exported_for, tmp_path):
    exported_for("rigid", 2)
    (tmp_path / "site/negator.py").write_text(PLUGIN + "# mended")
    assert exported_for("rigid", 2) == [[2, 2]]


def test_only_so_many_sizes_are_kept(exported_for, monkeypatch):
    monkeypatch.setattr(exports, "_MOST_KEPT", 2)
    exported_for("rigid", 1, 2, 3)
    assert exported_for("rigid", 1, 2, 3) == [[3, 3]]


def test_the_exports_go_with_their_model(zoo, exported_for, tmp_path):
    exported_for("rigid", 2)
    zoo.remove_unused()
    assert len(list(tmp_path.glob("home/cache/exports/*"))) == 1
    zoo.remove("neg")
    zoo.remove_unused()
    assert not list(tmp_path.glob("home/cache/exports/*"))


def test_a_worker_and_a_session_share_the_export_of_a_real_format(zoo, exported_for, tmp_path):
    with zoo.session("neg", backend="shipped", isolated=True) as session:
        np.testing.assert_equal(session.run({"x": np.ones(3, np.float32)})["y"], [-1, -1, -1])
    exported_for("shipped", 1, 4)
    assert len(list(tmp_path.glob("home/cache/exports/*/files/model.onnx"))) == 1
