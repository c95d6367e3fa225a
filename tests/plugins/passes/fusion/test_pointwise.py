import pytest

from support.fused import assert_fuses, assert_not_fused, counts, edited, with_weights

FEED_FORWARD = """g (float[B, S, 128] x) => (float[B, S, 128] y) {
    p = MatMul (x, w1)  h = Add (p, b1)  a = Relu (h)
    q = MatMul (a, w2)  y = Add (b2, q)
}"""
SHAPES = {"w1": (128, 256), "b1": (256,), "w2": (256, 128), "b2": (128,)}


@pytest.mark.parametrize(
    ("activation", "opset"),
    [("Relu", 12), ("Relu", 17), ("Gelu", 20), ('Gelu <approximate = "tanh">', 20)],
)
def test_two_layers_and_their_activation_share_one_change_of_layout(activation, opset):
    model = with_weights(edited(FEED_FORWARD, ("Relu", activation)), opset, **SHAPES)
    found = counts(assert_fuses(model, "fuse-pointwise"))
    assert (found["Conv"], found["Squeeze"], found["MatMul"], found["Add"]) == (2, 1, 0, 0)


@pytest.mark.parametrize(
    "change",
    [
        ("Relu", "Tanh"),
        ("128] y)", "128] y, float[B, S, 256] p)"),
        ("128] y)", "128] y, float[B, S, 256] h, float[B, S, 256] a)"),
        ("y = Add (b2, q)", "r = Add (x, q)  y = Mul (r, b2)"),
        ("a = Relu (h)", "r = MatMul (x, w1)  a = Mul (h, r)"),
    ],
)
def test_what_it_cannot_take_over_stays_after_it(change):
    model = with_weights(edited(FEED_FORWARD, change), **SHAPES)
    assert not counts(assert_fuses(model, "fuse-pointwise"))["MatMul"]


@pytest.mark.parametrize(
    "change", [("B, S, ", "B, "), ("128] x", '128] x, float[B, 2, P, 8] "past_key_values.0.key"')]
)
def test_rows_that_are_no_tokens_and_decoders_are_left(change):
    assert_not_fused(with_weights(edited(FEED_FORWARD, change), **SHAPES), "fuse-pointwise")
