"""The coreml backend. No test has a Mac, so the evaluator stands in for Apple's runtime."""

import platform
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from support.command_line import hide_modules, zoo
from support.graphs import parse, save
from zoo._plugins.choice import choose
from zoo._runtime.backend import Runtime
from zoo._types.specs import BackendSpec
from zoo.plugin import ZooError, load_graph
from zoo_coreml.evaluation import evaluate
from zoo_coreml.library import coremltools
from zoo_plugins.backends.coreml_runtime.session import CoreMLSession
from zoo_plugins.exporters.coreml.metadata import write_outputs

GRAPH = """
    g (float[2] "x:0", int64[2] ids, bool on) => (float[2] "y/0", int64[2] next, bool still) {
        "y/0" = Relu ("x:0")
        next = Add (ids, ids)
        still = Not (on)
    }"""
INPUTS = {"x:0": np.array([-1, 2], np.float32), "ids": np.array([3, 4]), "on": np.array(False)}


@pytest.fixture
def graph(tmp_path):
    return save(parse(GRAPH), tmp_path / "model.onnx")


@pytest.fixture
def mac(monkeypatch):
    """The models that were loaded, on a machine that says it is a Mac."""
    if not find_spec("coremltools"):
        pytest.skip("coremltools is not installed")
    loaded = []

    class StandIn:
        def __init__(self, path, compute_units):
            self.units, self.spec = compute_units, coremltools().utils.load_spec(path)
            self.session = evaluate(Path(path))
            loaded.append(self)

        def get_spec(self):
            return self.spec

        def predict(self, data):
            assert set(data) == {feature.name for feature in self.spec.description.input}
            assert all(x.ndim and x.dtype in (np.float32, np.int32) for x in data.values())
            for feature in self.spec.description.input:
                ranges = feature.type.multiArrayType.shapeRange.sizeRanges
                for size, valid in zip(data[feature.name].shape, ranges, strict=False):
                    assert 1 <= valid.lowerBound <= size <= valid.upperBound
            return self.session.run(data)

    library = SimpleNamespace(
        ComputeUnit=coremltools().ComputeUnit, models=SimpleNamespace(MLModel=StandIn)
    )
    system = SimpleNamespace(system=lambda: "Darwin", mac_ver=lambda: ("15.1", (), "arm64"))
    monkeypatch.setattr("zoo_plugins.backends.coreml_runtime.backend.coremltools", lambda: library)
    monkeypatch.setattr("zoo_plugins.backends.coreml_runtime.backend.platform", system)
    return loaded


def test_on_a_mac_the_exported_package_runs_under_the_names_of_the_graph(mac, graph):
    runtime = Runtime(choose(BackendSpec, "coreml:units=cpu_and_ne"))
    with runtime.load(graph) as session:
        outputs = session.run(INPUTS)
        with pytest.raises(ZooError, match="ids holds 2147483648"):
            session.run(INPUTS | {"ids": np.array([1, 2**31])})
        with pytest.raises(ZooError, match="no value was given for the input ids, on"):
            session.run({"x:0": INPUTS["x:0"]})
        with pytest.raises(ZooError, match="no input called other"):
            session.run(INPUTS | {"other": np.ones(1), "past": np.ones(0)})
    found = {name: np.ravel(value).tolist() for name, value in outputs.items()}
    assert found == {"y/0": [0, 2], "next": [6, 8], "still": [True]}
    assert (runtime.version, runtime.device) == ("15.1", "cpu_and_ne")
    assert [model.units.name for model in mac] == ["CPU_AND_NE"]


def test_an_empty_cache_and_a_long_input_get_packages_that_take_them(mac, tmp_path):
    text = """g (float[1, new] x, float[1, old] past) => (float[1, new] y, float[1, all] present) {
        y = Relu (x)  present = Concat <axis = 1> (past, x)
    }"""
    path, past = save(parse(text), tmp_path / "model.onnx"), np.zeros((1, 0), np.float32)
    with Runtime(choose(BackendSpec, "coreml")).load(path) as session:
        for length in (3, 1, 1, 160_000):
            x = np.arange(length, dtype=np.float32)[None]
            present = session.run({"x": x, "past": past})["present"]
            np.testing.assert_array_equal(present, np.hstack([past, x]))
            past = present
    assert len(mac) == 3


def test_outputs_get_back_the_types_and_ranks_that_the_package_records(mac, graph):
    with Runtime(choose(BackendSpec, "coreml")).load(graph):
        [model] = mac
    write_outputs(load_graph(graph).graph.outputs, model.spec.description.metadata.userDefined)
    outputs = CoreMLSession(model).run(INPUTS)
    assert {name: (value.dtype, value.shape) for name, value in outputs.items()} == {
        "y/0": (np.float32, (2,)),
        "next": (np.int64, (2,)),
        "still": (bool, ()),
    }


@pytest.mark.skipif(platform.system() == "Darwin", reason="Core ML is here")
def test_elsewhere_it_is_unavailable_and_needs_no_coremltools_to_say_so(graph, tmp_path):
    env = hide_modules(tmp_path / "site", "coremltools")
    report = zoo(
        "coverage", "report", graph, "--backend", "coreml", "--json", env=env, expect=1
    ).json
    result = report["models"][0]["results"]["coreml"]
    assert result["status"] == "unavailable"
    assert "only on macOS" in result["detail"]
