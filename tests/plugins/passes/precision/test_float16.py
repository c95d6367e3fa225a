import numpy as np
import onnx
import onnx_ir as ir
import pytest

from support.graphs import parse, run, save
from support.rewritten import apply, assert_valid, operators
from support.weights import normal, with_weights
from zoo_plugins.backends.reference.backend import ReferenceBackend
from zoo_plugins.passes.precision.float16 import Float16
from zoo_plugins.passes.precision.int8 import Int8

HALF = ir.DataType.FLOAT16


@pytest.fixture
def convert(tmp_path):
    """Checks the result in numpy's float16, since onnxruntime's CPU computes in float32."""

    def converted(model, inputs, *, rows=slice(None), **options):
        result, _ = apply(Float16(**options), model)
        assert_valid(result)
        assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
        actual = ReferenceBackend().load(save(result, tmp_path / "half.onnx")).run(inputs)
        for name, expected in run(model, inputs).items():
            assert np.isfinite(actual[name]).all()
            error = 0.01 * np.abs(expected).max()
            np.testing.assert_allclose(actual[name][rows], expected[rows], atol=error)
        run(result, inputs)
        return result

    return converted


def in_half(model):
    nodes = ir.from_proto(model).graph.all_nodes()
    return [n.op_type for n in nodes if n.outputs[0].dtype == HALF and n.op_type != "Cast"]


def casts(model):
    return sum(node.op_type == "Cast" for node in model.graph.node)


def test_weights_halve_and_only_the_ends_are_cast(convert):
    text = """g (float[N, 8] x) => (float[N, 8] y, float[N, 8] h) {
        h = MatMul (x, w)  r = Relu (h)  y = Add (r, b) }"""
    result = convert(with_weights(parse(text), w=normal(8, 8), b=normal(8)), {"x": normal(3, 8)})
    assert {t.name: len(t.raw_data) for t in result.graph.initializer} == {"w": 128, "b": 16}
    assert casts(result) == 3


@pytest.mark.parametrize("fill", ["-3.4028234e38", "-1e9", "-30000.0", "-10000.0"])
@pytest.mark.parametrize(
    "masking",
    [
        "f = Cast <to=1> (mask)  z = Sub (one, f)  m = Mul (z, fill)  t = Add (s, m)",
        "k = Cast <to=9> (mask)  t = Where (k, s, fill)",
        """k = Cast <to=9> (mask)  m = Where (k, one, fill)
           u = Add (s, m)  v = Min (u, s)  t = Identity (v)""",
    ],
)
def test_a_fully_padded_row_stays_finite_with_attention_in_half(convert, fill, masking):
    text = f"""g (float[2, 4] x, int64[2, 4] mask) => (float[2, 4] y)
        <float one = {{1.0}}, float fill = {{{fill}}}> {{
        s = MatMul (x, w)  {masking}  y = Softmax (t) }}"""
    inputs = {"x": normal(2, 4), "mask": np.array([[1, 1, 0, 0], [0, 0, 0, 0]])}
    result = convert(with_weights(parse(text), w=normal(4, 4)), inputs, rows=0)
    assert {"MatMul", "Softmax"} <= set(in_half(result))


@pytest.mark.parametrize(
    ("masking", "mask"),
    [
        ("m = Mul (mask, fill)", [[0, 0, 1, 1], [1, 1, 1, 1]]),
        ("m = Identity (mask)", [[0, 0, -1e9, -1e9], [-1e9] * 4]),
    ],
)
def test_masks_that_arrive_as_floats_can_be_summed(convert, masking, mask):
    text = f"""g (float[2, 4] x, float[2, 4] mask) => (float[2, 4] y) <float fill = {{-30000.0}}> {{
        s = MatMul (x, w)  {masking}  a = Add (s, m)  b = Add (a, m)  c = Add (b, m)
        y = Softmax (c) }}"""
    inputs = {"x": normal(2, 4), "mask": np.array(mask, np.float32)}
    convert(with_weights(parse(text), w=normal(4, 4)), inputs, rows=0)


