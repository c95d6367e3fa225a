import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.lowered import assert_left_alone, assert_lowers, flags, lower, opsets
from support.single_nodes import assert_same, normal, on_onnxruntime, run, single_node
from zoo_plugins.passes.lowering.group_query_attention import APPENDS

ATTENTION, OUTPUTS = "com.microsoft.GroupQueryAttention", ("y", "keys", "values")
SIZE = 16
# New tokens, and each row's past. A shorter past is padded on the right.
steps = st.sampled_from([(5, (0, 0)), (3, (4,)), (1, (6, 6)), (1, (2, 6))])


def arrays(new, pasts, shared, packed):
    batch, longest = len(pasts), max(pasts)
    parts = [normal(batch, new, n * SIZE, seed=at) for at, n in enumerate((4, shared, shared))]
    real = np.arange(longest)[:, None] < np.reshape(pasts, (-1, 1, 1, 1))
    return [
        *([np.concatenate(parts, 2), None, None] if packed else parts),
        *(normal(batch, shared, longest, SIZE, seed=seed) * real for seed in (3, 4)),
        np.array(pasts, np.int32) + new - 1,
        np.array(longest + new, np.int32),
    ]


@settings(max_examples=60)
@given(opsets, steps, st.sampled_from([1, 2, 4]), st.tuples(*[flags] * 6))
def test_every_form(opset, step, shared, options):
    packed, rotary, interleaved, window, capped, biased = options
    (new, pasts), angles = step, normal(12, SIZE // 2)
    tables = [np.cos(angles), np.sin(angles)] if rotary else [None, None]
    bias = normal(len(pasts), 1, new, max(pasts) + new) if biased else None
    model, feed = single_node(
        ATTENTION,
        [*arrays(new, pasts, shared, packed), *tables, None, bias],
        OUTPUTS,
        opset=opset,
        fixed=True,
        num_heads=4,
        kv_num_heads=shared,
        do_rotary=rotary,
        rotary_interleaved=interleaved,
        local_window_size=3 if window else None,
        softcap=2.0 if capped else None,
    )
    assert_lowers(model, feed)


def test_tract_runs_it_with_free_lengths():
    pytest.importorskip("tract")
    from zoo_plugins.backends.tract_runtime.backend import TractBackend

    given = arrays(3, (4,), 2, False)
    model, feed = single_node(ATTENTION, given, OUTPUTS, fixed=True, num_heads=4, kv_num_heads=2)
    model.graph.node[0].metadata_props.add(key=APPENDS, value="1")
    for value, (axis, name) in zip(
        model.graph.input, [(1, "new")] * 3 + [(2, "past")] * 2, strict=False
    ):
        value.type.tensor_type.shape.dim[axis].dim_param = name
    assert_same(run(TractBackend(), lower(model)[0], feed), on_onnxruntime(model, feed))


def test_another_softmax_is_reported():
    given = arrays(1, (2,), 2, False)
    model, _ = single_node(ATTENTION, given, OUTPUTS, num_heads=4, kv_num_heads=2, smooth_softmax=1)
    assert_left_alone(model, "another softmax")
