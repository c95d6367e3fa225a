import numpy as np
import onnx
import onnxruntime
import pytest

from support.graphs import parse, run, save
from support.rewritten import apply, assert_valid, operators
from support.weights import normal, with_weights
from zoo.plugin import UsageError
from zoo_plugins.backends.reference.backend import ReferenceBackend
from zoo_plugins.passes.precision.int8 import Int8

LINEAR = "g (float[B, S, 64] x) => (float[B, S, 32] y) { h = MatMul (x, w)  y = Add (h, b) }"


def linear(opset=17, **weights):
    return with_weights(parse(LINEAR, opset), **{"w": normal(64, 32), "b": normal(32), **weights})


def error(model, result, inputs):
    """That of the worst row, relative to the row."""
    expected, actual = run(model, inputs)["y"], run(result, inputs)["y"]
    assert actual.shape == expected.shape
    return (np.linalg.norm(actual - expected, axis=-1) / np.linalg.norm(expected, axis=-1)).max()


def quantized(model, **options):
    result, _ = apply(Int8(**options), model)
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    return result


@pytest.mark.parametrize("scale", ["token", "tensor"])
@pytest.mark.parametrize("opset", [9, 11, 17, 21])
def test_a_product_is_done_in_integers(opset, scale):
    model = linear(opset)
    result = quantized(model, scale=scale)
    assert_valid(result)
    assert "MatMul" not in operators(result)
    assert error(model, result, {"x": normal(2, 5, 64, seed=1)}) < 0.03


@pytest.mark.parametrize(
    ("scale", "kernel"), [("token", "MatMulIntegerToFloat"), ("tensor", "DynamicQuantizeMatMul")]
)
def test_onnxruntime_takes_its_fast_kernel_and_gives_the_same(tmp_path, scale, kernel):
    result, inputs = quantized(linear(), scale=scale), {"x": normal(2, 5, 64, seed=1)}
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    (fast,) = onnxruntime.InferenceSession(result.SerializeToString(), options).run(None, inputs)
    assert kernel in operators(onnx.load(tmp_path / "optimised.onnx"))
    np.testing.assert_allclose(fast, run(result, inputs)["y"], atol=1e-4)


def test_a_token_does_not_depend_on_the_others():
    model, x = linear(), normal(3, 5, 64, seed=1)
    x[1] *= 1e4
    x[2] = 0
    result = quantized(model)
    assert (run(result, {"x": x})["y"][:1] == run(result, {"x": x[:1]})["y"]).all()
    assert error(model, result, {"x": x}) < 0.03
    assert run(result, {"x": x[:0]})["y"].shape == (0, 5, 32)


def test_the_largest_products_do_not_saturate(tmp_path):
    weight = np.abs(normal(64, 32)).clip(max=1) * np.sign(normal(32))
    result, inputs = quantized(linear(w=weight)), {"x": np.ones((1, 2, 64), np.float32)}
    (stored,) = (t for t in result.graph.initializer if t.data_type == onnx.TensorProto.INT8)
    pairs = onnx.numpy_helper.to_array(stored).astype(int).reshape(32, 2, 32).sum(axis=1)
    assert 255 * np.abs(pairs).max() < 2**15
    exact = ReferenceBackend().load(save(result, tmp_path / "int8.onnx")).run(inputs)
    np.testing.assert_allclose(run(result, inputs)["y"], exact["y"], rtol=1e-5)


def test_an_outlying_channel_does_not_drown_the_rest():
    text = """g (float[B, S, 64] x) => (float[B, S, 32] y) {
        n = LayerNormalization (x, gain)  y = MatMul (n, w) }"""
    gain = np.where(np.arange(64) == 7, 100, 1).astype(np.float32)
    model = with_weights(parse(text), gain=gain, w=normal(64, 32) / gain[:, None])
    assert error(model, quantized(model), {"x": normal(2, 9, 64, seed=1)}) < 0.04


@pytest.mark.parametrize(
    "head",
    [
        "y = Gemm <transB=1, alpha=0.5, beta=3.0> (e, table, bias)",
        "t = Transpose (table)  y = MatMul (e, t)",
    ],
)
def test_a_tied_head_leaves_no_float_table(head):
    text = f"g (int64[N] ids) => (float[N, 200] y) {{ e = Gather (table, ids)  {head} }}"
    model = with_weights(parse(text), table=normal(200, 64), bias=normal(200))
    result = quantized(model)
    assert "MatMulInteger" in operators(result)
    assert result.ByteSize() < 0.65 * model.ByteSize()
    assert error(model, result, {"ids": np.array([0, 7, 199])}) < 0.03


