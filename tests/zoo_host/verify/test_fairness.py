"""The judge is fair both ways: planted faults fail, and the right twins beside them pass.

Run as a script, with a number of seeds and PYTHONPATH=tests, it prints the counts in judging.md.
"""

import sys
from collections import Counter

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from support.graphs import parse, run
from support.judged import FAULTS, FORMS, HEADS, Network, judged
from zoo._graph.builder import parse_model
from zoo._verify.tolerance import sample_of

RNG = np.random.default_rng


def floats(values):
    return np.asarray(values, np.float32)


def status(text, x, y, backend="onnxruntime", opset=17, **weights):
    model = parse_model(text, opset, **{name: np.asarray(w) for name, w in weights.items()})
    return judged(model, {"x": x}, {"y": y}, backend).status


def twins_of(network, backends):
    runs = [(form, "onnxruntime") for form in FORMS] + [("plain", name) for name in backends]
    for form, backend in runs:
        outcome = judged(network.graph(form), {"x": network.x}, {"y": network.answer()}, backend)
        yield f"{form} on {backend}", outcome


def faults_of(network):
    for fault in filter(network.is_changed_by, FAULTS):
        yield fault, judged(network.graph(fault=fault), {"x": network.x}, {"y": network.answer()})


@pytest.mark.parametrize("head", HEADS)
def test_right_twins_pass_and_planted_faults_fail(head):
    networks = [Network(seed, head) for seed in (0, 1)]
    twins = [pair for network in networks for pair in twins_of(network, ["reference"])]
    assert [(name, outcome.detail) for name, outcome in twins if outcome.status != "ok"] == []
    faults = [pair for network in networks for pair in faults_of(network)]
    assert faults
    assert [name for name, outcome in faults if outcome.status != "mismatch"] == []


@pytest.mark.parametrize("backend", ["tract", "openvino"])
def test_other_runtimes_pass(backend):
    pytest.importorskip(backend)
    for head in ("softmax", "sigmoid", "residual"):
        network = Network(2, head)
        outcome = judged(network.graph(), {"x": network.x}, {"y": network.answer()}, backend)
        assert outcome.status == "ok", outcome.detail


@pytest.mark.parametrize("head", ["masked", "sigmoid", "residual", "tiny"])
def test_a_lock_s_sample_is_judged_alike(head):
    network = Network(0, head)
    case = {"samples": {"y": sample_of(network.answer())}, "origin": "lock"}
    assert judged(network.graph("lowered"), {"x": network.x}, {}, **case).status == "ok"
    assert judged(network.graph(fault="rows"), {"x": network.x}, {}, **case).status == "mismatch"


@pytest.mark.parametrize("name", ["mnist_cntk_opset8", "keras_tf2onnx"])
def test_a_changed_weight_in_a_real_file_fails(corpus, name):
    model = onnx.load(corpus / "onnx" / name / "model.onnx")
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = {
        value.name: RNG(0)
        .uniform(0.5, 2, [dim.dim_value or 3 for dim in value.type.tensor_type.shape.dim])
        .astype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
        for value in model.graph.input
        if value.name not in weights
    }
    expected, seen = run(model, inputs), 0
    assert judged(model, inputs, expected, "reference").status == "ok"
    for tensor in [t for t in model.graph.initializer if t.data_type == onnx.TensorProto.FLOAT][:6]:
        right = numpy_helper.to_array(tensor)
        tensor.CopyFrom(numpy_helper.from_array(right * floats(1.02), tensor.name))
        pairs = zip(expected.values(), run(model, inputs).values(), strict=True)
        if any(np.abs(a - b).max() > 1e-3 * np.abs(a).max() for a, b in pairs):
            seen += 1
            assert judged(model, inputs, expected).status == "mismatch", tensor.name
        tensor.CopyFrom(numpy_helper.from_array(right, tensor.name))
    assert seen


@pytest.mark.parametrize(("to", "factor"), [(16, 1.12), (10, 1.02), (10, 1.001)])
def test_a_dead_cast_buys_nothing(to, factor):
    x = floats(RNG(0).uniform(0.5, 1, (50, 4)))
    text = f"g (float[N, 4] x) => (float[N, 4] y) {{ dead = Cast <to = {to}> (x)  y = Mul (x, k) }}"
    assert status(text, x, x, k=floats(factor)) == "mismatch"


