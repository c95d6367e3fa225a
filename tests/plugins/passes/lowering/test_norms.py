import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from support.lowered import assert_left_alone, assert_lowers, flags, lower, opsets, sizes
from support.single_nodes import normal, single_node

dtypes = st.sampled_from([np.float32, np.float16, np.float64])
epsilons = st.sampled_from([None, 1e-6, 0.5])


@given(
    opsets,
    st.sampled_from([np.float32, np.float16]),
    epsilons,
    sizes,
    sizes,
    flags,
    flags,
    flags,
    st.data(),
)
def test_skip_norms(opset, dtype, epsilon, batch, length, simplified, has_beta, has_bias, data):
    shape = (batch, length, 8)
    skip_shape = data.draw(st.sampled_from([shape, (1, length, 8), (length, 8)]))
    gamma, beta, bias = normal(3, 8, dtype=dtype)
    arrays = [normal(*shape, dtype=dtype), normal(*skip_shape, dtype=dtype, seed=1), gamma]
    arrays += [] if simplified else [beta if has_beta else None]
    arrays += [bias] if has_bias else []
    outputs = data.draw(st.sampled_from([["y"], ["y", "", "", "sum"], ["y", "mean", "inv", "sum"]]))
    op_type = f"com.microsoft.Skip{'Simplified' * simplified}LayerNormalization"
    model, feed = single_node(op_type, arrays, outputs, opset=opset, epsilon=epsilon)
    assert_lowers(model, feed, tolerance=5e-3 if dtype == np.float16 else None)


@given(opsets, dtypes, epsilons, st.integers(-3, 2), flags, flags, flags)
def test_plain_norms(opset, dtype, epsilon, axis, simplified, has_bias, statistics):
    x = normal(2, 3, 4, dtype=dtype)
    scale, bias = normal(2, *x.shape[axis:], dtype=dtype)
    if simplified:
        op_type, arrays, extra = "SimplifiedLayerNormalization", [x, scale], ["inv"]
    else:
        op_type, arrays, extra = "LayerNormalization", [x, scale, bias], ["mean", "inv"]
        opset, arrays = min(opset, 16), arrays[: 2 + has_bias]
    outputs = ["y", *extra * statistics]
    assert_lowers(*single_node(op_type, arrays, outputs, opset=opset, axis=axis, epsilon=epsilon))


def test_half_precision_squares_do_not_overflow():
    x, scale = normal(2, 8, dtype=np.float16) * 1000, normal(8, dtype=np.float16)
    assert_lowers(*single_node("SimplifiedLayerNormalization", [x, scale]))


def test_the_output_has_the_type_of_the_weights():
    x, scale = normal(2, 8), normal(8, dtype=np.float16)
    expected = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * scale
    model, feed = single_node("SimplifiedLayerNormalization", [x, scale])
    assert_lowers(model, feed, {"y": expected.astype(np.float16)})


def test_the_standard_layer_norm_stays():
    model, _ = single_node("LayerNormalization", [normal(2, 4), normal(4)], opset=17)
    assert lower(model)[1:] == ([], [])


@given(opsets, epsilons, sizes, sizes, flags, flags, st.integers(0, 2), st.integers(2, 3))
def test_embed_layer_norm(opset, epsilon, batch, length, segments, masked, positions, outputs):
    def integers(limit, rows=batch):
        return np.random.default_rng(limit).integers(0, limit, (rows, length), np.int32)

    arrays = [
        integers(9),
        integers(3) if segments else None,
        normal(9, 8),
        normal(6, 8),
        normal(3, 8) if segments else None,
        *normal(2, 8),
        integers(2) if masked else None,
        [None, integers(6), integers(6, rows=1)][positions],
    ]
    names = ["y", "lengths", "sum"][:outputs]
    op_type = "com.microsoft.EmbedLayerNormalization"
    model, feed = single_node(op_type, arrays, names, opset=opset, epsilon=epsilon)
    for value in model.graph.input:
        if feed[value.name].dtype == np.float32:  # The kernel's schema needs the hidden size.
            value.type.tensor_type.shape.dim[-1].dim_value = 8
    assert_lowers(model, feed)


def test_an_axis_that_is_not_there_is_reported():
    model, _ = single_node("LayerNormalization", [normal(2, 4), normal(4)], opset=13, axis=2)
    assert_left_alone(model, "no axis 2")
