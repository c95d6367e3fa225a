"""Where OpenCV's binding would change a value or a setting without a word."""

import ml_dtypes
import numpy as np
import pytest

from support.graphs import parse, save
from zoo._plugins.choice import choose
from zoo.plugin import BackendSpec, ZooError

cv2 = pytest.importorskip("cv2")


def run(text, x, backend="opencv", opset=17):
    path = save(parse(text, opset), "model.onnx")
    return choose(BackendSpec, backend).create().load(path).run({"x": x})["y"]


def test_three_axes_are_no_picture():
    x = np.arange(24, dtype=np.float32).reshape(2, 4, 3)
    y = run("g (float[2, 4, 3] x) => (float[3, 4, 2] y) { y = Transpose (x) }", x)
    np.testing.assert_array_equal(y, x.T, strict=True)


def test_a_type_that_the_binding_widens_comes_back_as_declared():
    x = np.float32([1.003, -300.7])
    y = run("g (float[2] x) => (bfloat16[2] y) { y = Cast <to = 16> (x) }", x)
    np.testing.assert_array_equal(y, x.astype(ml_dtypes.bfloat16), strict=True)


def test_an_output_whose_values_are_not_of_its_type_is_refused():
    text = "g (float[2] x) => (float4e2m1[2] y) { y = Cast <to = 23> (x) }"
    with pytest.raises(ZooError, match=r"y as float\d\d, not float4"):
        run(text, np.float32([0.7, 1]), opset=23)


def test_an_error_with_no_words_of_its_own_gives_its_kind():
    text = """g (float[2] x) => (float[2] y) <int64[2] i = {0, 0}> {
        y = ScatterElements <reduction = "invented"> (x, i, x) }"""
    with pytest.raises(ZooError, match=r"^[^/:]*\w[^/:]*$"):
        run(text, np.float32([0, 1]), opset=18)


def test_the_callers_own_settings_stay():
    before = cv2.getNumThreads(), cv2.utils.logging.getLogLevel()
    text = "g (float[2] x) => (float[2] y) { y = Neg (x) }"
    run(text, np.float32([0, 1]), f"opencv:threads={before[0] + 1}")
    assert (cv2.getNumThreads(), cv2.utils.logging.getLogLevel()) == before