def test_convolutions_are_stored_in_a_quarter_of_the_space():
    text = "g (float[N, 16, 6, 6] x) => (float[N, 32, 4, 4] y) { y = Conv (x, w) }"
    sizes = np.logspace(-3, 3, 32, dtype=np.float32).reshape(-1, 1, 1, 1)
    model = with_weights(parse(text), w=normal(32, 16, 3, 3) * sizes)
    result = quantized(model)
    assert result.ByteSize() < 0.3 * model.ByteSize()
    assert error(model, result, {"x": normal(1, 16, 6, 6, seed=1)}) < 0.1


@pytest.mark.parametrize("more", ["", ", unidirectional=1", ", qkv_hidden_sizes=[32, 32, 32]"])
@pytest.mark.parametrize("mask", [[[1, 1, 1, 1], [1, 1, 0, 0]], [4, 2]])
def test_fused_attention_projects_in_integers(more, mask):
    mask = np.array(mask, np.int32)
    text = f"""g (float[2, 4, 32] x, int32{list(mask.shape)} mask) => (float[2, 4, 32] y) {{
        y = com.microsoft.Attention <num_heads=2{more}> (x, w, b, mask) }}"""
    model = parse(text, domains={"com.microsoft": 1})
    model = with_weights(model, w=normal(32, 96) / 8, b=normal(96))
    result = quantized(model)
    assert "MatMulInteger" in operators(result)
    assert error(model, result, {"x": normal(2, 4, 32, seed=1), "mask": mask}) < 0.03


def test_a_shared_matrix_is_stored_once_and_reaches_into_branches():
    text = """g (bool c, float[2, 64] x) => (float[2, 64] y) {
        h = MatMul (x, w)
        y = If (c) <then_branch = t () => (float[2, 64] a) { a = MatMul (h, w) },
                    else_branch = e () => (float[2, 64] b) { b = Neg (h) }> }"""
    model = with_weights(parse(text), w=normal(64, 64))
    result = quantized(model)
    assert_valid(result)
    assert [t.data_type for t in result.graph.initializer if len(t.dims) == 2] == [3]
    assert error(model, result, {"c": np.array(True), "x": normal(2, 64, seed=1)}) < 0.04


@pytest.mark.parametrize("options", [{"share": 0.5}, {"spare": 0.5}, {"keep": "noisy"}])
def test_the_noisiest_layer_is_the_one_left_in_float(options):
    text = """g (float[N, 64] x) => (float[N, 64] y) <float faint = {0.01}> {
        h = MatMul (x, first)  s = Mul (h, faint)  p = MatMul (s, second)  y = Add (p, h) }"""
    model = with_weights(parse(text), first=normal(64, 64), second=normal(64, 64, seed=2))
    model.graph.node[0].name = "noisy"
    result = quantized(model, **options)
    assert [node.name for node in result.graph.node if node.op_type == "MatMul"] == ["noisy"]
    assert error(model, result, {"x": normal(5, 64, seed=1)}) < 0.003


@pytest.mark.parametrize(
    ("options", "spared"), [({"spare": 0.25}, ["body"]), ({"share": 0.75}, ["head"])]
)
def test_sparing_a_little_passes_over_a_huge_layer(options, spared):
    text = "g (float[N, 64] x) => (float[N, 512] y) { h = MatMul (x, a)  y = MatMul (h, b) }"
    model = with_weights(parse(text), a=normal(64, 64), b=normal(64, 512, seed=2))
    model.graph.node[0].name, model.graph.node[1].name = "body", "head"
    result = quantized(model, **options)
    assert [node.name for node in result.graph.node if node.op_type == "MatMul"] == spared


def test_a_graph_with_nothing_to_quantise_says_so():
    once = quantized(linear())
    twice, notes = apply(Int8(), once)
    assert twice == once
    assert "no float32 weights" in notes[0]


@pytest.mark.parametrize(
    "options", [{"scale": "row"}, {"share": 2}, {"spare": 2}, {"share": "most"}]
)
def test_wrong_options_are_refused(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        Int8(**options)


def test_an_old_graph_with_nothing_to_quantise_keeps_its_opset():
    model = parse("a4f4e72446d474ca (float[N] x) => (float[N] scores) { scores = Relu (x) }", 9)
    result, notes = apply(Int8(), model)
    assert result.opset_import == model.opset_import
    assert notes == [
        "the graph that gives scores has no float32 weights that can be stored in 8 bits"
    ]
