"""int8 with real inputs to calibrate on. The right answer is the float32 graph's."""

from collections import Counter

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

from support.graphs import parse, run, save
from support.rewritten import apply, assert_valid, operators
from support.weights import normal, with_weights
from zoo._graph.calibration import offering
from zoo_plugins.backends.reference.backend import ReferenceBackend
from zoo_plugins.passes.precision.int8 import Int8

RESIDUAL = """g (float[N, 3, H, W] x) => (float[N, 16, A, B] y) {
    s = Conv <pads = [1, 1, 1, 1]> (x, stem)  r = Relu (s)
    a = Conv <pads = [1, 1, 1, 1]> (r, w1)
    n = BatchNormalization (a, gain, shift, mean, variance)  h = Relu (n)
    b = Conv (h, w2, shift)  sum = Add (b, r)  out = Relu (sum)
    p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (out)
    y = Conv (p, w3)
}"""
TWO = """g (float[N, 16, H, W] x) => (float[N, 16, H, W] y) {{
    a = Conv (x, w1)  {}  y = Conv (h, w2)
}}"""


def kernel(*shape, seed):
    return normal(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[1:])))


def residual(opset=17):
    return with_weights(
        parse(RESIDUAL, opset),
        stem=kernel(16, 3, 3, 3, seed=1),
        w1=kernel(16, 16, 3, 3, seed=2),
        w2=kernel(16, 16, 1, 1, seed=3),
        w3=kernel(16, 16, 1, 1, seed=4),
        gain=1 + normal(16, seed=5) / 4,
        shift=normal(16, seed=6) / 4,
        mean=normal(16, seed=7) / 4,
        variance=np.exp(normal(16, seed=8)),
    )


def two(between, **weights):
    usual = {"w1": kernel(16, 16, 1, 1, seed=1), "w2": kernel(16, 16, 1, 1, seed=2)}
    return with_weights(parse(TWO.format(between), 17), **(usual | weights))


def calibrated(model, shape=(1, 16, 8, 8), feeds=None, **options):
    feeds = feeds or [{"x": normal(*shape, seed=100 + seed)} for seed in range(12)]
    with offering(lambda: feeds):
        result, _ = apply(Int8(**options), model)
    assert_valid(result)
    assert [out.name for out in result.graph.output] == [out.name for out in model.graph.output]
    return result


def error(model, result, shape=(2, 16, 9, 7), output="y"):
    inputs = {"x": normal(*shape, seed=50)}
    expected, found = run(model, inputs)[output], run(result, inputs)[output]
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def integer_weights(result):
    """By convolution, in the order of the graph: None for one in float32."""
    sources = [n.inputs[1].producer() for n in ir.from_proto(result).graph if n.op_type == "Conv"]
    return [source and source.inputs[0].const_value.numpy() for source in sources]


def in_integers(result):
    return [weight is not None for weight in integer_weights(result)]


@pytest.mark.parametrize("opset", [9, 12, 17, 21])
def test_all_but_the_first_layer_run_in_integers_at_any_size(opset):
    result = calibrated(model := residual(opset), (1, 3, 12, 12))
    assert in_integers(result) == [False, True, True, True]
    assert error(model, result, (2, 3, 10, 16)) < 0.04


def test_onnxruntime_stays_in_bytes_from_the_first_to_the_last(tmp_path):
    result, inputs = calibrated(residual(), (1, 3, 12, 12)), {"x": normal(1, 3, 8, 8)}
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    options.log_severity_level = 3
    (fast,) = onnxruntime.InferenceSession(result.SerializeToString(), options).run(None, inputs)
    ran = Counter(node.op_type for node in onnx.load(tmp_path / "optimised.onnx").graph.node)
    expected = {"QLinearConv": 3, "QLinearAdd": 1, "QuantizeLinear": 1, "DequantizeLinear": 1}
    assert {name: ran[name] for name in expected} == expected
    plain = run(result, inputs)["y"]
    assert np.linalg.norm(fast - plain) < 0.02 * np.linalg.norm(plain)


