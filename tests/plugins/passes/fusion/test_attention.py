import numpy as np
import onnx
import pytest

from support.fused import (
    assert_close,
    assert_fuses,
    assert_not_fused,
    counts,
    edited,
    feed_for,
    rewrite,
    with_weights,
)
from support.graphs import run

FUSE = "fuse-attention"
GRAPH = """
    g (float[B, S, 8] x, float[B, 1, 1, S] mask) => (float[B, S, 8] y)
    <int64[4] split = {0, 0, 2, -1}, int64[3] merge = {0, 0, -1}, float root = {1.5},
     float low = {-3.4e38}, float zero = {0}> {
        k = MatMul (x, wk)
        v = MatMul (x, wv)
        product = MatMul (x, wq)
        q = Add (product, bq)
        q4 = Reshape (q, split)
        k4 = Reshape (k, split)
        v4 = Reshape (v, split)
        qt = Transpose <perm = [0, 2, 1, 3]> (q4)
        kt = Transpose <perm = [0, 2, 3, 1]> (k4)
        vt = Transpose <perm = [0, 2, 1, 3]> (v4)
        raw = MatMul (qt, kt)
        scaled = Div (raw, root)
        scores = Add (scaled, mask)
        shares = Softmax <axis = 3> (scores)
        context = MatMul (shares, vt)
        swapped = Transpose <perm = [0, 2, 1, 3]> (context)
        y = Reshape (swapped, merge)
    }"""
FLAGS = ("float[B, 1, 1, S] mask", "bool[B, 1, 1, S] mask")
ADDED = "Add (scaled, mask)"


def attention(*changes, opset=17, **options):
    weights = {"wq": (8, 8), "wk": (8, 8), "wv": (8, 8), "bq": 8, **options}
    return with_weights(edited(GRAPH, *changes), opset, **weights)


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize(
    ("passes", "operator"), [([FUSE], "MultiHeadAttention"), (["fuse-qkv", FUSE], "Attention")]
)
def test_attention_with_a_mask_of_any_numbers(passes, operator, opset):
    found = counts(assert_fuses(attention(opset=opset), *passes))
    assert found[operator] == 1
    assert not found.keys() & {"Softmax", "Transpose", "Reshape", "Split"}


@pytest.mark.parametrize("passes", [[FUSE], ["fuse-qkv", FUSE]])
@pytest.mark.parametrize("hidden", [-100, np.finfo(np.float32).min])
def test_holes_and_fully_padded_rows(hidden, passes):
    model = attention()
    padded = np.float32([[0, 1, 0, 1, 0], [1, 1, 0, 0, 0], [1, 1, 1, 1, 1]])
    assert_fuses(model, *passes, feed={**feed_for(model), "mask": padded[:, None, None] * hidden})


@pytest.mark.parametrize(
    "changes",
    [
        [(ADDED, "Identity (scaled)")],
        [("[B, 1, 1, S] mask", "[S, S] mask")],
        [("[B, 1, 1, S] mask", "[1, 2, S, S] mask")],
        [("[B, 1, 1, S] mask", "[2, 1, S] mask")],
        [FLAGS, (ADDED, "Where (mask, low, scaled)")],
        [FLAGS, (ADDED, "Where (mask, scaled, low)")],
        [
            (
                "raw = MatMul (qt, kt)",
                "qs = Mul (qt, root) ks = Div (kt, root) raw = MatMul (qs, ks)",
            )
        ],
        [("raw = MatMul (qt", "turned = Sin (qt) raw = MatMul (turned")],
        [("context = MatMul (shares, vt)", "turned = Sin (vt) context = MatMul (shares, turned)")],
        [("8] y)", "8] y, float[B, 2, S, 4] context)")],
        [("8] y)", "8] y, float[B, S, 8] k)")],
        [("MatMul (shares", "MatMul (safe"), ("context =", "bad = IsNaN (shares) GUARD context =")],
    ],
)
def test_other_forms(changes):
    text = edited(GRAPH, *changes).replace("GUARD", "safe = Where (bad, zero, shares)")
    model = attention((GRAPH, text))
    assert "Softmax" not in counts(assert_fuses(model, "fuse-qkv", FUSE))


def test_a_guard_against_infinite_masks_is_kept():
    guard = "bad = IsNaN (shares) safe = Where (bad, zero, shares) context = MatMul (safe"
    model = attention(("context = MatMul (shares", guard))
    feed = feed_for(model)
    feed["mask"][0] = feed["mask"][1, ..., 2] = -np.inf
    assert_fuses(model, FUSE, feed=feed)


