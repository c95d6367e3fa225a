"""Each operator of the Core ML exporter, against onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from support.graphs import parse, run, save
from support.single_nodes import normal, single_node
from zoo.plugin import DimRange, ExportRequest, Unavailable, UsageError, ZooError

try:
    from zoo_coreml.evaluation import evaluate
    from zoo_plugins.exporters.coreml.exporter import CoreMLExporter
    from zoo_plugins.exporters.coreml.operators import OPERATORS
except Unavailable as error:
    pytest.skip(error.message, allow_module_level=True)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


X, Y, PICTURE = normal(2, 3, 4), normal(3, 1), normal(1, 4, 7, 6)
UNIT, POSITIVE = np.tanh(X), np.abs(X) + 0.5
WHOLE, DIVISORS = ints(7, -7, 7, -7, 0, 6), ints(2, 2, -2, -2, 3, 3)
CHANNELS = [np.abs(normal(4, seed=seed)) + 0.1 for seed in range(4)]
UNARY = "Abs Atan Ceil Cos Cosh Elu Erf Exp Floor HardSigmoid HardSwish Identity LeakyRelu Neg Relu"
MORE_UNARY = "Dropout Flatten Shape Sigmoid Sign Sin Sinh Size Softplus Softsign Tanh Transpose"
BINARY = "Add Div Greater GreaterOrEqual Less LessOrEqual Max Min Mul Sub Sum"
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}


STEPS, LENGTHS = normal(5, 3, 4), np.array([5, 2, 0], np.int32)
STATE, MEMORY = normal(2, 3, 6), normal(2, 3, 6, seed=1)
PLACES = np.array([[1, -1], [0, 1], [1, 2]])
EQUATIONS = {
    "bij,bjk->bik": [(2, 3, 4), (2, 4, 5)],
    "bqhd,bkhd->bhqk": [(2, 3, 4, 5), (2, 6, 4, 5)],
    "...ij, ...jk -> ...ki": [(2, 1, 3, 4), (1, 5, 4, 2)],
    "b...d,de": [(2, 3, 4, 5), (5, 6)],
    "abcdi,abcdi->dcba": [(2, 3, 2, 3, 4)] * 2,
    "ij,jk,kl->li": [(2, 3), (3, 4), (4, 5)],
    "abc,bcde->ead": [(2, 3, 4), (3, 4, 5, 6)],
    "i,j->ji": [(2,), (3,)],
    "i,i": [(3,), (3,)],
    "ijk->kj": [(2, 3, 4)],
    "ij,kl->ik": [(2, 3), (4, 5)],
    "ja": [(2, 3)],
}


def recurrent(kind, sides=1, **attributes):
    """The weights of a layer of six units, and its attributes."""
    rows = 6 * {"RNN": 1, "GRU": 3, "LSTM": 4}[kind]
    weights = [normal(sides, rows, 4) / 2, normal(sides, rows, 6) / 3, normal(sides, 2 * rows)]
    outputs = ("y", "h", "c")[: 2 + (kind == "LSTM")]
    direction = {"direction": "bidirectional"} if sides == 2 else {}
    return weights, {"hidden_size": 6, "outputs": outputs, **direction, **attributes}


def recurrent_case(kind, *more, **settings):
    weights, attributes = recurrent(kind, **settings)
    return case(kind, [STEPS], [*weights, *more], **attributes)


def case(op_type, inputs, constants=(), **attributes):
    return pytest.param(op_type, inputs, constants, attributes, id=op_type)


CASES = [
    *(case(name, [X]) for name in f"{UNARY} {MORE_UNARY}".split()),
    *(case(name, [UNIT]) for name in ("Acos", "Asin", "Tan")),
    *(case(name, [POSITIVE]) for name in ("Log", "Reciprocal", "Sqrt")),
    *(case(name, [X, Y]) for name in BINARY.split()),
    *(case(name, [X > 0, Y > 0]) for name in ("And", "Equal", "Or", "Xor")),
    *(
        case(name, [X], axes=[0, -1], keepdims=0, opset=11)
        for name in OPERATORS
        if "Reduce" in name
    ),
    *(case(name, [X], axis=1) for name in ("ArgMax", "ArgMin", "LogSoftmax", "Softmax")),
    *(case(name, [PICTURE]) for name in ("GlobalAveragePool", "GlobalMaxPool")),
    *(case(name, [PICTURE], **WINDOW) for name in ("AveragePool", "MaxPool")),
    *(case(name, [WHOLE, DIVISORS]) for name in ("Div", "Mod")),
    case("AveragePool", [PICTURE], count_include_pad=1, **WINDOW),
    case("BatchNormalization", [PICTURE], CHANNELS, epsilon=0.1),
    case("Cast", [X * 3], to=onnx.TensorProto.INT64),
    case("Cast", [WHOLE], to=onnx.TensorProto.BOOL),
    case("CastLike", [WHOLE], [floats(1)]),
    case("Clip", [X], [np.float32(-0.5), np.float32(0.2)]),
    case("Clip", [X], min=0.0, opset=9),
    case("Concat", [X, POSITIVE], [X[:, :0]], axis=-2),
    case("Conv", [PICTURE], [normal(6, 2, 3, 2), normal(6)], group=2, **WINDOW),
    case("Conv", [PICTURE], [normal(6, 4, 2, 2)], auto_pad="SAME_LOWER"),
    case("Conv", [X], [normal(5, 3, 2)], dilations=[2]),
    case("ConvTranspose", [PICTURE], [normal(4, 3, 3, 2)], output_padding=[1, 0], **WINDOW),
    case("CumSum", [X], [np.int64(-2)], exclusive=1, reverse=1),
    case("Expand", [Y > 0], [ints(2, 1, 4)]),
    case("Gather", [X, ints(-1, 0, 2)], axis=1),
    case("Gather", [X > 0], [np.int64(-1)], axis=2),
    case("GatherElements", [X, (X > 0).astype(np.int64) - 1], axis=1),
    case("GatherND", [X, np.array([[1, -1], [0, 1]])]),
    case("Gelu", [X], opset=20),
    case("Gelu", [X], opset=20, approximate="tanh"),
    case("Gemm", [X[0]], [normal(5, 4), normal(5)], transB=1, beta=2.0),
    case("Gemm", [X[0], normal(3, 5), normal(4, 1)], transA=1, alpha=0.5, beta=2.0),
    case("InstanceNormalization", [PICTURE], CHANNELS[:2]),
    case("IsNaN", [floats(1, np.nan)]),
    case("LayerNormalization", [X], CHANNELS[:2], epsilon=0.1),
    case("LayerNormalization", [X, normal(3, 4)], axis=1),
    case("MatMul", [X], [normal(4, 5)]),
    case("MatMul", [PICTURE], [normal(6, 5)]),
    case("MatMul", [X, normal(2, 4, 5)]),
    case("MaxPool", [PICTURE], kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
    case("Not", [X > 0]),
    case("Pad", [X], [ints(0, 1, 2, 0, 0, 1), np.float32(3)]),
    case("Pad", [X], [ints(0, 1, 2, 0, 0, 1)], mode="reflect"),
    case("Pad", [WHOLE], [ints(1, 2)], mode="edge"),
    case("Pad", [X, ints(0, 2, -1, 0, -1, 3)], [np.float32(3)]),
    case("Pow", [X], [np.int64(3)]),
    case("PRelu", [X], [Y]),
    case("Range", [np.int64(2), np.int64(9)], [np.int64(3)]),
    case("Reshape", [X], [ints(0, -1, 2, 1)]),
    case("Resize", [PICTURE], [None, floats(1, 1, 2, 1.5)]),
    case("Resize", [PICTURE], [None, None, ints(1, 4, 5, 9)], mode="cubic"),
    case("Resize", [PICTURE], [floats(1, 1, 2, 2)], mode="linear", opset=10),
    case("Slice", [X], [ints(1, -1), ints(2**62, -(2**62)), ints(1, 2), ints(1, -2)]),
    case("Slice", [X], starts=[1], ends=[-1], axes=[2], opset=9),
    case("Slice", [X, ints(1), ints(3)], [ints(2)]),
    case("Softmax", [X], opset=11),
    case("Split", [X], [ints(1, 3)], axis=-1, outputs=("y", "z")),
    case("Split", [X], axis=1, num_outputs=2, opset=18, outputs=("y", "z")),
    case("Squeeze", [PICTURE]),
    case("Tile", [X], [ints(1, 2, 3)]),
    case("TopK", [X], [ints(2)], largest=0, outputs=("y", "z")),
    case("TopK", [X, ints(2)], axis=1, outputs=("y", "z")),
    case("Trilu", [X], [np.int64(1)], upper=0),
    case("Unsqueeze", [X], [ints(-1, 1)]),
    case("Where", [X > 0, Y], [np.float32(2)]),
    *(recurrent_case(kind) for kind in ("RNN", "GRU", "LSTM")),
    *(recurrent_case(kind, direction="reverse", clip=0.4) for kind in ("RNN", "GRU", "LSTM")),
    *(recurrent_case(kind, LENGTHS, STATE, sides=2) for kind in ("RNN", "GRU", "LSTM")),
    recurrent_case("RNN", sides=2, activations=["Relu", "Softsign"]),
    recurrent_case("GRU", None, STATE, sides=2, linear_before_reset=1),
    recurrent_case("GRU", activations=["HardSigmoid", "LeakyRelu"], activation_alpha=[0.3, 0.1]),
    recurrent_case("LSTM", None, STATE, MEMORY, normal(2, 18), sides=2),
    recurrent_case("LSTM", LENGTHS, STATE, MEMORY, normal(2, 18), sides=2),
    recurrent_case("LSTM", activations=["HardSigmoid", "Elu", "Softplus"]),
    *(
        case("Einsum", [normal(*shape, seed=n) for n, shape in enumerate(shapes)], equation=text)
        for text, shapes in EQUATIONS.items()
    ),
    case("Einsum", [X], [normal(5, 4, 3)], equation="bij,kji->bk"),
    case("Einsum", [normal(3, 2, 3)], equation="iji->ji"),
    *(case("NonZero", [x]) for x in (X > 0, np.maximum(X, 0), WHOLE, 0 * X)),
    case("ScatterND", [X, PLACES[:2], normal(2, 4)]),
    case("ScatterND", [X > 0], [ints(1, -1, 2), np.array(X[1, -1, 2] <= 0)]),
    *(
        case("ScatterND", [X, PLACES, normal(3, 4)], reduction=name, opset=18)
        for name in ("add", "mul", "max", "min")
    ),
    case("ScatterElements", [X[0], PLACES, normal(3, 2)], axis=1, reduction="add"),
    case("ScatterElements", [X[0], PLACES[:2], normal(2, 2)], axis=1),
    case("ConstantOfShape", [ints(2, 3)], value=numpy_helper.from_array(ints(7))),
]


def exported(folder, model, dims=None, **options):
    request = ExportRequest(graph=save(model, folder / "g.onnx"), folder=folder, dims=dims or {})
    return CoreMLExporter(**options).export(request)


def with_constants(op_type, inputs, constants, attributes):
    model, feed = single_node(op_type, [*inputs, *constants], fixed=True, **attributes)
    for value in list(model.graph.input)[len(inputs) :]:
        model.graph.initializer.append(numpy_helper.from_array(feed.pop(value.name), value.name))
        model.graph.input.remove(value)
    return model, feed


def assert_computes(package, model, feed, tolerance=2e-5, half=False):
    given = {
        name: np.array(value, np.float32 if value.dtype.kind == "f" else np.int32, ndmin=1)
        for name, value in feed.items()
    }
    actual = evaluate(package, half=half).run(given)
    for name, value in run(model, feed).items():
        expected = np.array(value, np.float32 if value.dtype.kind == "f" else np.int32, ndmin=1)
        np.testing.assert_allclose(actual[name], expected, tolerance, tolerance, strict=True)


@pytest.mark.parametrize(("op_type", "inputs", "constants", "attributes"), CASES)
def test_an_operator_computes_what_onnxruntime_does(
    tmp_path, op_type, inputs, constants, attributes
):
    model, feed = with_constants(op_type, inputs, constants, attributes)
    assert_computes(exported(tmp_path, model, precision="float32"), model, feed)


def flexible(model, *names):
    """Name the inputs' axes, with one letter each. A dot stays fixed."""
    for value, letters in zip(model.graph.input, names, strict=True):
        for dim, letter in zip(value.type.tensor_type.shape.dim, letters, strict=True):
            if letter != ".":
                dim.dim_param = letter
    return model


