import numpy as np
import onnx
import pytest

from support.graphs import parse
from zoo import Zoo, ZooError


def test_a_float16_run_that_overflows_is_an_error(tmp_path):
    text = "g (float16[N, 2] x) => (float16[N, 2] y) { square = Mul (x, x)  y = Neg (square) }"
    onnx.save(parse(text), tmp_path / "square.onnx")
    zoo = Zoo(home=tmp_path / "home")
    zoo.import_model(tmp_path / "square.onnx", verify=False)
    with zoo.session("square") as session:

        def run(*row):
            return session.run({"x": np.array([row], np.float16)})["y"][0]

        assert run(2, 3).tolist() == [-4, -9]
        assert np.isnan(run(np.nan, 3)[0])
        with pytest.raises(ZooError, match=r"NaN or infinity for y .* float16"):
            run(300, 400)