def test_values_may_be_wider_than_keys():
    model = attention(("8] y", "12] y"), wv=(8, 12))
    assert counts(assert_fuses(model, "fuse-qkv", FUSE))["Attention"] == 1


def test_a_mask_that_is_shaped_after_the_scores_does_not_keep_them_alive():
    like = "shape = Shape (scaled) wide = Expand (mask, shape) scores = Add (scaled, wide)"
    fused = assert_fuses(attention((f"scores = {ADDED}", like)), "fuse-qkv", FUSE)
    assert "MatMul" not in counts(fused)


def test_a_row_that_sees_nothing_gives_zeros_where_the_graph_says_so():
    model = with_weights("""
        g (float[B, S, 4] q, float[B, 4, T] k, float[B, T, 4] v, bool[B, S, T] seen)
            => (float[B, S, 4] y) <float low = {-1e18}, float zero = {0}> {
            raw = MatMul (q, k)
            scores = Where (seen, raw, low)
            shares = Softmax (scores)
            safe = Where (seen, shares, zero)
            y = MatMul (safe, v)
        }""")
    feed = feed_for(model)
    feed["seen"][1, 2] = False
    assert_fuses(model, FUSE, feed=feed)


def test_attention_inside_a_branch():
    model = attention()
    body = onnx.helper.make_graph(model.graph.node, "body", [], model.graph.output)
    other = onnx.parser.parse_graph("other () => (float[B, S, 8] same) { same = Identity (x) }")
    choice = onnx.helper.make_node("If", ["flag"], ["z"], then_branch=body, else_branch=other)
    feed = {**feed_for(model), "flag": np.array(True)}
    model.graph.ClearField("node")
    model.graph.node.append(choice)
    model.graph.output[0].name = "z"
    model.graph.input.append(onnx.helper.make_tensor_value_info("flag", onnx.TensorProto.BOOL, []))
    assert counts(assert_fuses(model, "fuse-qkv", FUSE, feed=feed))["Attention"] == 1


@pytest.mark.parametrize(
    ("node", "lowering"),
    [
        ("Attention <num_heads = 2> (x, w, b, mask)", "lower-attention"),
        ("MultiHeadAttention <num_heads = 2> (x, z, z, b, mask)", "lower-multi-head-attention"),
    ],
)
def test_it_undoes_the_lowerings(node, lowering):
    model = with_weights(
        f"""g (float[B, S, 8] x, float[B, S, 8] z, int32[B, S] mask) => (float[B, S, 8] y) {{
            y = com.microsoft.{node}
        }}""",
        w=(8, 24),
        b=24,
    )
    feed = {**feed_for(model), "mask": np.int32([[1] * 5, [1, 0, 1, 0, 0], [0, 0, 1, 1, 1]])}
    fused = rewrite(model, lowering, FUSE)
    assert "Softmax" not in counts(fused)
    assert_close(run(fused, feed), run(model, feed))


@pytest.mark.parametrize(
    "changes",
    [
        [("axis = 3", "axis = 2")],
        [("8] y)", "8] y, float[B, 2, S, S] shares)")],
        [("8] y)", "8] y, float[B, 2, S, S] scaled)")],
        [("Div (raw, root)", "Div (root, raw)")],
        [("Div (raw, root)", "Div (raw, mask)")],
        [("Div (raw, root)", "Mul (raw, zero)")],
        [("Div (raw, root)", "Tanh (raw)")],
        [(ADDED, "Mul (scaled, mask)")],
        [(ADDED, "Add (scaled, raw)")],
        [("[B, 1, 1, S] mask", "[T, B, 1, 1, S] mask")],
        [("[B, S, 8] x", "[1, S, 8] x")],
        [("8] x,", "8] x, float[1, S, 8] z,"), ("(x, wk)", "(z, wk)")],
        [FLAGS, (ADDED, "Where (mask, zero, scaled)")],
        [("float", "double")],
    ],
)
def test_near_misses_stay(changes):
    dtype = np.float64 if ("float", "double") in changes else np.float32
    assert_not_fused(attention(*changes, dtype=dtype), FUSE)


def test_an_old_softmax_spans_all_axes_from_the_second():
    assert_not_fused(attention(("<axis = 3> ", ""), opset=11), FUSE)