@pytest.mark.parametrize("options", [{"target": "iOS15"}, {"target": "iOS18"}])
@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_a_recurrent_layer_takes_any_length_in_float16(tmp_path, kind, options):
    weights, attributes = recurrent(kind, sides=2)
    model, feed = with_constants(kind, [STEPS], weights, attributes)
    package = exported(tmp_path, flexible(model, "sb."), **options)
    for shape in ((1, 1, 4), (9, 2, 4)):
        assert_computes(package, model, dict.fromkeys(feed, normal(*shape)), 2e-2, half=True)


def test_a_recurrent_layer_with_its_batch_first(tmp_path):
    weights, attributes = recurrent("GRU", sides=2)
    plain, feed = with_constants("GRU", [STEPS], [*weights, LENGTHS, STATE], attributes)
    constants = [*weights, LENGTHS, STATE.swapaxes(0, 1)]
    turned, given = with_constants(
        "GRU", [STEPS.swapaxes(0, 1)], constants, attributes | {"layout": 1}
    )
    actual = evaluate(exported(tmp_path, turned, precision="float32")).run(given)
    expected = run(plain, feed)  # onnxruntime has only the other layout.
    np.testing.assert_allclose(actual["y"], expected["y"].transpose(2, 0, 1, 3), atol=1e-5)
    np.testing.assert_allclose(actual["h"], expected["h"].swapaxes(0, 1), atol=1e-5)