def test_a_live_cast_buys_its_rounding_for_what_passes_through_it():
    text = """g (float[N, 4] x) => (float[N, 8] y) {
        half = Cast <to = 10> (x)  back = Cast <to = 1> (half)
        both = Concat <axis = 1> (back, x)  y = Mul (both, k) }"""
    x = floats(RNG(0).uniform(0.5, 1, (50, 4)))
    y = np.hstack([x, x])
    assert status(text, x, y, k=floats([1] * 8)) == "ok"
    assert status(text, x, y, k=floats([1.04] + [1] * 7)) == "mismatch"
    assert status(text, x, y, k=floats([1] * 7 + [1.001])) == "mismatch"
    # The source's own framework did not round so, and the conversion should not.
    model = parse_model(text, 17, k=floats([1] * 8))
    assert judged(model, {"x": x}, {"y": y}, origin="original").status == "mismatch"


def test_bfloat16_is_measured_where_only_the_evaluator_has_it():
    text = """g (bfloat16[N, 32] x) => (bfloat16[N, 8] y) { a = MatMul (x, w)  y = Relu (a) }"""
    x, w = (
        RNG(n).normal(size=s).astype(ml_dtypes.bfloat16) for n, s in enumerate([(40, 32), (32, 8)])
    )
    y = np.maximum(floats(x) @ (floats(w) * floats(RNG(2).uniform(0.998, 1.002, w.shape))), 0)
    assert status(text, x, y.astype(x.dtype), "reference", w=w) == "ok"
    assert status(text, x, (y * 1.2).astype(x.dtype), "reference", w=w) == "mismatch"


def test_a_graph_cannot_excuse_itself_by_losing_its_digits():
    text = "g (float[N, 4] x) => (float[N, 4] y) { far = Add (x, k)  y = Sub (far, k) }"
    x = floats(RNG(0).uniform(0.5, 1, (50, 4)))
    assert status(text, x, x, "onnxruntime:optimize=none", k=floats(4e6)) == "mismatch"


@pytest.mark.parametrize("backend", ["onnxruntime", "reference"])
@pytest.mark.parametrize("offset", [1e4, 1e5, [1e5] + [0] * 9])
@pytest.mark.parametrize("layer", ["a = MatMul (x, w)  y = Add (a, b)", "y = Gemm (x, w, b)"])
def test_a_large_offset_hides_no_fault(layer, offset, backend):
    text = f"g (float[N, 512] x) => (float[N, 10] y) {{ {layer} }}"
    x, w = floats(RNG(0).normal(size=(16, 512))), floats(RNG(1).normal(size=(512, 10)) / 22)
    y = floats(x.astype(float) @ w + offset)
    assert status(text, x, y, backend, w=w, b=floats(offset)) == "ok"
    wrong = w * floats([1.3] + [1] * 9)
    assert status(text, x, y, backend, w=wrong, b=floats(offset)) == "mismatch"


def test_small_values_scattered_among_large_ones_are_judged():
    text = "g (float[N, 32] x) => (float[N, 32] y) { y = Mul (x, k) }"
    x = floats(np.where(np.eye(32), 0.01, RNG(0).normal(size=(32, 32)) * 1000))
    y = np.nextafter(x, np.inf)
    assert status(text, x, y, k=floats(np.ones((32, 32)))) == "ok"
    assert status(text, x, y, k=floats(1 + np.eye(32))) == "mismatch"


def test_a_timestamp_that_is_a_minute_off_fails():
    text = "g (double[N, 4] x) => (double[N, 4] y) { y = Add (x, k) }"
    x = 1.7e9 + RNG(0).normal(size=(8, 4)) * 100
    assert status(text, x, np.nextafter(x + 1, 0), k=1.0) == "ok"
    assert status(text, x, x + 1, k=61.0) == "mismatch"


