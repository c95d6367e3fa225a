import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper

from support.lowered import assert_left_alone, assert_lowers, flags, opsets, sizes
from support.single_nodes import normal, single_node

PRODUCT, GATHER = "com.microsoft.MatMulNBits", "com.microsoft.GatherBlockQuantized"
bit_widths = st.sampled_from([2, 4, 8])


def noise_bytes(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


@settings(max_examples=40)
@given(opsets, bit_widths, st.sampled_from([16, 40, 96]), sizes, flags, flags)
def test_a_product(opset, bits, width, count, has_offsets, has_bias):
    blocks = math.ceil(width / 16)
    offsets = noise_bytes(count, math.ceil(blocks * bits / 8)) if has_offsets else None
    weights = noise_bytes(count, blocks, 2 * bits), normal(count, blocks) / 2**bits, offsets
    model, feed = single_node(
        PRODUCT,
        [normal(2, 3, width), *weights, None, normal(count) if has_bias else None],
        opset=opset,
        fixed=True,
        K=width,
        N=count,
        bits=bits,
        block_size=16,
    )
    assert_lowers(model, feed)


@settings(max_examples=30)
@given(opsets, bit_widths, st.sampled_from([32, 40, 64]), flags)
def test_rows_of_packed_bytes(opset, bits, width, has_offsets):
    blocks = math.ceil(width / 16)
    offsets = noise_bytes(5, math.ceil(blocks * bits / 8)) if has_offsets else None
    arrays = [noise_bytes(5, width * bits // 8), [[4, 0, -1]], normal(5, blocks), offsets]
    model, feed = single_node(GATHER, arrays, opset=opset, fixed=True, bits=bits, block_size=16)
    assert_lowers(model, feed)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
def test_rows_of_four_bit_numbers(dtype):
    arrays = [(noise_bytes(5, 32) % 8).astype(dtype), [3, 1], normal(5, 2)]
    model, feed = single_node(GATHER, arrays, opset=21, fixed=True, block_size=16)
    model.graph.initializer.append(numpy_helper.from_array(feed.pop("x0"), "x0"))
    del model.graph.input[0]
    assert_lowers(model, feed)


def test_weights_in_another_order_are_reported():
    arrays = [normal(1, 16), noise_bytes(1, 1, 8), normal(1, 1), None, np.zeros(16, np.int32)]
    model, _ = single_node(PRODUCT, arrays, K=16, N=1, block_size=16)
    assert_left_alone(model, "another order")
