import numpy as np
import onnx
import onnx_ir as ir

from support.lowered import assert_left_alone, assert_lowers, lower
from support.single_nodes import assert_same, normal, on_onnxruntime, on_reference, parse
from zoo_plugins.passes.lowering.attention import LowerAttention


def test_only_the_pass_that_changes_the_model_says_so():
    model = parse("g (float[2] x) => (float[2] y) { y = com.microsoft.Gelu (x) }")
    lowered, changed, _ = lower(model)
    assert changed == ["lower-gelu"]
    assert lower(lowered) == (lowered, [], [])


def test_names_are_kept_and_new_ones_follow_them_without_clashing():
    model = parse("""
        g (float[2] x) => (float[2] y, float[2] "act/Erf:0") {
            "act/Erf:0" = Neg (x)
            [act] hidden = com.microsoft.Gelu (x)
            y = com.microsoft.Gelu (hidden)
        }""")
    nodes = assert_lowers(model, {"x": normal(2)}).graph.node
    assert "hidden" in [node.output[0] for node in nodes]
    assert {node.name.split("/")[0] for node in nodes[1:]} == {"act", "y"}


def test_branches_and_loop_bodies_are_lowered():
    model = parse(
        """
        g (bool c, int64 n, half[2] x) => (half[2] y) {
            outer = Neg (x)
            y = If (c) <
                then_branch = t () => (half[2] a) { a = Loop (n, c, x) <
                    body = b (int64 i, bool go, half[2] s) => (bool on, half[2] next) {
                        on = Identity (go)
                        next = com.microsoft.BiasGelu (s, outer)
                    }> },
                else_branch = e () => (half[2] b) { b = com.microsoft.FastGelu (outer) }>
        }""".replace("half", "float16"),
        opset=13,
    )
    for condition in (True, False):
        feed = {"c": np.array(condition), "n": np.array(2), "x": normal(2, dtype=np.float16)}
        assert_lowers(model, feed)


def test_each_call_of_a_function_has_its_own_types_and_attributes():
    model = parse(
        """
        g (float[2] x, float16[3] h) => (float[2] y, float16[3] z) {
            y = local.Outer <slope = 0.5> (x)
            k = local.Plain (h)
            z = local.Inner <slope = 3.0> (k)
        }
        <domain: "local", opset_import: ["local": 1]>
        Outer <slope> (a) => (b) { b = local.Inner <slope: float = @slope> (a) }
        <domain: "local", opset_import: ["": 13, "com.microsoft": 1]>
        Inner <slope> (a) => (b) { b = com.microsoft.QuickGelu <alpha: float = @slope> (a) }
        <domain: "local", opset_import: ["": 13]>
        Plain (a) => (b) { b = Neg (a) }""",
        opset=13,
    )
    lowered = assert_lowers(model, {"x": normal(2), "h": normal(3, dtype=np.float16)})
    assert [function.name for function in lowered.functions] == ["Plain"]


def test_a_function_stays_where_nothing_in_it_can_be_lowered():
    model = parse("""
        g (float[2] x) => (float[2] y) { y = local.F (x) }
        <domain: "local", opset_import: ["com.microsoft": 1]>
        F (a) => (b) { b = com.microsoft.Gelu <novel = 1> (a) }""")
    assert_left_alone(model, "its attribute novel is not understood")


def test_ranks_and_types_are_traced_through_fused_and_standard_nodes():
    model = parse(
        """
        g (float[B, S, 8] x, float[8] gamma) => (float[B, S, S] y) {
            normed = com.microsoft.SkipLayerNormalization (x, x, gamma)
            shape = Shape (normed)
            same = Reshape (normed, shape)
            active = com.microsoft.Gelu (same)
            y = com.microsoft.FusedMatMul <transB = 1, alpha = 0.5> (active, active)
        }""",
        opset=12,
    )
    assert_lowers(model, {"x": normal(2, 3, 8), "gamma": normal(8)})


def test_a_type_that_nothing_tells_is_left_to_the_runtime_or_reported():
    text = "g (float[2] x) => (y) { a = local.Unknown (x)  y = com.microsoft.Gelu (a) }"
    assert_left_alone(parse(text, opset=14), "the type of a is not known")
    model, feed = lower(parse(text, opset=15))[0], {"x": normal(2)}
    original = parse(text.replace("local.Unknown", "Neg"))
    model.graph.node[0].op_type, model.graph.node[0].domain = "Neg", ""
    assert_same(on_onnxruntime(model, feed), on_onnxruntime(original, feed))


def test_the_import_stays_while_a_node_needs_it():
    model = parse("""
        g (float[2, 2] x) => (float[2, 2] y) {
            a = com.microsoft.Gelu (x)
            y = com.microsoft.Inverse (a)
        }""")
    assert "com.microsoft" in [entry.domain for entry in lower(model)[0].opset_import]


def test_an_opset_before_11_is_reported():
    model = parse("g (float[2] x) => (float[2] y) { y = com.microsoft.Gelu (x) }", opset=10)
    assert_left_alone(model, "opset 11")


def test_weights_are_not_read(tmp_path):
    model = parse("""
        g (float[1, S, 8] x) => (float[1, S, 8] y) {
            y = com.microsoft.Attention <num_heads = 2> (x, weight)
        }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(8, 24), "weight"))
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    (tmp_path / "weights").unlink()
    assert LowerAttention()(ir.load(path)).modified


def test_the_fused_flaubert_gives_transformers_answer(corpus):
    folder = corpus / "onnx/flaubert_fused"
    lowered, changed, notes = lower(onnx.load(folder / "model.onnx"))
    assert (changed, notes) == (["lower-gelu", "lower-layer-norm", "lower-skip-layer-norm"], [])
    arrays = np.load(folder / "io.npz")
    outputs = on_reference(lowered, {i.name: arrays[i.name] for i in lowered.graph.input})
    assert_same(outputs, {name: arrays[name] for name in outputs}, tolerance=1e-4)


def test_an_unsorted_file_without_the_domains_import(corpus):
    model = onnx.load(corpus / "onnx/ort_fused_attention/model.onnx")
    feed = {"input_1": normal(1, 3, 16), "input_2": normal(1, 3, 16, seed=1)}
    feed["input_mask"] = np.array([[1, 1, 0]])
    assert_same(on_reference(lower(model)[0], feed), on_onnxruntime(model, feed), tolerance=1e-3)
