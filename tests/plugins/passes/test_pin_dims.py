import numpy as np
import onnx_ir as ir
import pytest

from support.graphs import parse, run
from zoo.plugin import UsageError
from zoo_plugins.passes.pin_dims import PinDims

SUM = "g (float[B, S] x) => (float[rows, 1] y) <int64[1] a = {1}> { y = ReduceSum (x, a) }"


def pinned(text, **sizes):
    return PinDims(**sizes)(ir.from_proto(parse(text, domains={"com.microsoft": 1}))).model


def shapes(model):
    return [str(value.shape) for value in (*model.graph.inputs, *model.graph.outputs)]


def test_other_dimensions_stay_symbolic_and_outputs_follow():
    model = pinned(SUM, B=2)
    assert shapes(model) == ["[2,S]", "[2,1]"]
    assert run(model, {"x": np.ones((2, 5), np.float32)})["y"].tolist() == [[5], [5]]


def test_an_output_that_misuses_a_name_gets_its_real_size():
    model = pinned("g (float[N] x) => (float[N] y) { y = Concat <axis = 0> (x, x) }", N=2)
    assert shapes(model) == ["[2]", "[4]"]


def test_names_carry_sizes_past_an_operator_that_onnx_lacks():
    model = pinned("g (float[B, S] x) => (float[B, S] y) { y = com.microsoft.Gelu (x) }", S=4)
    assert shapes(model) == ["[B,4]", "[B,4]"]


def test_computed_shapes_are_followed_without_changing_the_nodes():
    text = """g (float[N] x) => (float[a, b] y) <int64[1] two = {2}> {
        n = Shape (x)
        half = Div (n, two)
        most = Max (half, two)
        shape = Concat <axis = 0> (two, most)
        y = Reshape (x, shape) }"""
    model = pinned(text, N=6)
    assert (shapes(model), len(model.graph)) == (["[6]", "[2,3]"], 5)


def test_a_name_may_be_any_text():
    text = 'g (float[self, "past + 1"] x) => (float[self, "past + 1"] y) { y = Relu (x) }'
    model = PinDims(**{"self": 1, "past + 1": 3})(ir.from_proto(parse(text))).model
    assert shapes(model) == ["[1,3]", "[1,3]"]


def test_an_unknown_name_gets_the_list_of_real_ones():
    with pytest.raises(UsageError, match="batch") as raised:
        pinned(SUM, batch=1)
    assert "B, S" in raised.value.hint


def test_a_dimension_of_an_output_cannot_be_contradicted():
    assert shapes(pinned(SUM, B=2, rows=2))[1] == "[2,1]"
    with pytest.raises(UsageError, match="comes to 2"):
        pinned(SUM, B=2, rows=3)


@pytest.mark.parametrize("size", [-1, 1.5, "two", True, 2**70])
def test_a_size_is_a_whole_number(size):
    with pytest.raises(UsageError):
        PinDims(B=size)
