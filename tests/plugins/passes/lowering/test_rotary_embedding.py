import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from support.lowered import assert_left_alone, assert_lowers, flags, opsets, sizes
from support.single_nodes import normal, single_node

ROTARY = "com.microsoft.RotaryEmbedding"


@settings(max_examples=40)
@given(opsets, sizes, sizes, sizes, st.sampled_from([0, 4, 8]), st.tuples(*[flags] * 5))
def test_every_layout(opset, batch, length, heads, width, options):
    split, offset, interleaved, half, fixed = options
    dtype = np.float16 if half else np.float32
    shape = (batch, heads, length, 8) if split else (batch, length, heads * 8)
    positions = (
        np.array([3]) if offset else np.random.default_rng(0).integers(0, 9, (batch, length))
    )
    angles = normal(9, (width or 8) // 2, dtype=dtype)
    model, feed = single_node(
        ROTARY,
        [normal(*shape, dtype=dtype), positions, np.cos(angles), np.sin(angles)],
        opset=opset,
        fixed=fixed,
        interleaved=interleaved,
        rotary_embedding_dim=width,
        num_heads=heads if width else None,
    )
    assert_lowers(model, feed)


def test_a_scale_is_reported():
    model, _ = single_node(ROTARY, [normal(1, 2, 8), [0], *normal(2, 9, 4)], scale=2.0)
    assert_left_alone(model, "it has a scale")