def test_ones_that_become_a_mask_are_exact():
    text = """g (float[N, 8] x) => (float[N, 8] y) {
        kept = Greater (x, low)  ones = Cast <to = 1> (kept)  gone = Sub (one, ones)
        mask = Mul (gone, huge)  scaled = Mul (x, k)  scores = Add (scaled, mask)
        y = Softmax (scores) }"""
    x = floats(RNG(0).normal(size=(20, 8)))
    powers = np.exp(x.astype(float)) * (x > -1)
    y = floats(powers / powers.sum(1, keepdims=True))
    numbers = {"low": floats(-1), "one": floats(1), "huge": np.finfo(np.float32).min}
    assert status(text, x, y, k=floats(1), **numbers) == "ok"
    assert status(text, x, y, k=floats(1.003), **numbers) == "mismatch"


def test_a_near_tie_may_fall_either_way_and_nothing_else_may():
    text = """g (float[N, 3] x) => (int64[N] y) {
        scores = Mul (x, k)  y = ArgMax <axis = 1, keepdims = 0> (scores) }"""
    x = floats([[0.7, np.nextafter(floats(0.7), floats(1)), 0.1], [0.2, 0.3, 0.301]])
    for labels, wanted in {
        (0, 2): "ok",
        (1, 2): "ok",
        (2, 2): "mismatch",
        (1, 1): "mismatch",
    }.items():
        assert status(text, x, np.array(labels), k=floats(1.3)) == wanted


def test_an_exact_tie_has_one_right_side():
    text = "g (float[N] x) => (float[N] y) { halves = Mul (x, k)  y = Round (halves) }"
    x = floats([*range(4, 100, 2), 1])
    assert status(text, x, np.round(x / 2), k=floats(0.5)) == "ok"
    assert status(text, x, np.floor(x / 2 + 0.5), k=floats(0.5)) == "mismatch"


def test_a_quantiser_may_round_a_near_tie_either_way():
    text = """g (float[N] x) => (float[N] y) {
        q = QuantizeLinear (x, scale)  y = DequantizeLinear (q, scale) }"""
    scale, steps = floats(0.037), floats(np.arange(200))
    x = (steps + floats([0.5] * 10 + [0.2] * 190)) * scale
    for up in (0, 1):
        assert status(text, x, (steps + up * (steps < 10)) * scale, scale=scale) == "ok"
    assert status(text, x, (steps + (steps == 150)) * scale, scale=scale) == "mismatch"


@pytest.mark.parametrize("opset", [9, 17])
def test_rounding_is_measured_in_branches_and_behind_computed_sizes(opset):
    text = """g (float[N, 64] x) => (float[N, 64] y) {
        size = Shape (x)  real = Cast <to = 1> (size)  part = Div (real, seven)
        again = Mul (part, seven)  whole = Cast <to = 7> (again)  same = Reshape (x, whole)
        y = If (yes) <
            then_branch = t () => (float[N, 64] c) {
                a = MatMul (same, q)  b = MatMul (a, t)  c = Sub (b, x) },
            else_branch = e () => (float[N, 64] d) { d = Neg (x) }> }"""
    x, q = (
        floats(RNG(0).normal(size=(16, 64))),
        floats(np.linalg.qr(RNG(1).normal(size=(64, 64)))[0]),
    )
    t = q.T * floats(1.0005)
    y = floats(x.astype(float) @ q @ t - x)
    weights = {"q": q, "seven": floats(7), "yes": True, "opset": opset}
    assert status(text, x, y, t=t, **weights) == "ok"
    assert status(text, x, y, t=q.T * floats(1.0006), **weights) == "mismatch"


def test_random_numbers_are_no_rounding():
    text = """g (float[N] x) => (float[N] y) {
        drawn = RandomUniformLike <low = 0.0, high = 0.01> (x)  y = Add (x, drawn) }"""
    x = floats(RNG(0).uniform(1, 2, 50))
    assert judged(parse(text), {"x": x}, {"y": x}).status == "mismatch"


if __name__ == "__main__":
    for head in HEADS:
        counts = Counter()
        for network in (Network(seed, head) for seed in range(int(sys.argv[1]))):
            twins = twins_of(network, ["reference", "tract", "openvino"])
            counts.update(f"twins {outcome.status}" for _, outcome in twins)
            counts.update(f"faults {outcome.status}" for _, outcome in faults_of(network))
        print(head, dict(counts))
