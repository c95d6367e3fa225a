"""The tract backend refuses what a user's own tract refuses."""

import numpy as np
import pytest

from support.graphs import parse, save
from zoo.plugin import ZooError

tract = pytest.importorskip("tract")

from zoo_plugins.backends.tract_runtime.backend import TractBackend  # noqa: E402


def test_a_graph_that_needs_fixed_sizes_is_not_given_them(tmp_path):
    model = parse("g (float[N] x, int64[2] s) => (float[A, B] y) { y = Reshape (x, s) }")
    path = save(model, tmp_path / "model.onnx")
    with pytest.raises(tract.TractError):
        tract.onnx().load(path).into_model()
    with pytest.raises(ZooError, match=r"Reshape: shape input is variable$"):
        TractBackend().load(path)


def test_strings_do_not_go_in(tmp_path):
    path = save(parse("g (string[1] x) => (string[1] y) { y = Identity (x) }"), tmp_path / "m.onnx")
    with pytest.raises(ZooError, match="no string tensors, and the input x is one"):
        TractBackend().load(path).run({"x": np.array(["a"])})


def test_strings_do_not_come_out_as_numbers(tmp_path):
    model = parse("g (float[1] x) => (string[1] y) { y = Cast <to = 8> (x) }")
    with pytest.raises(ZooError, match=r"cannot return the output y: .*String"):
        TractBackend().load(save(model, tmp_path / "m.onnx")).run({"x": np.float32([1])})


def test_the_cast_of_an_infinity_is_no_integer_too_large(tmp_path):
    model = parse("""g (float[3] x) => (int64[3] y) <float zero = {0}, int64 none = {7}> {
        logarithm = Log (x)
        bucket = Cast <to = 7> (logarithm)
        is_far = Greater (x, zero)
        y = Where (is_far, bucket, none) }""")
    session = TractBackend().load(save(model, tmp_path / "m.onnx"))
    assert session.run({"x": np.float32([0, 3, 100])})["y"].tolist() == [7, 1, 4]

    model = parse("g (float[2] x) => (int64[2] y) { y = Cast <to = 7> (x) }")
    with pytest.raises(ZooError, match="holds 4294967296, which tract would change"):
        TractBackend().load(save(model, tmp_path / "m.onnx")).run(
            {"x": np.float32([np.inf, 2**32])}
        )
