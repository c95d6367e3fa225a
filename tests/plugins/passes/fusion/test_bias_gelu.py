import numpy as np
import pytest

from support.fused import assert_fuses, assert_not_fused, counts, edited, rewrite, with_weights

GRAPH = """
    g (float[B, S, 8] x) => (float[B, S, 8] y)
    <float half = {0.5}, float one = {1}, float three = {3}, float root = {1.4142135},
     float inverse = {0.70710678}, float cubic = {0.044715}, float slope = {0.79788456}> {
        h = Add (bias, x)
        BODY
    }"""
ERF = "a = Div (h, root) b = Erf (a) c = Add (b, one) d = Mul (h, c) y = Mul (d, half)"
TANH = """a = Pow (h, three) b = Mul (a, cubic) c = Add (h, b) d = Mul (slope, c) e = Tanh (d)
    f = Add (one, e) i = Mul (h, half) y = Mul (i, f)"""


def gelu(body, *changes, opset=17, bias=8, **options):
    return with_weights(edited(GRAPH, ("BODY", body), *changes), opset, bias=bias, **options)


@pytest.mark.parametrize(
    ("body", "opset", "operator"),
    [
        (ERF, 11, "BiasGelu"),
        (edited(ERF, ("Div (h, root)", "Mul (inverse, h)")), 17, "BiasGelu"),
        (edited(ERF, ("(h, c)", "(c, half)"), ("(d, half)", "(h, d)")), 17, "BiasGelu"),
        (TANH, 17, "FastGelu"),
        ("y = Gelu (h)", 20, "BiasGelu"),
        ('y = Gelu <approximate = "tanh"> (h)', 20, "FastGelu"),
        ("y = com.microsoft.Gelu (h)", 17, "BiasGelu"),
    ],
)
def test_each_way_of_writing_it_is_fused(body, opset, operator):
    assert counts(assert_fuses(gelu(body, opset=opset), "fuse-bias-gelu")) == {operator: 1}


@pytest.mark.parametrize("operator", ["BiasGelu", "FastGelu"])
def test_it_undoes_the_lowering(operator):
    model = gelu(f"y = com.microsoft.{operator} (x, bias)", ("h = Add (bias, x)", ""))
    assert counts(assert_fuses(rewrite(model, "lower-gelu"), "fuse-bias-gelu")) == {operator: 1}


@pytest.mark.parametrize(
    ("body", "change"),
    [
        (ERF, ("{1.4142135}", "{1.41}")),
        (ERF, ("{0.5}", "{0.6}")),
        (ERF, ("Add (b, one)", "Add (b, half)")),
        (ERF, ("Div (h, root)", "Div (root, h)")),
        (ERF, ("Mul (d, half)", "Div (half, d)")),
        (ERF, ("Mul (h, c)", "Mul (x, c)")),
        (ERF, ("8] y)", "8] y, float[B, S, 8] h)")),
        (ERF, ("8] y)", "8] y, float[B, S, 8] b)")),
        (ERF, ("y = Mul (d, half)", "z = Mul (d, half) y = Add (z, a)")),
        (ERF, ("float half", "float[1, 1, 1, 1] half")),
        (TANH, ("{0.044715}", "{0.045}")),
        (TANH, ("{3}", "{2}")),
        (TANH, ("Tanh", "Erf")),
    ],
)
def test_near_misses_stay(body, change):
    assert_not_fused(gelu(body, change), "fuse-bias-gelu")


@pytest.mark.parametrize("bias", [1, (5, 1), (1, 1, 1, 8)])
def test_a_bias_of_another_shape_stays(bias):
    assert_not_fused(gelu(ERF, bias=bias), "fuse-bias-gelu")


def test_doubles_have_no_kernel():
    assert_not_fused(gelu(ERF, ("float", "double"), dtype=np.float64), "fuse-bias-gelu")
