"""What every built-in backend does alike."""

import pkgutil

import ml_dtypes
import numpy as np
import onnx
import pytest

from support.single_nodes import assert_same, normal, parse, run, single_node
from zoo.plugin import ZooError
from zoo_plugins.backends import zoo_register_backends

SPECS = {spec.name: spec for spec in zoo_register_backends()}


@pytest.fixture(params=["onnxruntime", "reference"])
def backend(request):
    return pkgutil.resolve_name(SPECS[request.param].target)()


@pytest.mark.parametrize("x", [np.float32(2), np.array(2, np.float32), np.array(2, ">f4")])
def test_a_scalar_in_any_form(backend, x):
    model = parse("g (float x) => (float y) { y = Neg (x) }")
    assert_same(run(backend, model, {"x": x}), {"y": np.array(-2, np.float32)})


@pytest.mark.parametrize("dtype", [str, object, np.dtypes.StringDType(), bytes])
def test_strings_in_any_form(backend, dtype):
    model = parse("g (string[2] x) => (string[2] y) { y = StringConcat (x, x) }", opset=20)
    x = np.array(["a", "é!"], None if dtype is bytes else dtype)
    outputs = run(backend, model, {"x": np.char.encode(x) if dtype is bytes else x})
    assert_same(outputs, {"y": np.array(["aa", "é!é!"], object)})


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4", "uint4"])
def test_narrow_types_go_in_and_come_out(backend, name):
    narrow = np.array([1, 2, 3], getattr(ml_dtypes, name))
    wide = narrow.astype(np.float32)
    for x, y in [(narrow, wide), (wide, narrow)]:
        to = onnx.helper.np_dtype_to_tensor_dtype(y.dtype)
        result = run(backend, *single_node("Cast", [x], opset=21, to=to))["y"]
        assert (result.dtype, result.tolist()) == (y.dtype, [1, 2, 3])


def test_sequences_and_maps(backend):
    model = parse("""
        g (seq(float[1, 1]) parts, map(int64, float) table) => (seq(map(string, float)) y) {
            first = ai.onnx.ml.CastMap (table)
            all = SequenceInsert (parts, first)
            row = ConcatFromSequence <axis = 1> (all)
            y = ai.onnx.ml.ZipMap <classlabels_strings = ["a", "b"]> (row)
        }""")
    feed = {"parts": [np.float32([[0.5]])], "table": {7: 0.25}}
    assert run(backend, model, feed) == {"y": [{"a": 0.5, "b": 0.25}]}


def test_external_weights_also_inside_a_branch(backend, tmp_path):
    model = parse("""
        g (bool c, float[2] x) => (float[2] y) <float[2] outer = {1, 2}> {
            a = Mul (x, outer)
            y = If (c) <
                then_branch = t () => (float[2] b) <float[2] w = {10, 20}> { b = Add (a, w) },
                else_branch = e () => (float[2] b) <float[2] w = {30, 40}> { b = Add (a, w) }>
        }""")
    for graph in (model.graph, *(branch.g for branch in model.graph.node[1].attribute)):
        (weight,) = graph.initializer
        weight.CopyFrom(onnx.numpy_helper.from_array(np.float32(weight.float_data), weight.name))
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="any.name", size_threshold=0)
    outputs = backend.load(path).run({"c": np.array(False), "x": np.float32([1, 1])})
    assert outputs["y"].tolist() == [31, 42]


@pytest.mark.parametrize("feed", [{}, {"x": np.zeros(2)}, {"x": normal(2), "z": normal(2)}])
def test_wrong_inputs_are_refused(backend, feed):
    with pytest.raises(ZooError, match="input"):
        run(backend, parse("g (float[2] x) => (float[2] y) { y = Neg (x) }"), feed)


@pytest.mark.parametrize("content", [b"", b"not a model"])
def test_a_file_that_is_no_model_is_refused(backend, tmp_path, content):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(ZooError):
        backend.load(tmp_path / "model.onnx")