def test_a_huge_factor_is_not_taken_for_a_mask(convert):
    text = """g (float[1, 3] x) => (float[1, 3] y) <float sharp = {1e6}> {
        r = Relu (x)  s = Mul (r, sharp)  y = Softmax (s) }"""
    convert(parse(text), {"x": np.array([[1, 3, 2]], np.float32)})


@pytest.mark.parametrize("square", ["Pow (h, two)", "Mul (h, h)"])
def test_a_written_out_norm_takes_large_rows_and_empty_ones(convert, square):
    text = f"""g (float[2, 8] x) => (float[2, 8] y) <float two = {{2.0}}, float eps = {{1e-12}}> {{
        h = MatMul (x, w)  q = {square}  m = ReduceMean <axes=[-1]> (q)  e = Add (m, eps)
        r = Sqrt (e)  n = Div (h, r)  y = MatMul (n, w) }}"""
    x = normal(2, 8) * np.array([[500], [0]], np.float32)
    result = convert(with_weights(parse(text), w=normal(8, 8)), {"x": x})
    assert in_half(result) == ["MatMul", "MatMul"]
    assert casts(result) == 4


@pytest.mark.parametrize(
    ("scaling", "size"),
    [
        ("c = Sub (f, mean)  s = Div (c, spread)", 3e5),
        ("s = Log (f)", 1e9),
        ("q = Mul (f, f)  d = Add (q, q)  s = Sqrt (d)", 250),
    ],
)
def test_inputs_in_their_own_units_are_scaled_before_they_are_rounded(convert, scaling, size):
    text = f"""g (float[3, 2, 4] x) => (float[3, 8] y)
        <float mean = {{9000.0}}, float spread = {{9000.0}}> {{
        f = Flatten (x)  {scaling}  y = MatMul (s, w) }}"""
    model = with_weights(parse(text), w=normal(8, 8))
    assert in_half(convert(model, {"x": normal(3, 2, 4) + size})) == ["MatMul"]


def test_pooling_over_no_tokens_gives_zeros(convert):
    text = """g (float[2, 4] x, int64[2, 4] mask) => (float[2, 1] y)
        <float least = {1e-9}, int64[1] axes = {1}> {
        f = Cast <to=1> (mask)  kept = Mul (x, f)  total = ReduceSum (kept, axes)
        count = ReduceSum (f, axes)  safe = Clip (count, least)  y = Div (total, safe) }"""
    convert(parse(text), {"x": normal(2, 4), "mask": np.array([[1, 1, 1, 0], [0, 0, 0, 0]])})


@pytest.mark.parametrize("kind", ["int64", "float"])
def test_angles_at_far_positions_are_exact(convert, kind):
    text = f"""g (float[2, 2] x, {kind}[2, 1] places) => (float[2, 2] y)
        <float[2] speeds = {{1.0, 0.37}}> {{
        f = Cast <to=1> (places)  angles = Mul (f, speeds)  c = Cos (angles)  y = Mul (x, c) }}"""
    places = np.array([[4099], [70001]], np.int64 if kind == "int64" else np.float32)
    assert in_half(convert(parse(text), {"x": normal(2, 2), "places": places})) == ["Mul"]


def test_activations_that_overflow_are_found_by_running(convert):
    text = """g (int64[B, S] ids) => (float[B, S, 8] y) {
        e = Gather (table, ids)  h = MatMul (e, up)  large = MatMul (h, up)  sum = Add (large, e)
        n = LayerNormalization (sum, gain)  y = MatMul (n, up) }"""
    weights = {"table": normal(50, 8), "up": 150 * normal(8, 8), "gain": normal(8)}
    result = convert(with_weights(parse(text), **weights), {"ids": np.array([[3, 49, 20]])})
    assert in_half(result) == ["Gather", "MatMul", "MatMul"]
    assert all(t.data_type == HALF for t in result.graph.initializer if len(t.dims) == 2)


@pytest.mark.parametrize("size", [1e6, 1e-8])
def test_weights_out_of_range_stay_float32(convert, size):
    text = "g (float[N, 4] x) => (float[N, 4] y) { r = Relu (x)  y = MatMul (r, w) }"
    convert(with_weights(parse(text), w=size * normal(4, 4)), {"x": normal(2, 4)})


