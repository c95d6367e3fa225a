import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnxruntime.capi._pybind_state import get_all_opkernel_def

from support.graphs import parse, run
from support.rewritten import apply, assert_valid
from support.single_nodes import single_node
from zoo_plugins.passes.casts import CastNonZero, CastOneHot

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMBERS = [*INTEGERS, "float16", "float32", "float64"]
opsets = st.sampled_from([9, 11, 13, 21, 28])
shapes = st.lists(st.integers(1, 3), min_size=1, max_size=3)


def extremes(dtype):
    """Two values that no narrower type holds."""
    if dtype == "bool":
        return np.array([True, False])
    if dtype in INTEGERS:
        return np.array([np.iinfo(dtype).min + 1, np.iinfo(dtype).max], dtype)
    return np.array([np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max], dtype)


def one_hot(indices, depth, values, axis):
    rows = [[int(i) in (k, k - int(depth)) for k in range(int(depth))] for i in indices.ravel()]
    hot = np.reshape(rows, (*indices.shape, int(depth)))
    return np.where(np.moveaxis(hot, -1, axis), values[1], values[0])


@settings(max_examples=80)
@given(
    opsets, shapes, *[st.sampled_from(NUMBERS)] * 2, st.sampled_from([*NUMBERS, "bool"]), st.data()
)
def test_one_hot_is_exact_in_any_types(opset, shape, index_type, depth_type, value_type, data):
    lowest = 0 if opset < 11 or index_type.startswith("u") else -6
    indices = np.random.default_rng(shape).uniform(lowest, 6, shape)
    if index_type == "float32" and depth_type in ("float32", "int64"):
        indices = indices.round()  # These may stay with onnxruntime, which does not truncate.
    arrays = [indices.astype(index_type), np.array(4.7).astype(depth_type), extremes(value_type)]
    axis = data.draw(st.integers(-1, len(shape)))
    model, feed = single_node("OneHot", arrays, opset=opset, axis=axis)
    result, notes = apply(CastOneHot(), model)
    assert not notes
    assert_valid(result)
    np.testing.assert_array_equal(run(result, feed)["y"], one_hot(*arrays, axis), strict=True)


def test_exactly_the_types_without_a_kernel_are_cast():
    kernels = {
        tuple(kernel.type_constraints[name][0] for name in ("T1", "T2", "T3"))
        for kernel in get_all_opkernel_def()
        if (kernel.op_name, kernel.provider) == ("OneHot", "CPUExecutionProvider")
    }
    numbers = ["int32", "int64", "float", "double"]
    for types in itertools.product(numbers, numbers, [*numbers, "string"]):
        model = parse("g ({}[2] i, {} d, {}[2] v) => (y) {{ y = OneHot (i, d, v) }}".format(*types))
        stays = len(apply(CastOneHot(), model)[0].graph.node) == 1
        assert stays == (tuple(f"tensor({name})" for name in types) in kernels), types


@pytest.mark.parametrize("opset", [9, 17])
def test_the_largest_unsigned_index_is_out_of_range(opset):
    arrays = [np.uint64([2**64 - 1, 1]), np.int64(2), np.int64([0, 1])]
    model, feed = single_node("OneHot", arrays, opset=opset)
    assert run(apply(CastOneHot(), model)[0], feed)["y"].tolist() == [[0, 0], [0, 1]]


@pytest.mark.parametrize("dtype", NUMBERS)
@settings(max_examples=8)
@given(opsets, shapes)
def test_non_zero_is_exact_in_any_type(dtype, opset, shape):
    odd = [1 << (np.iinfo(dtype).bits - 2)] if dtype in INTEGERS else [np.nan, -0.0, -np.inf]
    choices = np.concatenate([extremes(dtype), np.array([0, *odd], dtype)])
    x = np.random.default_rng(shape).permutation(np.resize(choices, (*shape, 6)), axis=-1)
    model, feed = single_node("NonZero", [x], opset=opset)
    result, notes = apply(CastNonZero(), model)
    assert not notes
    assert (len(result.graph.node) == 1) == (dtype in ("uint8", "int32", "int64", "float32"))
    assert_valid(result)
    np.testing.assert_array_equal(run(result, feed)["y"], np.nonzero(x))


def test_the_empty_string_is_zero():
    model = parse("g (string[3] x) => (y) { y = NonZero (x) }", 19)
    feed = {"x": np.array(["0", "", "a"], object)}
    assert run(apply(CastNonZero(), model)[0], feed)["y"].tolist() == [[0, 2]]


def test_types_are_followed_into_branches_and_functions():
    text = """g (bool c, double[3] x) => (int64[1, N] y) {
            y = If (c) <then_branch = t () => (int64[1, N] a) { a = local.F (x) },
                        else_branch = e () => (int64[1, N] b) { b = NonZero (x) }> }
        <domain: "local", opset_import: ["": 17]> F (p) => (q) { n = Neg (p) q = NonZero (n) }"""
    result, _ = apply(CastNonZero(), parse(text, domains={"local": 1}))
    assert run(result, {"c": np.array(True), "x": np.array([0, 1e-300, 0])})["y"].tolist() == [[1]]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = NonZero (x)", "complex64"),
        ("a = acme.F (x) y = NonZero (a)", "type of a is not known"),
    ],
)
def test_other_forms_are_reported(body, reason):
    model = parse(f"g (complex64[2] x) => (y) {{ {body} }}", domains={"acme": 1})
    result, (note,) = apply(CastNonZero(), model)
    assert len(result.graph.node) == len(model.graph.node)
    assert reason in note