@pytest.mark.parametrize("equation", [text for text in EQUATIONS if "..." not in text])
def test_einsum_at_flexible_sizes(tmp_path, equation):
    arrays = [normal(*shape, seed=n) for n, shape in enumerate(EQUATIONS[equation])]
    model, feed = with_constants("Einsum", arrays, [], {"equation": equation})
    flexible(model, *equation.partition("->")[0].split(","))
    assert_computes(exported(tmp_path, model, precision="float32"), model, feed)


@pytest.mark.parametrize(
    "placing", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
@pytest.mark.parametrize(
    ("wanted", "attributes"),
    [
        ([floats(1, 1, 2, 3)], {"mode": "linear"}),
        ([floats(1, 1, 0.5, 1.7)], {"mode": "linear"}),
        ([None, ints(1, 4, 1, 9)], {"mode": "linear"}),
        ([floats(1, 1, 2, 0.5)], {}),
        ([None, ints(1, 4, 5, 9)], {"nearest_mode": "floor"}),
    ],
)
def test_resizing_a_picture_of_flexible_size(tmp_path, placing, wanted, attributes):
    attributes = attributes | {"coordinate_transformation_mode": placing}
    model, feed = with_constants("Resize", [PICTURE], [None, *wanted], attributes)
    package = exported(tmp_path, flexible(model, "..hw"), precision="float32")
    for shape in ((1, 4, 2, 3), (1, 4, 11, 8)):
        assert_computes(package, model, dict.fromkeys(feed, normal(*shape)))


def test_float16_makes_no_zeros_of_what_non_zero_is_given(tmp_path):
    model, feed = single_node("NonZero", [floats(1e-20, 0, 3)], fixed=True)
    assert_computes(exported(tmp_path, model), model, feed, half=True)


def test_where_chooses_between_truth_values(tmp_path):
    arrays = [X > 0, Y > 0, Y > 1]
    model, feed = single_node("Where", arrays, fixed=True)
    given = {name: value.astype(np.int32) for name, value in feed.items()}
    result = evaluate(exported(tmp_path, model)).run(given)["y"]
    np.testing.assert_array_equal(result, np.where(*arrays))


def test_every_operator_has_a_case():
    assert {each.id for each in CASES} == set(OPERATORS)


def test_shapes_are_followed_through_a_range_of_sizes(tmp_path):
    model = parse("""
        g (float[B, N, 4] x) => (float[B, N, 2, 2] y, float[B, N] z, float[B, M, 4] w) {
            zero = Constant <value = int64 {0}> ()
            one = Constant <value = int64 {1}> ()
            heads = Constant <value = int64[4] {0, 0, 2, 2}> ()
            last = Constant <value = int64[1] {-1}> ()
            second = Constant <value = int64[1] {1}> ()
            y = Reshape (x, heads)
            rows = Shape <end = 2> (x)
            n = Gather (rows, one)
            places = Range (zero, n, one)
            real = Cast <to = 1> (places)
            z = Expand (real, rows)
            w = Slice (x, second, last, second)
        }""")
    package = exported(tmp_path, model, {"N": DimRange(3, 9)}, precision="float32")
    for shape in ((1, 3, 4), (2, 9, 4)):
        assert_computes(package, model, {"x": normal(*shape)})


def test_a_mask_stays_finite_in_float16_even_over_a_whole_row(tmp_path):
    model = parse("""
        g (float[2, 4] x, int64[2, 4] mask) => (float[2, 4] y) {
            least = Constant <value = float {-1e30}> ()
            hidden = Cast <to = 1> (mask)
            bias = Mul (hidden, least)
            once = Add (x, bias)
            twice = Add (once, bias)
            y = Softmax (twice)
        }""")
    feed = {"x": normal(2, 4), "mask": np.array([[0, 0, 1, 1], [1, 1, 1, 1]])}
    assert_computes(exported(tmp_path, model), model, feed, 2e-3, half=True)


def test_a_sum_of_squares_does_not_overflow_in_float16(tmp_path):
    model = parse("""
        g (float[2, 4] x) => (float[2, 4] y) {
            squares = Mul (x, x)
            mean = ReduceMean <axes = [-1]> (squares)
            root = Sqrt (mean)
            y = Div (x, root)
        }""")
    assert_computes(exported(tmp_path, model), model, {"x": 900 * normal(2, 4)}, 2e-3, half=True)


def test_an_index_is_not_computed_in_float16(tmp_path):
    model = parse("""
        g (int64[3] x) => (int64[3] y) <float third = {0.33334}> {
            real = Cast <to = 1> (x)
            part = Mul (real, third)
            y = Cast <to = 7> (part)
        }""")
    assert_computes(exported(tmp_path, model), model, {"x": ints(3, 300, 9003)}, half=True)


def test_a_result_that_overflows_in_float16_is_refused(tmp_path):
    model = parse("g (float[1] x) => (float[1] y) { y = Exp (x) }")
    session = CoreMLExporter().evaluate(exported(tmp_path, model))
    with pytest.raises(ZooError, match="y does not stay finite in float16"):
        session.run({"x": floats(20)})


def test_a_batch_norm_is_folded_into_its_convolution(tmp_path):
    model = parse("""
        g (float[1, 4, 7, 6] x) => (float[1, 4, 5, 4] y) {
            c = Conv (x, w, b)
            y = BatchNormalization <epsilon = 0.2> (c, p, q, r, s)
        }""")
    weights = zip("wbpqrs", [normal(4, 4, 3, 3), normal(4), *CHANNELS], strict=True)
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights)
    assert_computes(exported(tmp_path, model, precision="float32"), model, {"x": PICTURE})


