"""Every built-in plugin passes the suite that third parties are held to."""

import os

import pytest

import zoo_importers
import zoo_plugins.backends
import zoo_plugins.exporters
import zoo_plugins.passes
import zoo_plugins.sources
from support.acme import save_difference
from support.checkpoints import save_checkpoint
from support.hub import LoopbackHub
from support.mxnet_files import write_model
from support.pass_samples import SAMPLES
from zoo.testing import BackendSuite, ExporterSuite, ImporterSuite, PassSuite, SourceSuite

PASSES = {text.partition(":")[0]: text for text in SAMPLES}


def each(specs):
    return pytest.fixture(params=[spec.name for spec in specs])


class TestBackends(BackendSuite):
    @each(zoo_plugins.backends.zoo_register_backends())
    def sample(self, request):
        self.name = request.param


class TestExporters(ExporterSuite):
    @each(zoo_plugins.exporters.zoo_register_exporters())
    def sample(self, request):
        self.name = request.param


class TestPasses(PassSuite):
    @each(zoo_plugins.passes.zoo_register_passes())
    def sample(self, request):
        self.name = PASSES[request.param]
        return SAMPLES[self.name]()


def torchscript(folder):
    torch = pytest.importorskip("torch")
    from support.torch_archives import traced

    torch.manual_seed(0)
    return traced(torch.nn.Linear(3, 2), torch.ones(2, 3), path=folder / "model.pt")


def coreml(folder):
    pytest.importorskip("coremltools")
    from support.coreml_tables import DOUBLE, array, message, model

    line = {"weights": [{"value": [1, 2]}], "offset": [3]}
    spec = message(model("glmRegressor", {"x": array(2)}, {"y": DOUBLE}, **line))
    (folder / "line.mlmodel").write_bytes(spec.SerializeToString())
    return folder / "line.mlmodel"


def mxnet(folder):
    layers = [("fc", "FullyConnected", "data w", {"num_hidden": 2, "no_bias": True})]
    write_model(folder, layers, {"w": [[1, 2], [3, 4]]})
    return folder


MODELS = {
    "checkpoint": save_checkpoint,
    "transformers": lambda folder: save_checkpoint(folder, num_hidden_layers=1),
    "onnx": save_difference,
    "torchscript": torchscript,
    "coreml": coreml,
    "mxnet": mxnet,
}


class TestImporters(ImporterSuite):
    @each(zoo_importers.zoo_register_importers())
    def sample(self, request, check, tmp_path):
        self.name = request.param
        if self.name == "timm":
            pytest.skip("tests/importers/timm has its suite, since it needs timm")
        if self.name == "module":
            pytest.skip("its source is no path; tests/importers/module has its tests")
        slow = check == "matches_its_reference" and self.name != "onnx"
        if (slow or self.name == "transformers") and "ZOO_TEST_SLOW" not in os.environ:
            pytest.skip("ZOO_TEST_SLOW is not set")
        (tmp_path / "model").mkdir()
        return MODELS[self.name](tmp_path / "model")


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with LoopbackHub() as hub, pytest.MonkeyPatch.context() as patch:
        hub.publish("acme/model", {"config.json": b"{}", "onnx/model.onnx": b"weights"})
        for name, value in hub.environment(tmp_path_factory.mktemp("cache")).items():
            patch.setenv(name, value)
        yield hub


class TestSources(SourceSuite):
    @each(zoo_plugins.sources.zoo_register_sources())
    def sample(self, request, hub, tmp_path):
        self.name = request.param
        (tmp_path / "nets.py").write_text("")
        return {
            "python": f"{tmp_path}/nets.py:build",
            "local": save_difference(tmp_path),
            "hub": "acme/model",
            "url": f"{hub.url}/acme/model/resolve/main/onnx/model.onnx",
        }[self.name]
