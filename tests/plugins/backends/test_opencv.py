"""Where OpenCV's binding would change a value or a setting without a word."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from support.graphs import parse, save
from zoo._plugins.choice import choose
from zoo.plugin import BackendSpec, ZooError

cv2 = pytest.importorskip("cv2")


def run(text, x, backend="opencv"):
    path = save(parse(text), "model.onnx")
    return choose(BackendSpec, backend).create().load(path).run({"x": x})["y"]


def test_three_axes_are_no_picture():
    x = np.arange(24, dtype=np.float32).reshape(2, 4, 3)
    y = run("g (float[2, 4, 3] x) => (float[3, 4, 2] y) { y = Transpose (x) }", x)
    np.testing.assert_array_equal(y, x.T, strict=True)


def test_a_type_that_the_binding_widens_comes_back_as_declared():
    x = np.float32([1.003, -300.7])
    y = run("g (float[2] x) => (bfloat16[2] y) { y = Cast <to = 16> (x) }", x)
    np.testing.assert_array_equal(y, x.astype(ml_dtypes.bfloat16), strict=True)


@pytest.mark.parametrize("given", [np.float32([0.5]), np.int16([3])])
def test_an_output_that_may_have_lost_its_value_is_refused(given):
    from zoo_plugins.backends.opencv_runtime.backend import _as_declared

    with pytest.raises(ZooError, match=f"y as {given.dtype}, not int32"):
        _as_declared("y", given, onnx.TensorProto.INT32)


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("Invented (x)", "^Unsupported operations: Invented$"),
        ('ScatterElements <reduction = "invented"> (x, i, x)', "does not say why"),
    ],
)
def test_a_graph_that_it_cannot_read_is_refused_as_it_loads(node, cause):
    model = parse(f"g (float[2] x) => (float[2] y) <int64[2] i = {{0, 0}}> {{ y = {node} }}", 18)
    with pytest.raises(ZooError, match=cause):
        choose(BackendSpec, "opencv").create().load(save(model, "model.onnx"))


def test_the_callers_own_settings_stay():
    before = cv2.getNumThreads(), cv2.utils.logging.getLogLevel()
    text = "g (float[2] x) => (float[2] y) { y = Neg (x) }"
    run(text, np.float32([0, 1]), f"opencv:threads={before[0] + 1}")
    assert (cv2.getNumThreads(), cv2.utils.logging.getLogLevel()) == before


def test_shapes_that_do_not_broadcast_are_refused_each_time(capfd):
    model = parse("g (float[A] x, float[B] z) => (float[C] y) { y = Add (x, z) }")
    session = choose(BackendSpec, "opencv").create().load(save(model, "model.onnx"))
    x = np.float32([1, 2])
    for _ in range(2):
        with pytest.raises(ZooError, match="do not broadcast"):
            session.run({"x": x, "z": np.float32([10, 20, 30])})
    assert session.run({"x": x, "z": np.float32([10])})["y"].tolist() == [11, 12]
    assert capfd.readouterr().err == ""
