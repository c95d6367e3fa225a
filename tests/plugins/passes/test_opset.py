import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx.reference import ReferenceEvaluator

from support.graphs import parse, run
from support.onnx_import import import_folder
from zoo.plugin import UsageError, ZooError
from zoo_plugins.passes.opset.model import Opset

X = {"x": np.random.default_rng(0).normal(size=(2, 3, 5, 4)).astype(np.float32)}
CONSTANTS = """<int64[1] one = {1}, int64[0] none = {}, int64 k = {1}, int64[2] pads = {1, 2},
    float low = {-0.5}, float[4] w = {1, 2, 3, 4}, float[3] v = {1, 2, 3},
    float[4] up = {1, 1, 1.7, 2.5}, float[4] down = {1, 1, 0.7, 0.6}, bool yes = {1}>"""


def graph(body, opset, functions=""):
    text = f"g (float[B, 3, S, 4] x) => (float[] y) {CONSTANTS} {{ {body} }} {functions}"
    return parse(text, opset, domains={"com.microsoft": 1, "local": 1})


def converted(proto, version):
    model = ir.from_proto(onnx.ModelProto.FromString(proto.SerializeToString()))
    assert Opset(version)(model).modified
    assert model.opset_imports[""] == version
    return ir.to_proto(model)


def assert_computes(model, expected):
    np.testing.assert_allclose(run(model, X)["y"], expected, atol=1e-5, rtol=1e-5, strict=True)
    # The checker wants every output to have a shape.
    output = onnx.helper.np_dtype_to_tensor_dtype(expected.dtype)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", output, expected.shape))
    onnx.checker.check_model(model, full_check=True)


@pytest.mark.parametrize("target", [11, 13, 17, 21])
@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (9, "y = Slice <starts = [1], ends = [-1], axes = [2]> (x)"),
        (9, "y, i = TopK <k = 2> (x)"),
        (9, 'y = Upsample <mode = "linear"> (x, up)'),
        (7, "y = Upsample <scales = [1.0, 1.0, 2.0, 3.0]> (x)"),
        (7, "y, mask = Dropout <ratio = 0.5> (x)"),
        (7, "y = BatchNormalization <spatial = 1> (x, v, v, v, v)"),
        (10, "u, i = TopK (x, one) n = Neg (u) y = Scatter <axis = 3> (x, i, n)"),
        (10, "y = Resize (x, up)"),
        (10, "y = Resize (x, down)"),
        (10, "y = Clip <max = 0.5> (x)"),
        (10, "y = Pad <pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 7.0> (x)"),
        (12, "y = Softmax (x)"),
        (12, "y = Hardmax <axis = 2> (x)"),
        (12, "u = Unsqueeze <axes = [0, -1]> (x) y = Squeeze <axes = [0]> (u)"),
        (12, "a, y = Split <axis = 3> (x)"),
        (14, "y = LogSoftmax <axis = 1> (x)"),
        (14, "y = Trilu <upper = 0> (x, k)"),
        (14, "y = HardSwish (x)"),
        (14, "s = Shape (x) y = Reshape <allowzero = 1> (x, s)"),
        (15, "s = Shape <start = -2> (x) y = CastLike (s, x)"),
        (18, "y = ReduceMean <keepdims = 0> (x, one)"),
        (18, "a = Neg (one) y = ReduceL2 (x, a)"),
        (18, "y = ReduceMax <noop_with_empty_axes = 1> (x, none)"),
        (18, "y = Mish (x)"),
        (18, "y = Pad (x, pads, low, one)"),
        (18, "a, y = Split <axis = 1, num_outputs = 2> (x)"),
        (18, "y = LayerNormalization <epsilon = 0.1> (x, w, w)"),
        (18, "a, b, y = LayerNormalization <axis = 2> (x, w)"),
        (20, "y = Gelu (x)"),
        (20, 'y = Gelu <approximate = "tanh"> (x)'),
        (22, "y = MaxPool <kernel_shape = [2, 2], dilations = [1, 1]> (x)"),
        (23, "y = RMSNormalization (x, w)"),
        (24, "y = Swish <alpha = 2.0> (x)"),
        (
            20,
            """y = If (yes) <then_branch = t () => (float[] a) { a = Gelu (x) },
                             else_branch = e () => (float[] b) { b = ReduceMin (x, one) }>""",
        ),
    ],
)
def test_the_result_computes_what_the_source_does(opset, body, target):
    source = graph(body, opset)
    assert_computes(converted(source, target), run(source, X)["y"])


