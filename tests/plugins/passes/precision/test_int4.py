import numpy as np
import onnx
import onnxruntime
import pytest

from support.graphs import parse, run
from support.lowered import lower
from support.rewritten import apply, operators
from support.weights import normal, with_weights
from zoo._graph.calibration import offering
from zoo.plugin import UsageError
from zoo_plugins.passes.precision.int4 import Int4
from zoo_plugins.passes.precision.int8 import Int8

# Fifteen steps over 4.7 deviations, each with an error of a step over the root of 12.
ROUNDING = 4.7 / 15 / 12**0.5


def quantised(model, feeds=(), rewrite=Int4, **options):
    with offering(lambda: feeds):
        result, notes = apply(rewrite(**options), model)
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    return result, notes


def error(model, result, inputs):
    expected, found = run(model, inputs)["y"], run(result, inputs)["y"]
    assert found.shape == expected.shape
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def bits(model):
    products = (node for node in model.graph.node if node.op_type == "MatMulNBits")
    return [onnx.helper.get_node_attr_value(node, "bits") for node in products]


def linear(rows, weight):
    text = f"g (float[N, {rows}] x) => (float[N, 48] y) {{ y = MatMul (x, w) }}"
    return with_weights(parse(text), w=weight)


def correlated(count, seed):
    return normal(count, 8, seed=seed) @ normal(8, 128, seed=9) + normal(count, 128, seed=seed) / 9


@pytest.mark.parametrize("rows", [16, 100, 192])
@pytest.mark.parametrize("size", [1e-9, 1, 1e7])
def test_a_product_has_the_error_of_four_bits(rows, size):
    weight = normal(rows, 48) * np.float32(size)
    weight[:, 3] = 0
    model = linear(rows, weight)
    result, _ = quantised(model, share=1)
    assert bits(result) == [4]
    assert error(model, result, {"x": normal(50, rows, seed=1)}) < ROUNDING


def test_real_inputs_let_rows_make_up_for_each_other():
    model, unseen = linear(128, normal(128, 48)), {"x": correlated(200, 1)}
    plain, _ = quantised(model, share=1)
    fitted, _ = quantised(model, [{"x": correlated(4000, 2)}], share=1)
    assert error(model, fitted, unseen) < error(model, plain, unseen) / 2


@pytest.mark.parametrize("width", [64, 96, 72, 120])
@pytest.mark.parametrize("share", [0, 1])
@pytest.mark.parametrize(
    "head", ["y = Gemm <transB=1> (e, table)", "t = Transpose (table)  y = MatMul (e, t)"]
)
def test_a_tied_table_is_stored_once(head, share, width):
    text = f"g (int64[N] ids) => (float[N, 400] y) {{ e = Gather (table, ids)  {head} }}"
    model, ids = with_weights(parse(text), table=normal(400, width)), {"ids": np.array([0, 7, -1])}
    result, _ = quantised(model, [{"ids": np.arange(400)}], share=share)
    assert {"GatherBlockQuantized", "MatMulNBits"} <= operators(result)
    assert result.ByteSize() < (0.22 if share else 0.38) * model.ByteSize()
    assert error(model, result, ids) < (2 * ROUNDING if share else 0.015)
    folded = onnxruntime.InferenceSession(result.SerializeToString()).run(None, ids)[0]
    np.testing.assert_allclose(folded, run(lower(result)[0], ids)["y"], atol=0.5)


def test_the_layer_that_moves_the_output_most_keeps_eight_bits():
    text = """g (float[N, 64] x, float[N, 64] z) => (float[N, 64] y) <float faint = {0.01}> {
        a = MatMul (x, u)  b = MatMul (z, w)  c = Mul (a, faint)  y = Add (c, b) }"""
    model = with_weights(parse(text), u=normal(64, 64), w=normal(64, 64, seed=1))
    result, notes = quantised(model, share=0.5)
    assert bits(result) == [4, 8]
    assert "keeps 8 bits in 1 of 2 layers" in notes[0]


def test_a_layer_undoes_the_error_of_those_before_it():
    """The inputs are uncorrelated, so only that can help. `h` is also the last one's residual."""
    text = """g (float[N, 64] x) => (float[N, 64] y) {
        h = MatMul (x, u)  g = MatMul (h, v)  r = MatMul (g, w)  y = Add (h, r) }"""
    turn = np.linalg.qr(normal(64, 64))[0].astype(np.float32)
    model = with_weights(parse(text), u=turn, v=turn.T.copy(), w=turn.copy())
    feeds, unseen = [{"x": normal(4000, 64, seed=1)}], {"x": normal(200, 64, seed=2)}
    plain, fitted = (quantised(model, each, share=1)[0] for each in ((), feeds))
    assert error(model, fitted, unseen) < 0.7 * error(model, plain, unseen)


def test_a_shared_matrix_reaches_into_branches():
    text = """g (bool c, float[2, 64] x) => (float[2, 64] y) {
        h = MatMul (x, w)
        m = If (c) <then_branch = t () => (float[2, 64] a) { a = MatMul (h, w) },
                    else_branch = e () => (float[2, 64] b) { b = MatMul (h, v) }>
        y = Gemm <alpha=0.5, beta=2.0> (m, u, bias) }"""
    weights = {name: normal(64, 64, seed=seed) for seed, name in enumerate("uvw")}
    model = with_weights(parse(text), bias=normal(64), **weights)
    feeds = [{"c": np.array(n % 2 == 0), "x": normal(2, 64, seed=n)} for n in range(40)]
    result, notes = quantised(model, feeds[2:])
    assert not {"MatMul", "Gemm"} & operators(result)
    assert not any("does not run" in note for note in notes)
    assert all(error(model, result, feed) < 2.5 * ROUNDING for feed in feeds[:2])


def test_a_decoders_int8_is_standard_and_bears_outlying_channels(tmp_path):
    text = """g (int64[B, S] ids, float[B, P] past) => (float[B, S, 400] y, float[B, P] next) {
        e = Gather (table, ids)  n = Mul (e, gain)  h = MatMul (n, w)
        t = Transpose (table)  y = MatMul (h, t)  next = Identity (past) }"""
    gain, weight = np.ones(256, np.float32), normal(256, 256, seed=1)
    gain[5], weight[5] = 60, weight[5] / 60
    model = with_weights(parse(text), table=normal(400, 256), gain=gain, w=weight)
    model.graph.input[1].name = model.graph.node[-1].input[0] = "past_key_values.0.key"
    cache = {"past_key_values.0.key": np.zeros((2, 0), np.float32)}
    result, _ = quantised(model, [{"ids": np.arange(400).reshape(2, -1), **cache}], Int8)
    assert {node.domain for node in result.graph.node} == {""}
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(result.SerializeToString(), options)
    assert bits(onnx.load(tmp_path / "optimised.onnx")) == [8, 8]
    assert result.ByteSize() < 0.27 * model.ByteSize()
    assert error(model, result, {"ids": np.array([[0, 7, 3], [399, 5, 1]]), **cache}) < 0.06


@pytest.mark.parametrize("options", [{"share": 2}, {"block": 24}, {"block": 8}])
def test_wrong_options_are_refused(options):
    with pytest.raises(UsageError):
        Int4(**options)
