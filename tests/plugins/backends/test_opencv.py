"""Where OpenCV's binding would change a value or a setting without a word."""

import math

import ml_dtypes
import numpy as np
import onnx
import pytest

from support.graphs import parse, save
from support.rewritten import apply, assert_valid
from zoo._plugins.choice import choose
from zoo.plugin import BackendSpec, ZooError
from zoo_plugins.passes.plain_forms import RegroupGelu, WrapIndices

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


def load(model):
    return choose(BackendSpec, "opencv").create().load(save(model, "model.onnx"))


def rewritten(rewrite, model):
    result, _ = apply(rewrite(), model)
    assert_valid(result)
    assert apply(rewrite(), result)[0] == result
    return result


@pytest.mark.parametrize(
    "products", ["p = Mul (half, gate)  y = Mul (x, p)", "p = Mul (gate, half)  y = Mul (p, x)"]
)
def test_the_gelu_that_torch_writes_runs_once_regrouped(products):
    model = parse(f"""g (float[N] x) => (float[N] y)
        <float root = {{1.4142135}}, float one = {{1}}, float half = {{0.5}}> {{
        d = Div (x, root)  e = Erf (d)  gate = Add (e, one)  {products} }}""")
    x = np.float32([-2, -0.3, 0, 1.5])
    y = load(rewritten(RegroupGelu, model)).run({"x": x})["y"]
    np.testing.assert_allclose(y, [v * (1 + math.erf(v / 2**0.5)) / 2 for v in x], atol=1e-6)


def test_a_negative_index_is_refused_until_it_is_wrapped():
    model = parse("""g (float[B, N, 3] x, int64[B, 1] i) => (float[B, 3] y) {
        y = GatherND <batch_dims = 1> (x, i) }""")
    x = np.arange(24, dtype=np.float32).reshape(2, 4, 3)
    session, last = load(model), {"x": x, "i": np.int64([[1], [-1]])}
    expected = x[[0, 1], [1, 3]]
    np.testing.assert_array_equal(session.run({"x": x, "i": np.int64([[1], [3]])})["y"], expected)
    with pytest.raises(ZooError, match="input i holds the index -1"):
        session.run(last)
    np.testing.assert_array_equal(load(rewritten(WrapIndices, model)).run(last)["y"], expected)


def test_a_negative_index_is_seen_beside_one_that_large_weights_give():
    model = parse("""g (float[1, 5000] x) => (float[1] y) <int64[1, 1] last = {-1}> {
        h = Mul (x, w)  best = ArgMax <axis = 1> (h)
        i = Concat <axis = 1> (last, best)  y = GatherND (h, i) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(5000, np.float32), "w"))
    with pytest.raises(ZooError, match="constant last holds the index -1"):
        load(model)


def test_a_window_is_of_the_graphs_opset_or_refused():
    text, size = "g (int32 x) => (float[N] y) { y = HammingWindow (x) }", np.array(8, np.int32)
    expected = (25 - 21 * np.cos(np.arange(8) * np.pi / 4)) / 46
    np.testing.assert_allclose(load(parse(text, 17)).run({"x": size})["y"], expected, atol=1e-6)
    with pytest.raises(ZooError, match="ignore the alpha and beta of HammingWindow"):
        load(parse(text, 29))


def test_more_value_heads_than_key_heads_are_refused():
    text = """g (float[1, 3, 8] x, float[1, 3, 20] v) => (float[1, 3, 20] y) {
        y, state = LinearAttention <q_num_heads = 2, kv_num_heads = 2, v_num_heads = 4,
            update_rule = "linear"> (x, x, v) }"""
    with pytest.raises(ZooError, match="ignore the v_num_heads of LinearAttention"):
        load(parse(text, 29))
