"""What the backends that take only tensors do alike."""

import pkgutil
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from importlib.util import find_spec

import numpy as np
import onnx
import pytest

from support.graphs import parse, save
from support.npm import require_npm
from zoo.plugin import ZooError
from zoo_plugins.backends import zoo_register_backends

SPECS = {spec.name: spec for spec in zoo_register_backends()}
X = np.float32([1, 2])


@pytest.fixture(scope="module", params=["tract", "openvino", "opencv", "onnxruntime-web"])
def name(request):
    if request.param == "onnxruntime-web":
        require_npm(request.param)
    # Not importorskip: importing OpenVINO directly would start its telemetry.
    elif not find_spec({"opencv": "cv2"}.get(request.param, request.param)):
        pytest.skip(f"{request.param} is not installed")
    return request.param


@pytest.fixture(scope="module")
def backend(name):
    return pkgutil.resolve_name(SPECS[name].target)()


@pytest.fixture
def load(backend, tmp_path):
    return lambda text: backend.load(save(parse(text), tmp_path / "model.onnx"))


def as_lists(outputs):
    return {name: value.tolist() for name, value in outputs.items()}


def test_it_tells_its_version_and_device(name, backend):
    if name == "onnxruntime-web":
        installed = require_npm(name).version
    elif name == "opencv":  # Its wheels add a number of their own.
        installed = version("opencv-python-headless").rpartition(".")[0]
    else:
        installed = version(name)
    assert (backend.version, backend.device) == (installed, "cpu")


def test_inputs_are_bound_by_name_around_unused_ones_and_weights(load):
    session = load("""
        g (float[2] unused, float[2] w, float[2] a, float[2] b) => (float[2] y)
          <float[2] w = {10, 20}> {
            kept = Dropout (a)
            d = Sub (kept, b)
            [another_name] y = Mul (d, w)
        }""")
    assert as_lists(session.run({"b": X, "a": X * 3, "unused": X * 7})) == {"y": [20, 80]}


def test_an_output_may_be_a_weight_a_copy_or_listed_twice(load):
    session = load("""
        g (float[2] x) => (float[2] y, float[2] w, float[2] y, float[2] z, float[2] same)
          <float[2] w = {3, 4}> { y = Neg (x)  z = Identity (x)  same = Identity (y) }""")
    expected = {"y": [-1, -2], "w": [3, 4], "z": [1, 2], "same": [-1, -2]}
    assert as_lists(session.run({"x": X})) == expected


@pytest.mark.parametrize("x", [np.float32(2), np.array(2, np.float32), np.array(2, ">f4")])
def test_a_scalar_in_any_form(load, x):
    y = load("g (float x) => (float y) { y = Neg (x) }").run({"x": x})["y"]
    assert (type(y), y.dtype, y.shape, y) == (np.ndarray, np.float32, (), -2)


def test_strided_and_read_only_arrays(load):
    session = load("g (float[A, B] x, bool[A, B] c) => (float[A, B] y, bool[A, B] n) "
                   "{ m = Neg (x)  y = Where (c, x, m)  n = Not (c) }")  # fmt: skip
    x = np.arange(12, dtype=np.float32).reshape(3, 4).T[::2]
    c = np.broadcast_to(np.array([True, False, True]), (2, 3))
    outputs = session.run({"x": x, "c": c})
    np.testing.assert_array_equal(outputs["y"], np.where(c, x, -x), strict=True)
    np.testing.assert_array_equal(outputs["n"], ~c, strict=True)


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "uint8", "int32", "longlong"])
@pytest.mark.parametrize("size", [0, 3])
def test_a_type_comes_back_as_it_went_in(load, dtype, size):
    x = np.arange(size, dtype=dtype)
    kind = {"float64": "double"}.get(x.dtype.name, x.dtype.name)
    session = load(f"g ({kind}[N] x) => ({kind}[M] y) {{ y = Concat <axis = 0> (x, x) }}")
    np.testing.assert_array_equal(session.run({"x": x})["y"], np.tile(x, 2), strict=True)


def test_shapes_and_casts_are_int64(load):
    session = load("g (float[2] x) => (int64[1] s, int64[2] c) { s = Shape (x) c = Cast<to=7>(x) }")
    outputs = session.run({"x": X})
    assert as_lists(outputs) == {"s": [2], "c": [1, 2]}
    assert {value.dtype for value in outputs.values()} == {np.dtype(np.int64)}


def test_threads_share_a_session_and_keep_their_results(load):
    session = load("g (float[N] x) => (float[N] y) { y = Neg (x) }")
    inputs = [np.full(1000 + n % 3, n, np.float32) for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: session.run({"x": x})["y"], inputs))
    assert all(np.array_equal(y, -x) for x, y in zip(inputs, results, strict=True))


def test_external_weights_in_a_folder_with_any_name(backend, tmp_path):
    model = parse("g (float[2] x) => (float[2] y) { y = Mul (x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([3, 4]), "w"))
    path = tmp_path / "é and more" / "model.onnx"
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="any.name", size_threshold=0)
    assert as_lists(backend.load(path).run({"x": X})) == {"y": [3, 8]}


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "no value was given for the input x"),
        ({"x": X, "z": X}, "no input called z"),
        ({"x": np.int64([1, 2])}, "x is int64, but the graph takes float32"),
        ({"x": [X]}, "x is no tensor"),
        ({"x": np.float32([1, 2, 3])}, "3"),
    ],
)
def test_wrong_inputs_are_refused_and_the_session_goes_on(load, inputs, message):
    session = load("g (float[2] x) => (float[2] y) { y = Neg (x) }")
    with pytest.raises(ZooError, match=message):
        session.run(inputs)
    assert as_lists(session.run({"x": X})) == {"y": [-1, -2]}


@pytest.mark.parametrize(
    ("body", "word"),
    [("{ y = Invented (x) }", "Invented"), ("<float[3] w = {1, 2, 3}> { y = Add (x, w) }", "Add")],
)
def test_an_error_is_one_line_that_names_the_operator(name, load, body, word):
    if word == "Add":  # These two do not say which node it is.
        word = {"opencv": "broadcast", "onnxruntime-web": "dimensions"}.get(name, word)
    with pytest.raises(ZooError, match=word) as caught:
        load(f"g (float[2] x) => (float[2] y) {body}").run({"x": X})
    for noise in ("\n", ".cpp", ".hpp", "::", "backtrace", "Check '"):
        assert noise not in caught.value.message


def test_a_file_that_is_no_model_is_refused(backend, tmp_path):
    (tmp_path / "model.onnx").write_text("not a model")
    with pytest.raises(ZooError):
        backend.load(tmp_path / "model.onnx")
