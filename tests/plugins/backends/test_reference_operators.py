"""The operators that the reference backend supplies, against onnxruntime's."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.single_nodes import (
    assert_same,
    normal,
    on_onnxruntime,
    on_reference,
    parse,
    single_node,
)

flags = st.integers(0, 1)


def assert_agrees(model, feed):
    assert_same(on_reference(model, feed), on_onnxruntime(model, feed))


@st.composite
def windows(draw):
    """The spatial sizes of an input, and the attributes of a window over it."""
    rank = draw(st.integers(1, 3))

    def each(low, high, count=rank):
        return draw(st.lists(st.integers(low, high), min_size=count, max_size=count))

    attributes = {"kernel_shape": each(2, 3), "strides": each(1, 2)}
    if padding := draw(st.sampled_from([None, None, "SAME_UPPER", "SAME_LOWER", "VALID"])):
        return each(5, 7), {**attributes, "auto_pad": padding}
    return each(5, 7), {**attributes, "pads": each(0, 1, 2 * rank), "dilations": each(1, 2)}


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool", "LpPool"])
@given(windows(), flags, flags)
def test_pooling(op_type, window, ceil_mode, option):
    sizes, attributes = window
    own = {"MaxPool": "storage_order", "AveragePool": "count_include_pad", "LpPool": "p"}[op_type]
    attributes = {**attributes, own: option + (own == "p")}
    attributes["ceil_mode"] = ceil_mode if "pads" in attributes else 0
    outputs = ["y", "at"] if op_type == "MaxPool" else ["y"]
    assert_agrees(*single_node(op_type, [normal(2, 2, *sizes)], outputs, opset=19, **attributes))


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
@given(windows(), st.sampled_from([1, 2, 4]), flags)
def test_convolutions(op_type, window, group, biased):
    sizes, attributes = window
    channels = (8, 4 // group) if op_type == "Conv" else (4, 8 // group)
    arrays = [normal(2, 4, *sizes), normal(*channels, *attributes["kernel_shape"]), normal(8)]
    assert_agrees(*single_node(op_type, arrays[: 2 + biased], group=group, **attributes))


@pytest.mark.parametrize("size", [{"output_padding": [1]}, {"output_shape": [8]}])
def test_the_size_of_a_transposed_convolution(size):
    arrays = [normal(1, 2, 4), normal(2, 3, 3)]
    assert_agrees(*single_node("ConvTranspose", arrays, strides=[2], **size))


@pytest.mark.parametrize(("op_type", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@given(st.sampled_from(["forward", "reverse", "bidirectional"]), st.tuples(*[flags] * 6))
def test_recurrent_layers(op_type, gates, direction, options):
    biased, ragged, started, clipped, unusual, variant = options
    ways, is_lstm = 1 + (direction == "bidirectional"), op_type == "LSTM"
    arrays = [
        normal(4, 3, 5),
        normal(ways, gates * 2, 5),
        normal(ways, gates * 2, 2),
        normal(ways, gates * 4) if biased else None,
        np.int32([4, 1, 3]) if ragged else None,
        normal(ways, 3, 2) if started else None,
        *([normal(ways, 3, 2, seed=1), normal(ways, 6)] if is_lstm and started else []),
    ]
    attributes = {"direction": direction, "hidden_size": 2, "clip": 0.7 if clipped else None}
    attributes |= {"GRU": {"linear_before_reset": variant}, "LSTM": {"input_forget": variant}}.get(
        op_type, {}
    )
    if unusual:
        attributes["activations"] = ["HardSigmoid", "Relu", "Softsign"][: max(1, gates - 1)] * ways
        attributes |= {"activation_alpha": [0.3] * ways, "activation_beta": [0.4] * ways}
    assert_agrees(*single_node(op_type, arrays, ["y", "h", "c"][: 2 + is_lstm], **attributes))


@settings(max_examples=60)
@given(
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]),
    st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    st.lists(st.sampled_from([0.5, 0.8, 1.5, 2]), min_size=2, max_size=2),
    flags,
)
def test_resize(mode, transformation, rounding, scales, by_size):
    x, scales = normal(1, 2, 5, 8), np.float32([1, 1, *scales])
    arrays = [x, None, None, np.int64(scales * x.shape)] if by_size else [x, None, scales]
    attributes = {"coordinate_transformation_mode": transformation, "nearest_mode": rounding}
    assert_agrees(*single_node("Resize", arrays, mode=mode, fixed=True, **attributes))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("op_type", "opset"), [("Upsample", 7), ("Upsample", 9), ("Resize", 10)])
def test_resizing_in_old_opsets(op_type, opset, mode):
    scales = [1.0, 1.0, 0.6 if op_type == "Resize" else 2.0, 1.5]
    arrays = [normal(1, 2, 5, 4), np.float32(scales)][: 1 + (opset > 7)]
    attributes = {"mode": mode, "scales": scales if opset == 7 else None}
    assert_agrees(*single_node(op_type, arrays, opset=opset, **attributes))


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("axis", [None, 0, -2])
def test_the_softmax_axis_follows_the_opset(op_type, opset, axis):
    assert_agrees(*single_node(op_type, [normal(2, 3, 4)], opset=opset, axis=axis))


@pytest.mark.parametrize("opset", [7, 9, 15])
def test_batch_normalization_uses_the_stored_statistics(opset):
    arrays = [normal(2, 3, 4), *np.abs(normal(4, 3))]
    assert_agrees(*single_node("BatchNormalization", arrays, opset=opset, momentum=0.9))


@pytest.mark.parametrize("opset", [13, 17])
def test_layer_normalization_keeps_double_precision(opset):
    arrays = [normal(2, 3, 4, dtype=np.float64), *normal(2, 3, 4, dtype=np.float64, seed=1)]
    model, feed = single_node("LayerNormalization", arrays, opset=opset, axis=1)
    assert_same(on_reference(model, feed), on_onnxruntime(model, feed), tolerance=1e-12)


def test_erf_is_exact_in_float32():
    x = np.float32([*np.linspace(-7, 7, 20001), 1e-20, np.inf, -np.inf, np.nan])
    actual = on_reference(*single_node("Erf", [x]))["y"]
    np.testing.assert_allclose(actual, [math.erf(value) for value in x], rtol=7e-8)


CATEGORIES = {"cats_int64s": [1, 2], "cats_strings": ["a", "b"]}


@pytest.mark.parametrize(
    "case",
    [
        single_node("Unsqueeze", [normal(2, 3)], opset=11, axes=[2, 0]),
        single_node("Squeeze", [normal(1, 3, 1, 2)], opset=11, axes=[2, 0]),
        single_node("Scatter", [normal(3, 4), [[1, 3]], normal(1, 2)], opset=9, axis=1),
        single_node("DequantizeLinear", [np.uint8([3, 9]), np.float32(2), np.uint8(4)], opset=10),
        single_node("DequantizeLinear", [np.int8([[3, 9]]), np.float32([2, 3])], opset=13),
        single_node("MatMul", [normal(3, 90, dtype=np.float16), normal(90, dtype=np.float16)]),
        single_node(
            "AveragePool",
            [normal(1, 1, 32)],
            opset=19,
            kernel_shape=[5],
            strides=[3],
            dilations=[2],
            ceil_mode=1,
            count_include_pad=1,
        ),
        single_node("ai.onnx.ml.CategoryMapper", [[2, 5]], **CATEGORIES),
        single_node("ai.onnx.ml.CategoryMapper", [np.array(["b", "c"], object)], **CATEGORIES),
    ],
    ids=lambda case: case[0].graph.node[0].op_type,
)
def test_single_forms(case):
    assert_agrees(*case)


@pytest.mark.parametrize("count", [0, 3])
def test_a_loop_without_a_condition_stacks_its_scan_outputs(count):
    model = parse("""
        g (int64 n, float[2, 2] x) => (float[2, 2] y, float[N, 2, 2] all, int64[N] steps) {
            y, all, steps = Loop (n, "", x) <body = b (int64 i, bool go, float[2, 2] s)
                    => (bool on, float[2, 2] next, float[2, 2] seen, int64 step) {
                on = Identity (go)  next = Mul (s, x)  seen = Neg (s)  step = Identity (i)
            }>
        }""")
    assert_agrees(model, {"n": np.array(count), "x": normal(2, 2)})


def test_a_scan_backwards_along_another_axis():
    model = parse("""
        g (float[2] start, float[2, 3] x) => (float[2] y, float[2, 3] sums) {
            y, sums = Scan (start, x) <
                num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [1], scan_output_directions = [1],
                body = b (float[2] s, float[2] item) => (float[2] next, float[2] seen) {
                    next = Add (s, item)  seen = Identity (next)
                }>
        }""")
    assert_agrees(model, {"start": normal(2), "x": normal(2, 3)})


@pytest.mark.parametrize("condition", [True, False])
def test_an_optional_from_a_branch(condition):
    model = parse("""
        g (bool c, float[2] x) => (bool y, float[2] z) {
            maybe = If (c) <
                then_branch = t () => (optional(float[2]) a) { a = Optional (x) },
                else_branch = e () => (optional(float[2]) b) { b = Optional <type = float[2]> () }>
            y = OptionalHasElement (maybe)
            surely = Optional (x)
            z = OptionalGetElement (surely)
        }""")
    assert_agrees(model, {"c": np.array(condition), "x": normal(2)})
