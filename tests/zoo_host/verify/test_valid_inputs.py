"""Made-up inputs reach far, and count only where they are valid."""

import numpy as np
import pytest

from support.faulty_backends import install_faulty_backend
from support.graphs import parse, run, save
from zoo import Zoo
from zoo._graph.signature import inputs_of
from zoo._types.model import GraphInfo, TensorInfo
from zoo._verify.noise import with_fixed_noise
from zoo._verify.sizes import USUAL, input_shapes
from zoo._verify.uses import uses_of

# As Silero VAD: a branch for each sample rate, and a reflection that short sound is too short for.
DETECTOR = """g (float[n, t] x, int64 rate) => (float[n, ?] y)
    <int64 wide = {16000}, int64[4] pads = {0, 0, 0, SIZE}> {
    padded = Pad <mode = "reflect"> (x, pads)  is_wide = Equal (rate, wide)
    y = If (is_wide) <then_branch = t () => (float[n, ?] a) { a = Tanh (padded) },
                      else_branch = e () => (float[n, ?] b) { b = Sin (padded) }> }"""
BROKEN_INSIDE_A_LOOP = """g (float[2] x) => (float[2] y)
    <int64 turns = {2}, float limit = {5}, int64[1] bad = {7}> {
    y = Loop (turns, , x) <body = b (int64 i, bool go, float[2] v) => (bool on, float[2] w) {
        on = Identity (go)  top = ReduceMax <keepdims = 0> (v)  big = Greater (top, limit)
        [rare] w = If (big) <then_branch = t () => (float[?] p) { p = Reshape (v, bad) },
                             else_branch = e () => (float[2] q) { q = Tanh (v) }> }> }"""
NOISY = """g (float[n, 8] x) => (float[n, 8] y) {
    r = RandomNormalLike (x)  h = Add (x, r)  y = Tanh (h) }"""


@pytest.fixture(autouse=True)
def faulty(monkeypatch):
    install_faulty_backend(monkeypatch)


def results(tmp_path, text, *backends, **options):
    path = save(parse(text), tmp_path / "m.onnx")
    return list(Zoo().coverage([path], backends=backends, **options).models[0].results.values())


@pytest.mark.parametrize(
    ("names", "pins", "holds"),
    [
        (("p", "p + 1"), {}, lambda a, b: b == a + 1),
        (("2*n", "n"), {}, lambda a, b: a == 2 * b),
        (("2*n", "n - 1"), {}, lambda a, b: a == 2 * (b + 1)),
        (("2*n", "n"), {"2*n": 50}, lambda a, b: (a, b) == (50, 25)),
        (("w", "floor(w/2) + 1"), {"w": 9}, lambda a, b: (a, b) == (9, 5)),
        (("seq-len", "p2o.Dynamic.1"), {}, lambda a, b: a == b),
    ],
)
def test_sizes_follow_the_formulas_in_their_names(names, pins, holds):
    inputs = tuple(TensorInfo(f"x{n}", "float32", (1, name)) for n, name in enumerate(names))
    for sizes in USUAL:
        shapes = input_shapes(GraphInfo("model", "", inputs, ()), sizes, pins)
        assert holds(shapes["x0"][1], shapes["x1"][1])


def test_inputs_that_become_sizes_or_indices_get_no_extreme_values(tmp_path):
    text = """g (float[2] x, float[2] speed, int64[2] at, int64[2] by, int64[2] k)
        => (float[?, ?] a, float[2] b, int64[2] c) {
        sizes = Cast <to = 7> (speed)  a = ConstantOfShape (sizes)
        b = Gather (x, at)  c = Div (k, by) }"""
    path = save(parse(text), tmp_path / "m.onnx")
    assert uses_of(GraphInfo("model", str(path), inputs_of(path), ())).steering == {
        "speed",
        "at",
        "by",
    }


def test_a_fault_in_large_values_only_is_found(tmp_path):
    text = """g (float[n, 4] x) => (float[n, 4] y) <float k = {20}> {
        over = Sub (x, k)  y = Relu (over) }"""
    assert [r.status for r in results(tmp_path, text, "faulty:skew=Relu")] == ["mismatch"]


def test_sound_is_long_enough_and_has_the_rates_that_the_graph_knows(tmp_path):
    text = DETECTOR.replace("SIZE", "128")
    found = results(tmp_path, text, "onnxruntime", "faulty:skew=Tanh", "faulty:skew=Sin")
    assert [result.status for result in found] == ["ok", "mismatch", "mismatch"]
    assert Zoo().import_model(tmp_path / "m.onnx").verification.unchecked == ()
    Zoo().export("m", tmp_path / "out")
    assert np.load(tmp_path / "out/io.npz")["rate"] == 16_000


def test_without_a_valid_input_it_is_unknown_and_data_settles_it(tmp_path):
    text = DETECTOR.replace("SIZE", "20000")
    (result,) = results(tmp_path, text, "onnxruntime")
    assert result.status == "unknown"
    assert "--data" in result.detail
    assert "--data" in Zoo().import_model(tmp_path / "m.onnx").verification.hint
    np.savez(tmp_path / "rows.npz", x=np.ones((1, 30_000), np.float32), rate=16_000)
    (result,) = results(tmp_path, text, "onnxruntime", data=tmp_path / "rows.npz")
    assert result.status == "ok"
    assert Zoo().export("m", tmp_path / "out", data=tmp_path / "rows.npz").checked_by


def test_a_branch_that_no_input_gets_through_is_named(tmp_path):
    path = save(parse(BROKEN_INSIDE_A_LOOP), tmp_path / "m.onnx")
    assert Zoo().import_model(path).verification.unchecked == ("the then branch of the If rare",)
    assert results(tmp_path, BROKEN_INSIDE_A_LOOP, "onnxruntime")[0].status == "unknown"


def test_a_random_graph_is_compared_with_the_same_noise(tmp_path):
    backends = ("onnxruntime", "faulty:skew=Tanh", "faulty:refuse=RandomNormalLike")
    found = results(tmp_path, NOISY, *backends)
    assert [result.status for result in found] == ["ok", "mismatch", "unsupported"]
    assert Zoo().import_model(tmp_path / "m.onnx").verification.status == "verified"
    assert "io.npz" not in Zoo().export("m", tmp_path / "out").files
    x = {"x": np.zeros((1, 8), np.float32)}
    with Zoo().session("m") as session:
        assert not np.array_equal(session.run(x)["y"], session.run(x)["y"])


@pytest.mark.parametrize(
    ("node", "mean", "deviation"),
    [
        ("RandomNormalLike <mean = 3.0, scale = 2.0> (x)", 3, 2),
        ("RandomUniform <shape = [9000], low = 1.0, high = 4.0> ()", 2.5, 3 / 12**0.5),
        ("Bernoulli (x)", 0.2, 0.4),
    ],
)
def test_fixed_noise_has_the_distribution_of_its_operator(tmp_path, node, mean, deviation):
    path = save(parse(f"g (float[n] x) => (float[?] y) {{ y = {node} }}"), tmp_path / "m.onnx")
    with with_fixed_noise(path) as twin:
        first, second = (run(twin, {"x": np.full(9000, 0.2, np.float32)})["y"] for _ in range(2))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose([first.mean(), first.std()], [mean, deviation], rtol=0.08)