def test_resize_keeps_its_float32_scales(convert):
    text = """g (float[1, 1, 2, 2] x) => (float[1, 1, 4, 4] y) <float[4] s = {1, 1, 2, 2}> {
        big = Resize (x, , s)  shape = Shape (big)
        fill = ConstantOfShape <value = float[1] {0.5}> (shape)  y = Add (big, fill) }"""
    assert in_half(convert(parse(text), {"x": normal(1, 1, 2, 2)})) == ["Resize", "Add"]


@pytest.mark.parametrize("condition", [True, False])
def test_branches_and_functions_are_converted(convert, condition):
    text = """g (bool c, float[2, 4] x) => (float[2, 4] y) {
        h = local.Layer (x, w)
        y = If (c) <then_branch = t () => (float[2, 4] a) { a = MatMul (h, w) },
                    else_branch = e () => (float[2, 4] b) { b = Add (h, x) }> }
        <domain: "local", opset_import: ["": 17]> Layer (x, w) => (y) { y = MatMul (x, w) }"""
    model = with_weights(parse(text, domains={"local": 1}), w=normal(4, 4))
    result = convert(model, {"c": np.array(condition), "x": normal(2, 4)})
    assert sorted(in_half(result)) == ["Add", "MatMul", "MatMul"]


def test_sequences_stay_float32(convert):
    text = """g (float[2, 4] x) => (float[1, 4] y) <int64 i = {1}> {
        r = Tanh (x)  parts = SplitToSequence (r)  p = SequenceAt (parts, i)  y = Neg (p) }"""
    convert(parse(text), {"x": normal(2, 4)})


def test_onnxruntimes_operators_are_converted():
    text = """g (float[1, 3, 8] x, int32[1, 3] mask) => (float[1, 3, 8] y) {
        a = com.microsoft.Attention <num_heads=2> (x, w, b, mask)
        n = com.microsoft.SkipLayerNormalization (a, x, gain)
        y = com.microsoft.BiasGelu (n, gain) }"""
    weights = {"w": normal(8, 24), "b": normal(24), "gain": normal(8)}
    model = with_weights(parse(text, domains={"com.microsoft": 1}), **weights)
    result, _ = apply(Float16(), model)
    assert in_half(result) == ["Attention", "SkipLayerNormalization", "BiasGelu"]
    inputs = {"x": normal(1, 3, 8), "mask": np.array([[1, 1, 0]], np.int32)}
    np.testing.assert_allclose(run(result, inputs)["y"], run(model, inputs)["y"], atol=0.02)


def test_an_unknown_operator_keeps_its_types_and_the_lack_of_ranges_is_told():
    text = "g (float[4] x) => (float[4] y) { r = Relu (x)  y = acme.Thing (r) }"
    result, notes = apply(Float16(), parse(text, domains={"acme": 1}))
    assert in_half(result) == ["Relu"]
    assert ir.from_proto(result).graph[-1].inputs[0].dtype == ir.DataType.FLOAT
    assert "ranges were not measured" in notes[0]


def test_converted_and_quantised_graphs_are_left_alone(convert):
    text = "g (float[2, 8] x) => (float[2, 8] y) { h = MatMul (x, w)  y = Relu (h) }"
    model, inputs = with_weights(parse(text), w=normal(8, 8)), {"x": normal(2, 8)}
    once = convert(model, inputs)
    assert apply(Float16(), once)[0] == once
    assert "MatMulInteger" in operators(convert(apply(Int8(), model)[0], inputs))


@pytest.mark.parametrize("keep", ["MatMul", "first/*", "Erf+first/product"])
def test_kept_nodes_keep_their_exact_weights(convert, keep):
    model = parse("g (float[2, 4] x) => (float[2, 4] y) { h = MatMul (x, w)  y = Relu (h) }")
    model.graph.node[0].name = "first/product"
    result = convert(with_weights(model, w=normal(4, 4)), {"x": normal(2, 4)}, keep=keep)
    assert in_half(result) == ["Relu"]
    assert (onnx.numpy_helper.to_array(result.graph.initializer[0]) == normal(4, 4)).all()
