import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from support.lowered import assert_lowers, flags, opsets, sizes
from support.single_nodes import normal, single_node


def operand(batch, rows, columns, swap, batch_inside):
    first, last = (columns, rows) if swap else (rows, columns)
    return normal(first, *batch, last) if batch_inside else normal(*batch, first, last)


@given(opsets, st.lists(sizes, max_size=2), st.tuples(*[flags] * 4), st.sampled_from([None, 0.3]))
def test_every_transposition(opset, batch, options, alpha):
    swap_a, swap_b, inside_a, inside_b = options if batch else (*options[:2], 0, 0)
    arrays = [operand(batch, 2, 5, swap_a, inside_a), operand(batch, 5, 3, swap_b, inside_b)]
    attributes = {"transA": swap_a, "transB": swap_b, "alpha": alpha}
    attributes |= {"transBatchA": inside_a, "transBatchB": inside_b}
    assert_lowers(*single_node("com.microsoft.FusedMatMul", arrays, opset=opset, **attributes))


def test_a_vector_has_nothing_to_transpose():
    arrays = [normal(5, dtype=np.float64), normal(3, 5, dtype=np.float64)]
    assert_lowers(*single_node("com.microsoft.FusedMatMul", arrays, transA=1, transB=1, alpha=2.0))
