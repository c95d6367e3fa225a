"""The plainer forms compute the same, and tract runs them."""

import numpy as np
import pytest

from support.graphs import parse, run, save
from support.rewritten import apply, assert_valid, operators
from support.single_nodes import normal
from zoo.plugin import ZooError
from zoo_plugins.passes.symbolic_sizes import CastSizes, ReshapeFlatten

SCALED = """g (int64[B, S] x) => (int64[B, S] y) <int64 one = {1}> {
    shape = Shape (x)
    size = Gather (shape, one)
    longer = Add (size, one)
    y = Mul (x, longer) }"""


def flatten(axis, opset=17):
    text = f"g (float[A, B, 2, C] x) => (float[?, ?] y) {{ y = Flatten <axis = {axis}> (x) }}"
    return parse(text, opset)


@pytest.mark.parametrize(
    ("axis", "opset", "shape"),
    [*((axis, 11, (3, 4, 2, 5)) for axis in (0, 1, -1, 4)), (2, 17, (3, 0, 2, 5))],
)
def test_a_flatten_becomes_a_reshape(axis, opset, shape):
    result, _ = apply(ReshapeFlatten(), flatten(axis, opset))
    assert "Flatten" not in operators(result)
    assert_valid(result)
    x = normal(*shape)
    expected = x.reshape(int(np.prod(shape[:axis])), int(np.prod(shape[axis:])))
    np.testing.assert_array_equal(run(result, {"x": x})["y"], expected, strict=True)


def test_a_flatten_that_multiplies_no_symbols_stays():
    model = parse("g (float[A, 2, B] x) => (float[A, ?] y) { y = Flatten (x) }")
    assert operators(apply(ReshapeFlatten(), model)[0]) == {"Flatten"}


def test_a_size_is_cast_once_and_only_where_it_meets_values():
    result, _ = apply(CastSizes(), parse(SCALED))
    kinds = [node.op_type for node in result.graph.node]
    assert kinds == ["Shape", "Gather", "Add", "Cast", "Cast", "Mul"]
    assert apply(CastSizes(), result)[0] == result


@pytest.mark.parametrize(
    ("rewrite", "model", "x"),
    [
        (ReshapeFlatten, flatten(2), normal(3, 4, 2, 5)),
        (CastSizes, parse(SCALED), np.arange(6).reshape(2, 3)),
    ],
)
def test_tract_runs_only_the_result(tmp_path, rewrite, model, x):
    pytest.importorskip("tract")
    from zoo_plugins.backends.tract_runtime.backend import TractBackend

    with pytest.raises(ZooError, match="symbol"):
        TractBackend().load(save(model, tmp_path / "before.onnx")).run({"x": x})
    session = TractBackend().load(save(apply(rewrite(), model)[0], tmp_path / "after.onnx"))
    np.testing.assert_array_equal(session.run({"x": x})["y"], run(model, {"x": x})["y"])