@pytest.mark.parametrize("target", [13, 17])
@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (18, "a, y = Split <axis = 2, num_outputs = 2> (x)"),
        (21, "y = GroupNormalization <num_groups = 3> (x, v, v)"),
        (23, "y = Attention <is_causal = 1> (x, x, x)"),
        (29, "y = Attention <scale = 0.3> (x, x, x)"),
        (
            29,
            """m = Constant <value = float[1, 4] {1, 2, 3, 4}> ()
               y = Gemm <transB = 1, alpha = 2.0> (x, m, low)""",
        ),
    ],
)
def test_the_newest_operators_match_the_reference_evaluator(opset, body, target):
    source = graph(body, opset)
    assert_computes(converted(source, target), ReferenceEvaluator(source).run(None, X)[0])


def test_negative_axes_are_counted_forwards_below_opset_11():
    source = graph("m = ReduceMean <axes = [-1]> (x) y = Concat <axis = -1> (x, m)", 13)
    model = converted(source, 9)
    assert [onnx.helper.get_attribute_value(node.attribute[0]) for node in model.graph.node] == [
        [3],
        3,
    ]
    assert_computes(model, run(source, X)["y"])


def test_the_old_broadcasting_lines_up_at_its_axis():
    source = graph("y = Add <broadcast = 1, axis = 1> (x, v)", 6)
    assert_computes(converted(source, 17), X["x"] + np.float32([1, 2, 3]).reshape(3, 1, 1))


@pytest.mark.parametrize("target", [13, 14, 17])
def test_a_premature_normalisation_after_a_fused_operator_becomes_standard(target):
    source = graph("h = com.microsoft.Gelu (x) y = LayerNormalization <axis = -1> (h, w, w)", 14)
    assert_computes(converted(source, target), run(source, X)["y"])


def test_local_functions_are_converted_where_they_are_called():
    function = """<domain: "local", opset_import: ["": 20]>
        act <kind> (p) => (q) { q = Gelu <approximate: string = @kind> (p) }"""
    source = graph(
        'h = local.act <kind = "tanh"> (x) y = local.act <kind = "none"> (h)', 20, function
    )
    assert_computes(converted(source, 17), run(source, X)["y"])


def test_weights_are_not_read():
    model = ir.from_proto(graph("h = Gelu (x) y = MatMul (h, w)", 20))
    weight = model.graph.initializers["w"]
    weight.shape = ir.Shape([4, 2**30])
    tensor = ir.LazyTensor(lambda: pytest.fail("read"), weight.dtype, weight.shape)
    weight.const_value = tensor
    assert Opset(13)(model).model.graph.initializers["w"].const_value is tensor


def test_a_refusal_names_every_operator_in_the_way_and_changes_nothing():
    body = """g = Gelu (x)
        i = Cast <to = 3> (g)
        b = BitwiseNot (i)
        r = Relu (b)
        s = Shape (r)
        y = ReduceMean (x, s)"""
    model = ir.from_proto(graph(body, 20))
    before = ir.to_proto(model)
    with pytest.raises(ZooError, match=r"BitwiseNot: .*Relu: .*int8.*ReduceMean: .*not a constant"):
        Opset(13)(model)
    assert ir.to_proto(model) == before


def test_the_same_opset_is_no_change():
    assert not Opset()(ir.from_proto(graph("y = Relu (x)", 17))).modified


@pytest.mark.parametrize("version", [0, 999, "new", 17.5])
def test_an_impossible_opset_is_wrong_usage(version):
    with pytest.raises(UsageError):
        Opset(version)


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("bert_squad_keras2onnx", 17),
        ("byte_sb_bidi_lstm", 17),
        ("flaubert_fused", 13),
        ("flaubert_fused", 17),
        ("keras_tf2onnx", 21),
        ("mnist_cntk_opset8", 17),
        ("ort_fused_attention", 17),
        ("skl2onnx_lr_mnist", 17),
    ],
)
def test_real_files_convert(corpus, name, target):
    imported = import_folder(corpus / "onnx" / name)
    inputs = imported.draw_inputs()
    expected = run(corpus / "onnx" / name / "model.onnx", inputs)
    model = Opset(target)(imported.graph.model).model
    onnx.checker.check_model(ir.to_proto(model))
    for output, actual in run(model, inputs).items():
        if isinstance(actual, list):
            assert actual == expected[output]
        else:
            np.testing.assert_allclose(actual, expected[output], atol=1e-4)


def test_the_first_opset_is_lifted_to_its_later_twins_published_answer(corpus):
    model = Opset()(import_folder(corpus / "onnx/mnist_cntk_old").graph.model).model
    image, scores = (
        onnx.numpy_helper.to_array(onnx.load_tensor(corpus / "onnx/mnist_cntk_opset8" / name))
        for name in ("test_data_set_0/input_0.pb", "test_data_set_0/output_0.pb")
    )
    np.testing.assert_allclose(run(model, {"Input3": image})["Plus214_Output_0"], scores, rtol=1e-4)