def test_fused_operators_are_written_out(tmp_path):
    model = parse(
        "g (float[2, 3, 4] x) => (float[2, 3, 4] y) { y = com.microsoft.FastGelu (x) }",
        domains={"com.microsoft": 1},
    )
    assert_computes(exported(tmp_path, model, precision="float32"), model, {"x": X})


def test_all_that_is_unsupported_is_named_at_once(tmp_path):
    model = parse("""
        g (float[3, 3] x) => (float z, int64[1, 3] w) {
            real = Hardmax (x)
            z = Det (real)
            w = ArgMax <select_last_index = 1> (x)
        }""")
    with pytest.raises(ZooError, match=r"ArgMax \(select_last_index=1\), Det, Hardmax$"):
        exported(tmp_path, model)


def test_names_that_core_ml_refuses_are_changed_and_recorded(tmp_path):
    inputs = [helper.make_tensor_value_info(name, 1, [2]) for name in ("a.b", "a_b")]
    outputs = [helper.make_tensor_value_info(name, 1, [2]) for name in ("0", "state")]
    nodes = [
        helper.make_node("Sub", ["a.b", "a_b"], ["0"]),
        helper.make_node("Neg", ["0"], ["state"]),
    ]
    package = exported(tmp_path, helper.make_model(helper.make_graph(nodes, "g", inputs, outputs)))
    names = {name: info.name for name, info in CoreMLExporter().signature(package).items()}
    assert names == {"a.b": "a_b_", "a_b": "a_b", "0": "var_0", "state": "var_state"}
    result = evaluate(package).run({"a_b_": floats(5, 1), "a_b": floats(2, 2)})
    assert result["var_state"].tolist() == [-3, 1]


def test_options_that_contradict_each_other_are_refused():
    with pytest.raises(UsageError, match="iOS15 has no 8-bit weights"):
        CoreMLExporter(weights="int8", target="iOS15")
    with pytest.raises(UsageError, match="cannot have float32 weights"):
        CoreMLExporter(weights="float32")
