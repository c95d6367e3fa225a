import numpy as np
import onnx
import pytest

from zoo import Zoo
from zoo.testing import PassSuite

CHOICE = """
    <ir_version: 8, opset_import: ["": 17]>
    choice (bool[N] c, TYPE[N] a, TYPE[N] b) => (TYPE[N] y) {
        inner = Where (c, a, b)
        y = Identity (inner)
    }"""


def choice(dtype):
    return onnx.parser.parse_model(CHOICE.replace("TYPE", dtype))


class TestCastWhere(PassSuite):
    name = "cast-where"
    sample = choice("bool")


@pytest.mark.parametrize("dtype", ["bool", "int16"])
def test_onnxruntime_chooses_as_numpy_does(dtype, tmp_path):
    onnx.save(choice(dtype), tmp_path / "choice.onnx")
    a, b = np.array([[-1, 0, 32767], [0, -32768, 0]]).astype(dtype)
    c = np.array([True, False, True])

    zoo = Zoo(home=tmp_path / "store")
    model = zoo.import_model(tmp_path / "choice.onnx", passes=["cast-where"])
    with zoo.session(model) as session:
        y = session.run({"c": c, "a": a, "b": b})["y"]

    np.testing.assert_array_equal(y, np.where(c, a, b), strict=True)
