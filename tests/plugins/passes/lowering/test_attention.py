import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto
from onnx.helper import make_tensor_type_proto

from support.lowered import assert_left_alone, assert_lowers, flags, opsets, sizes
from support.single_nodes import normal, on_onnxruntime, single_node

ATTENTION, MULTI_HEAD = "com.microsoft.Attention", "com.microsoft.MultiHeadAttention"

attributes = st.fixed_dictionaries(
    {
        "opset": opsets,
        "fixed": flags,
        "unidirectional": flags,
        "scale": st.sampled_from([None, 0.0, 0.3]),
        "mask_filter_value": st.sampled_from([None, -2.0, -3.4e38]),
    }
)


def mask_of(form, batch, queries, keys):
    """The first key is always seen: a row with none is all rounding error in any runtime."""
    random = np.random.default_rng(keys)
    ends = random.integers(1, keys + 1, batch)
    raw = random.integers(0, 2, (batch, queries, keys)) | (np.arange(keys) == 0)
    masks = {
        "ends": ends,
        "ends and starts": np.concatenate([ends, random.integers(0, ends)]),
        "ends and offsets": np.concatenate([ends, np.arange(2 * batch + 2)]),
        "keys": raw[:, 0],
        "pairs": raw,
    }
    return None if form is None else masks[form].astype(np.int32)


def bias_of(data, batch, heads, queries, keys):
    shapes = [None, (batch, heads), (1, heads), (batch, 1), (1, 1)]
    leading = data.draw(st.sampled_from(shapes))
    return None if leading is None else normal(*leading, queries, keys)


@pytest.mark.parametrize(
    "form", [None, "ends", "ends and starts", "ends and offsets", "keys", "pairs"]
)
@settings(max_examples=15)
@given(attributes, sizes, sizes, sizes, st.sampled_from([None, 0, 3]), flags, st.data())
def test_attention(form, options, batch, length, heads, past, uneven, data):
    widths = [heads * 4, heads * 4, heads * (2 if uneven and past is None else 4)]
    keys = length + (past or 0)
    arrays = [
        normal(batch, length, 6),
        normal(6, sum(widths)) / 2,
        normal(sum(widths)),
        mask_of(form, batch, length, keys),
        None if past is None else normal(2, batch, heads, past, 4),
        bias_of(data, batch, heads, length, keys) if past is None else None,
    ]
    outputs = ["y"] if past is None else ["y", "present"]
    options = {**options, "num_heads": heads, "qkv_hidden_sizes": widths if uneven else None}
    blind_rows = form == "ends and starts" and options["unidirectional"]
    model, feed = single_node(ATTENTION, arrays, outputs, **options)
    assert_lowers(model, feed, tolerance=5e-3 if blind_rows else None)


@pytest.mark.parametrize("form", [None, "ends", "ends and offsets", "keys", "pairs"])
@settings(max_examples=15)
@given(attributes, sizes, sizes, sizes, sizes, st.sampled_from([None, 0, 3]), flags, st.data())
def test_multi_head_attention(form, options, batch, queries, fresh, heads, past, biased, data):
    value_size = data.draw(st.sampled_from([2, 4])) if past is None else 4
    keys = fresh + (past or 0)
    arrays = [
        normal(batch, queries, heads * 4),
        normal(batch, fresh, heads * 4, seed=1),
        normal(batch, fresh, heads * value_size, seed=2),
        normal(heads * (8 + value_size)) if biased else None,
        mask_of(form, batch, queries, keys),
        bias_of(data, batch, heads, queries, keys),
        *([] if past is None else normal(2, batch, heads, past, 4)),
    ]
    outputs = ["y"] if past is None else ["y", "present_key", "present_value"]
    assert_lowers(*single_node(MULTI_HEAD, arrays, outputs, num_heads=heads, **options))


def test_the_scores_are_an_output():
    arrays = [*normal(3, 2, 3, 8), None, mask_of("keys", 2, 3, 3)]
    model, feed = single_node(MULTI_HEAD, arrays, ["y", "k", "v", "qk"], num_heads=2)
    model.graph.output[3].type.CopyFrom(make_tensor_type_proto(TensorProto.FLOAT, None))
    assert_lowers(model, feed)


def test_cached_keys_and_values_take_no_bias():
    arrays = [normal(2, 3, 8), *normal(2, 2, 2, 5, 4), normal(24)]
    assert_lowers(*single_node(MULTI_HEAD, arrays, num_heads=2))


@pytest.mark.parametrize("packed", [2, 3])
def test_packed_inputs_match_the_same_values_apart(packed):
    parts, bias = normal(3, 2, 5, 8), normal(24)
    expected = on_onnxruntime(*single_node(MULTI_HEAD, [*parts, bias], num_heads=2))
    stacked = np.stack(parts[-packed:].reshape(packed, 2, 5, 2, 4), axis=3)
    arrays = [stacked, None, None, bias] if packed == 3 else [parts[0], stacked, None, bias]
    assert_lowers(*single_node(MULTI_HEAD, arrays, num_heads=2), expected)


def test_a_square_mask_matches_its_rows_and_columns_in_use():
    square, past = mask_of("pairs", 2, 8, 8), normal(2, 2, 2, 2, 4)

    def attention(mask):
        arrays = [normal(2, 3, 6), normal(6, 24), normal(24), mask, past]
        return single_node(ATTENTION, arrays, ["y", "present"], num_heads=2)

    assert_lowers(*attention(square[:, None]), on_onnxruntime(*attention(square[:, 2:5, :5])))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-2), (np.float64, 2e-5)])
def test_other_precisions_match_float32(dtype, tolerance):
    def attention(dtype):
        arrays = [normal(2, 3, 6), normal(6, 24) / 2, normal(24)]
        arrays = [*(array.astype(dtype) for array in arrays), np.int32([0, 2])]
        return single_node(ATTENTION, arrays, num_heads=2, mask_filter_value=-3.4e38)

    expected = on_onnxruntime(*attention(np.float32))["y"].astype(dtype)
    assert_lowers(*attention(dtype), {"y": expected}, tolerance)


def test_a_missing_bias_is_zero():
    x, weight = normal(2, 3, 6), normal(6, 24)
    expected = on_onnxruntime(*single_node(ATTENTION, [x, weight, np.zeros(24, "f")], num_heads=2))
    assert_lowers(*single_node(ATTENTION, [x, weight], num_heads=2), expected)


@pytest.mark.parametrize("name", ["do_rotary", "past_present_share_buffer", "window_size"])
def test_other_kinds_of_attention_are_reported(name):
    model, _ = single_node(ATTENTION, [normal(1, 2, 4), normal(4, 12)], num_heads=1, **{name: 1})
    assert_left_alone(model, name)
