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


PICTURE = {"x": np.random.default_rng(0).normal(size=(2, 2, 4, 3)).astype(np.float32)}


@pytest.mark.parametrize(
    ("opset", "nodes", "written"),
    [
        (14, "y = LayerNormalization (x, g, g)", 14),
        (9, "y = LayerNormalization <axis = -1, epsilon = 0.1> (x, g)", 9),
        (17, "y = SimplifiedLayerNormalization (x, g)", 17),
        (10, "y = SimplifiedLayerNormalization (x, g)", 11),
        (8, "y = ImageScaler <scale = 0.5, bias = [1.0, 2.0]> (x)", 8),
        (8, "y = Crop <border = [1, 2, 0, 1]> (x)", 8),
        (8, "y = Crop <border = [1, 0, 0, 0], scale = [3, 1]> (x)", 8),
        (7, "a = Affine <alpha = 2.0, beta = 3.0> (x)  y = Scale <scale = 0.3> (a)", 7),
        (7, "y = ScaledTanh <alpha = 2.0, beta = 0.3> (x)", 7),
        (7, "y = ParametricSoftplus <alpha = 2.0, beta = 0.3> (x)", 7),
        (9, "y = ThresholdedRelu <alpha = 0.3> (x)", 9),
        (7, "y = ThresholdedRelu (x)", 11),
        (8, "y = MeanVarianceNormalization (x)", 8),
        (8, "y = MeanVarianceNormalization <across_channels = 1, normalize_variance = 0> (x)", 8),
        (9, "e = Shape (x)  s = Div (e, e)  y = DynamicSlice (x, s, e)", 11),
    ],
)
def test_what_only_onnxruntime_takes_becomes_valid_onnx(tmp_path, opset, nodes, written):
    text = (
        f"g (float[N, 2, 4, 3] x) => (float[a, b, c, d] y) <float[3] g = {{1, 2, 3}}> {{{nodes}}}"
    )
    onnx.save(parse(text, opset), source := tmp_path / "model.onnx")
    path = exporter.OnnxExporter().export(ExportRequest(graph=source, folder=tmp_path / "out"))
    onnx.checker.check_model(model := onnx.load(path), full_check=True)
    assert model.opset_import[0].version == written
    assert all(onnx.defs.has(node.op_type, written) for node in model.graph.node)
    np.testing.assert_allclose(run(path, PICTURE)["y"], run(source, PICTURE)["y"], atol=1e-5)


def test_a_nameless_graph_and_an_output_without_a_shape_are_filled_in(tmp_path):
    model = parse("g (float[N, 2] x) => (float[] y) { y = Relu (x) }")
    model.graph.ClearField("name")
    onnx.save(model, source := tmp_path / "model.onnx")
    path = exporter.OnnxExporter().export(ExportRequest(graph=source, folder=tmp_path / "out"))
    onnx.checker.check_model(path, full_check=True)
