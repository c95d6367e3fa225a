import numpy as np
import onnx_ir as ir
import pytest

from support.fused import (
    assert_close,
    assert_fuses,
    assert_not_fused,
    counts,
    edited,
    feed_for,
    make_pass,
    rewrite,
    with_weights,
)
from support.graphs import run

PROJECTIONS = """
    g (float[B, S, 8] x) => (float[B, S, 8] q, float[B, S, 4] k, float[B, S, 4] v) {
        a = MatMul (x, wq)
        q = Add (a, bq)
        k = MatMul (x, wk)
        c = MatMul (x, wv)
        v = Add (bv, c)
    }"""
WEIGHTS = {"wq": (8, 8), "wk": (8, 4), "wv": (8, 4), "bq": 8, "bv": 4}


def projections(*changes, opset=17):
    return with_weights(edited(PROJECTIONS, *changes), opset, **WEIGHTS)


def stored(proto):
    return {
        name: v.const_value.numpy() for name, v in ir.from_proto(proto).graph.initializers.items()
    }


@pytest.mark.parametrize("opset", [11, 13, 18])
def test_three_projections_become_one(opset):
    model = projections(opset=opset)
    fused = assert_fuses(model, "fuse-qkv")
    assert (counts(fused)["MatMul"], counts(fused)["Add"], counts(fused)["Split"]) == (1, 1, 1)
    assert sorted(array.shape for array in stored(fused).values()) == [(8, 16), (16,)]


def test_lowering_gives_the_matrices_back():
    model = projections()
    lowered = rewrite(model, "fuse-qkv", "lower-qkv")
    matrices = [array for array in stored(lowered).values() if array.ndim == 2]
    assert "Split" not in counts(lowered)
    for actual, name in zip(matrices, ["wq", "wk", "wv"], strict=True):
        np.testing.assert_array_equal(actual, stored(model)[name])


def test_a_packed_projection_is_lowered_and_packed_again():
    text = """
        g (float[B, 8] x) => (float[B, 4] q, float[B, 4] k, float[B, 4] v) {
            a = MatMul (x, w)
            p = Add (a, b)
            q, k, v = Split <axis = 1> (p)
        }"""
    model = with_weights(text, w=(8, 12), b=12)
    lowered, feed = rewrite(model, "lower-qkv"), feed_for(model)
    assert counts(lowered) == {"MatMul": 3, "Add": 3}
    assert_close(run(lowered, feed), run(model, feed))
    np.testing.assert_equal(
        list(stored(rewrite(lowered, "fuse-qkv")).values()), list(stored(model).values())
    )


def test_a_product_that_is_an_output_keeps_its_bias_apart():
    assert_fuses(projections(("4] v)", "4] v, float[B, S, 8] a)")), "fuse-qkv")


def test_no_weight_is_read():
    def refuse():
        raise AssertionError("a weight was read")

    text = edited(PROJECTIONS, (" 8]", " 128]"), (" 4]", " 128]"))
    shapes = {name: (128, 128) if name[0] == "w" else 128 for name in WEIGHTS}
    model = ir.from_proto(with_weights(text, **shapes))
    for value in model.graph.initializers.values():
        value.const_value = ir.LazyTensor(refuse, value.dtype, value.shape, name=value.name)
    assert make_pass("fuse-qkv")(model).modified


@pytest.mark.parametrize(
    "changes",
    [
        [("MatMul (x, wk)", "MatMul (q, wk)")],
        [("8] x)", "8] x, float[8, 4] wk)")],
        [("v = Add (bv, c)", "d = MatMul (q, wk) v = Add (d, c)")],
    ],
    ids=["another input", "a weight that can be overridden", "a weight that is used elsewhere"],
)
def test_near_misses_stay(changes):
    assert_not_fused(projections(*changes), "fuse-qkv")
