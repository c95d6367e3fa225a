import numpy as np
import onnx
import onnx_ir as ir
import pytest

from support.graphs import parse, run
from support.onnx_import import import_folder
from zoo.plugin import DimRange, ExportRequest
from zoo_plugins.exporters import onnx as exporter

WEIGHTS = np.arange(4000, dtype=np.float32).reshape(2, 2000)
X = {"x": np.array([[1, 0]], np.float32)}


@pytest.fixture
def stored(tmp_path):
    model = parse(
        "g (float[N, 2] x) => (float[N, 2000] y) { y = MatMul (x, w) }", 13, ir_version=10
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    ir.save(ir.from_proto(model), tmp_path / "model.onnx", external_data="model.onnx.data")
    return tmp_path / "model.onnx"


def export(stored, **details):
    request = ExportRequest(graph=stored, folder=stored.parent / "out", **details)
    path = exporter.OnnxExporter().export(request)
    stored.with_name("model.onnx.data").unlink()
    np.testing.assert_array_equal(run(path, X)["y"], WEIGHTS[:1])
    return path


def test_a_model_is_one_file_at_the_lowest_ir_version(stored):
    path = export(stored, name="encoder")
    assert [file.name for file in path.parent.iterdir()] == ["encoder.onnx"]
    assert onnx.load(path).ir_version == 7
    onnx.checker.check_model(path, full_check=True)


def test_a_model_past_the_limit_gets_one_sidecar(stored, monkeypatch):
    monkeypatch.setattr(exporter, "ONE_FILE_LIMIT", WEIGHTS.nbytes)
    folder = export(stored).parent
    assert sorted(file.name for file in folder.iterdir()) == ["model.onnx", "model.onnx.data"]


def test_an_export_imports_again_with_its_task_labels_and_limits(stored):
    dims = {"N": DimRange(2, 9)}
    path = export(stored, task="text-classification", labels=["non", 'é"'], dims=dims)
    imported = import_folder(path.parent)
    assert imported.plan.task == "text-classification"
    assert imported.conversion.labels == ("non", 'é"')
    assert (imported.graph.dims, imported.repairs) == (dims, [])
