"""onnxruntime-webgpu, for real, on a software driver."""

import numpy as np
import onnx
import pytest

from support.command_line import zoo
from support.graphs import parse, run, save
from support.webgpu import ALLOW, lavapipe, run_and_place
from zoo import Zoo
from zoo._worker.worker import Worker

WEBGPU, SOFTWARE = "onnxruntime-webgpu", "software (llvmpipe)"
X = np.array([[0, 1.5, -2, 0], [3, 0, 0, 4]], np.float32)
DENSE = """g (float[N, 4] x) => (float[N, 2] y)
    <float[4, 2] w = {1, 2, 3, 4, 5, 6, 7, 8}, float[2] b = {1, -1}> {
    [product] p = MatMul (x, w) [bias] q = Add (p, b) [squash] y = Tanh (q) }"""
NONZERO = "g (float[N, 4] x) => (int64[2, M] y) { [clip] r = Relu (x) [find] y = NonZero (r) }"
BRANCH = """g (float[N, 4] x) => (int64[2, M] y) <bool c = {1}, float z = {0}> {
    total = ReduceSum <keepdims = 0> (x)
    up = Greater (total, z)
    y = If (up) <then_branch = t () => (int64[2, M] a) { s = Sin (x) a = NonZero (s) },
                 else_branch = e () => (int64[2, M] b) { b = NonZero (x) }> }"""
CALL = """g (float[N, 4] x) => (int64[2, M] y) { [first] r = Relu (x) [call] y = local.Find (r) }
    <domain: "local", opset_import: ["": 17]> Find (a) => (b) { s = Sin (a) b = NonZero (s) }"""


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    """Checks a graph's outputs against the CPU provider's, and gives its placement."""
    with Worker(120, lavapipe()) as worker:

        def placed(model, inputs=None, **options):
            inputs = inputs or {"x": X}
            path = tmp_path_factory.mktemp("graph") / "model.onnx"
            expected = run(model, inputs)
            for tensor in model.graph.initializer:  # Only raw data is saved as external.
                if tensor.data_type != onnx.TensorProto.INT64:
                    array = onnx.numpy_helper.to_array(tensor)
                    tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
            onnx.save(model, path, save_as_external_data=True, size_threshold=0)
            outputs, placement = worker.call("running", run_and_place, path, inputs, options)
            for name, value in expected.items():
                np.testing.assert_allclose(outputs[name], value, atol=1e-4)
            return placement

        yield placed


@pytest.fixture
def on_lavapipe(monkeypatch):
    for name, value in lavapipe().items():
        monkeypatch.setenv(name, value)


def test_fused_nodes_keep_the_names_of_the_graph(place):
    assert place(parse(DENSE)) == dict.fromkeys(["product", "bias", "squash"], SOFTWARE)


def test_a_node_fused_on_the_cpu_takes_its_parts_with_it(place):
    doubles = parse(DENSE.replace("float", "double"))
    placement = place(doubles, {"x": X.astype(np.float64)})
    assert placement == dict.fromkeys(["product", "bias", "squash"], "cpu")


def test_a_convolution_is_found_after_its_layout_has_changed(place):
    model = parse("""g (float[1, 1, 2, 4] x) => (float[1, 2, 2, 4] y)
        <float[2, 1, 1, 1] w = {1, 2}, float[2] v = {1, 2}> {
        [conv] c = Conv (x, w) [norm] y = BatchNormalization (c, v, v, v, v) }""")
    assert place(model, {"x": X[None, None]}) == {"conv": SOFTWARE, "norm": SOFTWARE}


def test_unnamed_nodes_in_branches_are_told_apart(place):
    placement = place(parse(BRANCH))
    assert placement["Sin -> s"] == SOFTWARE
    strays = {name for name, device in placement.items() if device != SOFTWARE}
    assert strays == {"If -> y", "NonZero -> a", "NonZero -> b"}


def test_shape_arithmetic_is_named_as_such(place):
    model = parse("""g (float[N, M] x) => (float[K] y) <int64[1] at = {0}, int64[1] on = {1}> {
        [shape] s = Shape (x) [rows] n = Gather (s, at) [columns] m = Gather (s, on)
        [count] k = Mul (n, m) [flat] y = Reshape (x, k) }""")
    placement = place(model)
    assert (placement["count"], placement["flat"]) == ("cpu (shape arithmetic)", SOFTWARE)


def test_wide_integers_stay_on_the_cpu_unless_asked(place):
    text = "g (int64[2] x) => (float[2] y) { [cast] y = Cast <to = 1> (x) }"
    assert place(parse(text), {"x": np.array([1, 2**40])}) == {"cast": "cpu"}
    assert place(parse(text), {"x": np.array([1, 2])}, int64=True) == {"cast": SOFTWARE}


def test_a_report_names_the_device_and_blames_only_what_fell_back(on_lavapipe, tmp_path):
    graphs = {"dense": DENSE, "nonzero": NONZERO, "call": CALL}
    files = [
        save(parse(text, domains={"local": 1}), tmp_path / f"{name}.onnx")
        for name, text in graphs.items()
    ]
    report = Zoo().coverage(files, backends=[WEBGPU])
    assert report.backends[0].device == SOFTWARE
    assert [row.results[WEBGPU].status for row in report.models] == ["ok", "fallback", "fallback"]
    _, nonzero, call = (
        {op.op_type: op.results[WEBGPU] for op in row.operators} for row in report.models
    )
    assert (nonzero["Relu"].status, nonzero["NonZero"].nodes) == ("ok", ("find",))
    assert (call["Sin"].status, call["NonZero"].status) == ("ok", "fallback")
    assert f"1 node ran on cpu, not on {SOFTWARE}" in report.models[1].results[WEBGPU].detail
    assert SOFTWARE in zoo("coverage", "report", files[0], "--backend", WEBGPU).out


def test_a_session_and_verify_tell_of_a_fallback(on_lavapipe, tmp_path):
    model = Zoo().import_model(save(parse(NONZERO), tmp_path / "nonzero.onnx"))
    with Zoo().session(model, backend=WEBGPU, isolated=True) as session:
        with pytest.warns(match="1 node ran on cpu") as told:
            answers = [session.run({"x": X})["y"] for _ in range(2)]
        assert len(told) == 1
    np.testing.assert_array_equal(answers[1], np.nonzero(X > 0))
    with pytest.warns(match="1 node ran on cpu"):
        Zoo().verify(model, backend=WEBGPU)


def test_a_software_adapter_is_refused_unless_it_is_allowed(on_lavapipe, monkeypatch, tmp_path):
    monkeypatch.delenv(ALLOW)
    Zoo().import_model(save(parse(DENSE), tmp_path / "dense.onnx"), name="dense")
    np.savez(tmp_path / "in.npz", x=X)
    done = zoo("run", "dense", "--backend", WEBGPU, "--inputs", tmp_path / "in.npz", expect=3)
    assert "only the software adapter llvmpipe" in done.err
    assert f"{ALLOW}=1" in done.err
