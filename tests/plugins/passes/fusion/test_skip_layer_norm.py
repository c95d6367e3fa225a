import pytest

from support.fused import assert_fuses, assert_not_fused, counts, edited, rewrite, with_weights

FUSE = "fuse-skip-layer-norm"
GRAPH = """
    g (float[B, S, 8] x, float[B, S, 8] skip) => (float[B, S, 8] y)
    <float two = {2}, float one = {1}, float epsilon = {0.1}> {
        h = Add (x, bias)
        sum = Add (skip, h)
        NORM
    }"""
NODE = "y = LayerNormalization <epsilon = 0.1> (sum, gamma, beta)"
WRITTEN_OUT = """mean = ReduceMean <axes = [-1]> (sum) c = Sub (sum, mean) p = Pow (c, two)
    v = ReduceMean <axes = [2]> (p) e = Add (v, epsilon) d = Sqrt (e) u = Div (c, d)
    s = Mul (u, gamma) y = Add (s, beta)"""
RMS = """p = Pow (sum, two) v = ReduceMean <axes = [-1]> (p) e = Add (v, epsilon) d = Sqrt (e)
    r = Div (one, d) u = Mul (sum, r) y = Mul (gamma, u)"""
FOLDED = """mean = ReduceMean <axes = [2]> (sum) c = Sub (sum, mean) p = Mul (c, c)
    v = ReduceMean <axes = [2]> (p) e = Add (v, epsilon) d = Sqrt (e) r = Reciprocal (d)
    gain = Mul (r, gamma) a = Mul (sum, gain) m = Mul (mean, gain) b = Sub (beta, m)
    y = Add (a, b)"""
FORMS = [
    (FOLDED, "SkipLayerNormalization"),
    (NODE, "SkipLayerNormalization"),
    (edited(NODE, (", beta", "")), "SkipLayerNormalization"),
    (WRITTEN_OUT, "SkipLayerNormalization"),
    (RMS, "SkipSimplifiedLayerNormalization"),
]


def residual(norm, *changes, opset=17):
    return with_weights(edited(GRAPH, ("NORM", norm), *changes), opset, bias=8, gamma=8, beta=8)


@pytest.mark.parametrize(("norm", "operator"), FORMS)
@pytest.mark.parametrize("also", ["", ", float[B, S, 8] sum"])
def test_the_sum_the_bias_and_the_norm_become_one_node(norm, operator, also):
    assert counts(assert_fuses(residual(norm, ("8] y", f"8] y{also}")), FUSE)) == {operator: 1}


def test_a_biased_input_that_is_needed_elsewhere_keeps_its_add():
    fused = assert_fuses(residual(NODE, ("8] y", "8] y, float[B, S, 8] h")), FUSE)
    assert counts(fused) == {"Add": 1, "SkipLayerNormalization": 1}


def test_rows_need_no_batch():
    assert_fuses(residual(NODE, ("B, S", "S")), FUSE)


@pytest.mark.parametrize("opset", [11, 17, 18])
@pytest.mark.parametrize("kind", ["", "Simplified"])
def test_it_undoes_the_lowering(kind, opset):
    operator, beta = f"Skip{kind}LayerNormalization", "" if kind else "beta,"
    node = f"y = com.microsoft.{operator} <epsilon = 0.1> (x, skip, gamma, {beta} bias)"
    model = residual(node, ("h = Add (x, bias)", ""), ("sum = Add (skip, h)", ""), opset=opset)
    lowered = rewrite(model, "lower-skip-layer-norm", "lower-simplified-layer-norm")
    assert counts(assert_fuses(lowered, FUSE)) == {operator: 1}


@pytest.mark.parametrize(
    ("norm", "change"),
    [
        (NODE, ("[B, S, 8] skip", "[B, 1, 8] skip")),
        (NODE, ("[B, S, 8] skip", "[B, T, 8] skip")),
        (NODE, ("[B, S, 8] x", "[1, S, 8] x")),
        (NODE, ("B, S", "?, ?")),
        (NODE, ("B, S", "B, S, T")),
        (NODE, ("<epsilon", "<axis = 1, epsilon")),
        (NODE, ("y = Layer", "z, y = Layer")),
        (NODE, ("Add (skip", "Sub (skip")),
        (WRITTEN_OUT, ("[2]", "[1]")),
        (WRITTEN_OUT, ("{2}", "{4}")),
        (WRITTEN_OUT, ("Sub (sum, mean)", "Sub (mean, sum)")),
        (WRITTEN_OUT, ("Div (c, d)", "Div (sum, d)")),
        (WRITTEN_OUT, ("8] y", "8] y, float[B, S, 1] mean")),
        (FOLDED, ("Sub (beta, m)", "Sub (m, beta)")),
        (FOLDED, ("Mul (sum, gain)", "Mul (c, gain)")),
        (RMS, ("Div (one", "Div (two")),
    ],
)
def test_near_misses_stay(norm, change):
    assert_not_fused(residual(norm, change), FUSE)
