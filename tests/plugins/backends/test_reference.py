import numpy as np
import onnx
import pytest

from support.single_nodes import assert_same, normal, on_reference, parse, single_node
from zoo.plugin import ZooError
from zoo_plugins.backends.ort.backend import CpuBackend
from zoo_plugins.backends.reference.backend import ReferenceBackend


def test_operators_outside_the_standard_are_all_named():
    model = parse("""
        g (float[2] x) => (float[2] y) {
            a = com.microsoft.Gelu (x)  b = local.Relu (a)  y = Frob (b)
        }""")
    with pytest.raises(ZooError, match=r"ai.onnx.Frob, com.microsoft.Gelu, local.Relu"):
        on_reference(model, {})


def test_an_error_names_the_node():
    with pytest.raises(ZooError, match=r"^Reshape node 'node': cannot reshape"):
        on_reference(*single_node("Reshape", [normal(3), [5]]))


def test_unsorted_nodes_and_functions_with_attributes():
    model = parse("""
        g (float[2] x) => (float[2] y) { y = local.F <slope = 0.5> (a)  a = Neg (x) }
        <domain: "local", opset_import: ["": 17]>
        F <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }""")
    assert on_reference(model, {"x": np.float32([4, -4])})["y"].tolist() == [-2, 4]


def test_the_broadcast_axis_of_old_opsets_is_honoured():
    model = parse(
        """g (float[2, 2] x, float[2] b) => (float[2, 2] y) {
            y = Add <broadcast = 1, axis = 0> (x, b)
        }""",
        opset=6,
    )
    outputs = on_reference(model, {"x": np.zeros((2, 2), "f"), "b": np.float32([1, 2])})
    assert outputs["y"].tolist() == [[1, 1], [2, 2]]


def test_a_broadcast_axis_that_onnx_would_drop_is_refused():
    model = parse(
        """g (float[2, 2] x, float[2] b) => (float[2, 2] y) {
            y = Add <broadcast = 1, axis = 0> (x, b)
        }""",
        opset=1,
    )
    with pytest.raises(ZooError, match="from opset 1"):
        on_reference(model, {"x": np.zeros((2, 2), "f"), "b": np.float32([1, 2])})


def test_weights_over_two_gigabytes(tmp_path):
    rows = 2**29 + 8
    model = parse("g (int64[2] at) => (float[2] y) { y = Gather (table, at) }")
    table = model.graph.initializer.add(name="table", data_type=onnx.TensorProto.FLOAT, dims=[rows])
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="weights")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with (tmp_path / "weights").open("wb") as sparse_file:
        sparse_file.seek(4 * (rows - 1))
        sparse_file.write(np.float32(7).tobytes())
    session = ReferenceBackend().load(tmp_path / "model.onnx")
    assert session.run({"at": np.array([0, rows - 1])})["y"].tolist() == [0, 7]


@pytest.mark.parametrize(
    "name",
    [
        "bert_squad_keras2onnx",
        "byte_sb_bidi_lstm",
        "keras_tf2onnx",
        "mnist_cntk_opset8",
        "skl2onnx_lr_mnist",
    ],
)
def test_real_files_agree_with_onnxruntime(corpus, name):
    path = corpus / "onnx" / name / "model.onnx"
    graph, random = onnx.load(path).graph, np.random.default_rng(0)
    weights = {weight.name for weight in graph.initializer}
    feed = {
        value.name: random.uniform(0, 2, [d.dim_value or 2 for d in kind.shape.dim]).astype(
            onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        )
        for value in graph.input
        if value.name not in weights and (kind := value.type.tensor_type)
    }
    actual, expected = (
        {
            key: np.array([list(row.items()) for row in value])
            if isinstance(value, list)
            else value
            for key, value in backend.load(path).run(feed).items()
        }
        for backend in (ReferenceBackend(), CpuBackend(threads=1))
    )
    assert_same(actual, expected, tolerance=1e-4)


def test_opset_1_is_refused_with_the_reason(corpus):
    with pytest.raises(ZooError, match="from opset 1"):
        ReferenceBackend().load(corpus / "onnx/mnist_cntk_old/model.onnx")
