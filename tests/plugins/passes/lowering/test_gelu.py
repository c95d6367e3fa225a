import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.lowered import assert_left_alone, assert_lowers, flags, lower, opsets, sizes
from support.single_nodes import assert_same, normal, on_reference, single_node


@given(
    opsets,
    st.sampled_from(["Gelu", "BiasGelu", "FastGelu", "QuickGelu"]),
    st.sampled_from([np.float32, np.float16]),
    st.lists(sizes, min_size=1, max_size=3),
    flags,
)
def test_each_gelu_matches_its_kernel(opset, op_type, dtype, shape, optional):
    arrays = [normal(*shape, 8, dtype=dtype) * 3]
    if op_type == "BiasGelu" or (op_type == "FastGelu" and optional):
        arrays.append(normal(8, dtype=dtype))
    alpha = 0.7 if op_type == "QuickGelu" and optional else None
    assert_lowers(*single_node(f"com.microsoft.{op_type}", arrays, opset=opset, alpha=alpha))


@pytest.mark.parametrize("approximate", [None, "none", "tanh"])
def test_the_standard_gelu_matches_its_kernel(approximate):
    assert_lowers(*single_node("Gelu", [normal(3, 8) * 3], opset=20, approximate=approximate))


def test_another_approximation_is_reported():
    model, _ = single_node("Gelu", [normal(8)], opset=20, approximate="sigmoid")
    assert_left_alone(model, "sigmoid")


def test_double_keeps_its_precision_at_the_newest_opset():
    x = np.linspace(-4, 4, 50)
    model, feed = single_node("com.microsoft.Gelu", [x], opset=29)
    expected = np.array([value / 2 * math.erfc(-value / math.sqrt(2)) for value in x])
    assert_same(on_reference(lower(model)[0], feed), {"y": expected}, tolerance=1e-14)
