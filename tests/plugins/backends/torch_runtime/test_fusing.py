"""Fused calls give what the graph's own operators give on onnxruntime."""

from collections import Counter

import numpy as np
import pytest

from support.fused import assert_close, feed_for, with_weights
from support.graphs import run

torch = pytest.importorskip("torch")

from support.torch_devices import Dataless, host_calls  # noqa: E402

ATTENTION = """g (float[B, 2, S, 8] q, float[B, 2, 8, T] k, float[B, 2, T, 8] v,
                  bool[B, 1, S, T] seen) => (y)
    <float root = {{2.8}}, float zero = {{0}}, float low = {{{low}}}> {{
        mask = Where (seen, zero, low)
        product = MatMul (q, k)
        scaled = Div (product, root)
        {scores}
        shares = Softmax <axis = {axis}> (scores)
        y = MatMul (shares, v)
    }}"""
ADDED = "scores = Add (scaled, mask)"


@pytest.fixture
def calls(monkeypatch):
    """How often each of torch's fused functions is called."""
    made = Counter()

    def counted(name, function):
        return lambda *args, **kwargs: made.update([name]) or function(*args, **kwargs)

    for name in ("scaled_dot_product_attention", "linear", "gelu"):
        function = counted(name, getattr(torch.nn.functional, name))
        monkeypatch.setattr(torch.nn.functional, name, function)
    return made


def attention(scores=ADDED, low="-3.4028234e38", axis=-1):
    model = with_weights(ATTENTION.format(scores=scores, low=low, axis=axis), bias=(2, 5, 7))
    feed = feed_for(model)
    feed["seen"][0, 0, 1] = False
    return model, feed


@pytest.mark.parametrize("low", ["-3.4028234e38", "-1e9", "-100"])
@pytest.mark.parametrize(
    "scores", [ADDED, "biased = Add (bias, scaled) scores = Add (biased, mask)"]
)
def test_attention_keeps_what_a_wholly_masked_row_gives(scores, low, load, calls):
    model, feed = attention(scores, low)
    assert_close(load(model).run(feed), run(model, feed))
    assert calls["scaled_dot_product_attention"] == 1


def test_a_mask_that_replaces_the_scores_is_fused_only_if_it_would_swallow_them(load, calls):
    for low, fused in (("-100", 0), ("-1e30", 1)):
        model, feed = attention("scores = Where (seen, scaled, low)", low)
        assert_close(load(model).run(feed), run(model, feed))
        assert calls["scaled_dot_product_attention"] == fused


def test_a_row_of_minus_infinity_stays_undefined(load):
    model, feed = attention(low="-inf")
    undefined = np.isnan(load(model).run(feed)["y"]).all(-1)
    np.testing.assert_array_equal(undefined, ~feed["seen"].any(-1).repeat(2, 1))


def test_a_softmax_over_another_axis_is_no_attention(load):
    model, feed = attention(axis=2)
    assert_close(load(model).run(feed), run(model, feed))


@pytest.mark.parametrize(("root", "fused"), [(1.4142135, 1), (1.4, 0)])
def test_only_the_true_gelu_is_fused(root, fused, load, calls):
    model = with_weights(f"""g (float[B, 9] x) => (y)
        <float root = {{{root}}}, float one = {{1}}, float half = {{0.5}}> {{
            a = Div (x, root)  b = Erf (a)  c = Add (one, b)  d = Mul (half, x)  y = Mul (c, d)
        }}""")
    assert_close(load(model).run(feed := feed_for(model)), run(model, feed))
    assert calls["gelu"] == fused


@pytest.mark.parametrize(("kind", "tolerance"), [("float", 2e-5), ("float16", 4e-3)])
def test_products_of_one_input_are_packed(kind, tolerance, load, calls):
    model = with_weights(
        f"""g ({kind}[B, S, 6] x) => (q, k) {{
            p = MatMul (x, u)  q = Add (b, p)  k = MatMul (x, w)
        }}""",
        dtype=np.float16 if kind == "float16" else np.float32,
        u=(6, 4),
        b=(4,),
        w=(6, 7),
    )
    assert_close(load(model).run(feed := feed_for(model)), run(model, feed), tolerance)
    assert calls["linear"] == 1


@pytest.mark.parametrize("causal", [0, 1])
def test_onnxruntime_s_fused_layer_runs_fused_and_can_be_recorded(causal, load, calls):
    model = with_weights(
        f"""g (float[B, S, 16] x, bool[B, S] seen) => (y) {{
            mask = Cast <to = 6> (seen)
            a = com.microsoft.Attention <num_heads = 2, unidirectional = {causal}> (x, w, c, mask)
            n = com.microsoft.SkipLayerNormalization (a, x, b, b, b)
            y = com.microsoft.BiasGelu (n, b)
        }}""",
        w=(16, 48),
        c=(48,),
        b=(16,),
    )
    feed = feed_for(model)
    feed["seen"][:, 0] = True
    assert_close(load(model).run(feed), run(model, feed))
    assert calls == {"scaled_dot_product_attention": 1, "linear": 1, "gelu": 1}
    staged = load(model, Dataless())
    assert staged.module.replayable
    assert host_calls(staged, feed) == []