@pytest.mark.parametrize("backend", ["reference", "openvino"])
def test_other_backends_run_it(tmp_path, backend):
    make = ReferenceBackend
    if backend == "openvino":
        pytest.importorskip("openvino")
        from zoo_plugins.backends.openvino_runtime.backend import OpenVinoBackend as make
    model, inputs = residual(), {"x": normal(1, 3, 8, 8)}
    path = save(calibrated(model, (1, 3, 12, 12)), tmp_path / "model.onnx")
    expected, found = run(model, inputs)["y"], make().load(path).run(inputs)["y"]
    assert np.linalg.norm(found - expected) < 0.06 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    "between",
    [
        "h = Clip (a, zero, one)",
        "h = Clip (a, one, two)",
        "h = LeakyRelu (a)",
        "h = HardSwish (a)",
        "s = Sigmoid (a)  h = Mul (a, s)",
        "h = Add (a, a)",
        "h = Add (a, one)",
        "m = GlobalAveragePool (a)  g = Conv (m, w1)  h = Add (a, g)",
        "c = Concat <axis = 1> (a, x)  h = Conv (c, wide)",
        "r = Relu (a)  h = Conv <group = 16, pads = [1, 1, 1, 1]> (r, depthwise)",
        "r = Relu (a)  h = Conv <group = 2> (r, grouped)",
    ],
)
def test_whatever_lies_between_two_convolutions_keeps_its_meaning(between):
    constants = {name: np.array(at, np.float32) for at, name in enumerate(["zero", "one", "two"])}
    constants |= {
        "wide": kernel(16, 32, 1, 1, seed=3),
        "depthwise": kernel(16, 1, 3, 3, seed=4),
        "grouped": kernel(16, 8, 1, 1, seed=5),
    }
    uneven = kernel(16, 16, 1, 1, seed=1) * np.linspace(0.5, 2, 16, dtype="f")[:, None, None, None]
    model = two(between, w1=uneven, **{k: v for k, v in constants.items() if k in between})
    result = calibrated(model)
    assert any(in_integers(result))
    assert error(model, result) < 0.06


def test_a_loud_channel_does_not_drown_the_others_and_other_readers_get_it_unscaled():
    loud = np.ones((16, 1, 1, 1), np.float32)
    loud[:2] = 300
    w1, w2 = kernel(16, 16, 1, 1, seed=1), kernel(16, 16, 1, 1, seed=2)
    model = two("h = Relu (a)", w1=w1 * loud, w2=w2 / loud.reshape(1, 16, 1, 1))
    model.graph.output.append(onnx.helper.make_tensor_value_info("h", 1, ["N", 16, "H", "W"]))
    result = calibrated(model)
    assert in_integers(result) == [True, True]
    assert max(error(model, result), error(model, result, output="h")) < 0.04


def test_one_outlier_in_the_calibration_does_not_set_the_range():
    feeds = [{"x": normal(1, 16, 256, 256, seed=100 + seed)} for seed in range(4)]
    feeds[0]["x"][0, 0, 5, 5] = 20
    result = calibrated(two("h = Relu (a)"), feeds=feeds)
    first = next(n for n in ir.from_proto(result).graph if n.op_type == "QuantizeLinear")
    assert 255 * first.inputs[1].const_value.numpy() < 20


def test_no_pair_of_products_can_saturate_sixteen_bits():
    model = two("h = Relu (a)", w1=1 + kernel(16, 16, 1, 1, seed=1) / 8)
    for weight in [
        *integer_weights(calibrated(model)),
        integer_weights(calibrated(residual(), (1, 3, 8, 8)))[1],
    ]:
        in_order = np.moveaxis(weight, 1, -1).reshape(len(weight), -1).astype(int)
        assert 255 * np.abs(in_order[:, ::2] + in_order[:, 1::2]).max() < 2**15


def test_the_layer_that_costs_the_most_is_spared():
    # Only a small difference between two large channels matters, and bytes lose it.
    w1 = kernel(16, 16, 1, 1, seed=1)
    w1[1::2] = w1[::2] + w1[1::2] / 100
    w2 = np.repeat(kernel(16, 8, 1, 1, seed=2), 2, axis=1) * np.tile([100, -100], 8)[:, None, None]
    steps = "  ".join(f"t{at + 1} = Conv (t{at}, w{at + 1})" for at in range(14))
    text = f"g (float[N, 16, H, W] t0) => (float[N, 16, H, W] t14) {{ {steps} }}"
    turns = {
        f"w{at}": np.linalg.qr(normal(16, 16, seed=at))[0][..., None, None] for at in range(1, 15)
    }
    text = text.replace("t0", "x").replace("t14", "y")
    model = with_weights(parse(text, 17), **(turns | {"w5": w1, "w6": w2.astype(np.float32)}))
    assert [at for at, is_so in enumerate(in_integers(calibrated(model)), 1) if not is_so] == [5, 6]
    assert sum(in_integers(calibrated(model, share=0.5))) == 7
    assert error(model, calibrated(model)) < 0.1


def test_sound_has_one_axis():
    text = TWO.format("h = Relu (a)").replace("H, W", "T")
    model = with_weights(
        parse(text, 17), w1=kernel(16, 16, 1, seed=1), w2=kernel(16, 16, 1, seed=2)
    )
    result = calibrated(model, (1, 16, 64))
    assert in_integers(result) == [True, True]
    assert error(model, result, (2, 16, 30)) < 0.04


def test_what_is_kept_stays_in_float32():
    model = two("h = Relu (a)")
    model.graph.node[0].name = "first"
    assert in_integers(calibrated(model, keep="first")) == [False, True]


def test_without_real_inputs_no_range_is_guessed():
    result, notes = apply(Int8(), residual())
    assert "QuantizeLinear" not in operators(result)
    assert any("no real input" in note for note in notes)
