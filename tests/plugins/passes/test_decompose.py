import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.graphs import parse, run
from support.lowered import flags, sizes
from support.rewritten import apply, assert_valid, operators
from support.single_nodes import assert_same, normal, single_node
from zoo_plugins.passes.decompose import Decompose

shapes = st.lists(sizes, min_size=1, max_size=3)
floats = st.sampled_from([np.float32, np.float16])
few = settings(max_examples=12)


def assert_decomposes(model, feed, named="", gone=None):
    result, notes = apply(Decompose(named), model)
    assert not notes
    assert not operators(result) & {gone or model.graph.node[0].op_type, "CastLike"}
    assert result.opset_import[0] == model.opset_import[0]
    assert_valid(result)
    assert_same(run(result, feed), run(model, feed))
    return result


@given(
    st.sampled_from(
        [
            ("Gelu", 20, {}),
            ("Gelu", 22, {"approximate": "tanh"}),
            ("HardSwish", 14, {}),
            ("HardSwish", 22, {}),
            ("Mish", 18, {}),
            ("Swish", 24, {}),
            ("Swish", 24, {"alpha": 0.5}),
        ]
    ),
    shapes,
    floats,
)
def test_activations(form, shape, dtype):
    op_type, opset, attributes = form
    x = normal(*shape, dtype=dtype)
    assert_decomposes(*single_node(op_type, [x], opset=opset, **attributes))


@few
@given(st.sampled_from([17, 18, 23]), shapes, flags, flags, st.data())
def test_layer_norm_with_a_large_mean(opset, shape, biased, statistics, data):
    axis = data.draw(st.integers(-len(shape) - 1, len(shape)))
    x = normal(*shape, 8) + 10
    arrays = [x, *normal(1 + biased, *x.shape[axis:])]
    outputs = ["y", "", "inverse"] if statistics else ["y"]
    assert_decomposes(*single_node("LayerNormalization", arrays, outputs, opset=opset, axis=axis))


@few
@given(shapes, floats, st.data())
def test_rms_norm(shape, dtype, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    arrays = [normal(*shape, dtype=dtype), normal(*shape[axis:], dtype=dtype, seed=1)]
    assert_decomposes(*single_node("RMSNormalization", arrays, opset=23, axis=axis, epsilon=0.1))


@few
@given(sizes, sizes, shapes, flags)
def test_group_norm(groups, each, shape, fixed):
    arrays = [normal(2, groups * each, 5, *shape), *normal(2, groups * each)]
    options = {"opset": 21, "num_groups": groups, "fixed": fixed}
    assert_decomposes(*single_node("GroupNormalization", arrays, **options))


@settings(max_examples=20)
@given(
    st.sampled_from([23, 24]),
    sizes,
    sizes,
    st.sampled_from([None, bool, "f"]),
    st.tuples(*[flags] * 6),
)
def test_attention(opset, batch, length, mask_type, options):
    flat, grouped, causal, past, capped, fixed = options
    heads = (4, 2, 2) if grouped else (2, 2, 2)
    arrays = [
        normal(*((batch, length, n * 4) if flat else (batch, n, length, 4)), seed=seed)
        for seed, n in enumerate(heads)
    ]
    keys = length + 3 * past
    visible = (normal(length, keys) > 0) | (np.arange(keys) == 0)
    if mask_type or past:
        arrays.append(mask_type and visible.astype(mask_type))
    arrays += list(normal(2, batch, 2, 3, 4)) if past else []
    model, feed = single_node(
        "Attention",
        arrays,
        ["y", "key", "value"] if past else ["y"],
        opset=opset,
        fixed=fixed,
        is_causal=causal,
        softcap=2.0 if capped else None,
        **({"q_num_heads": heads[0], "kv_num_heads": 2} if flat else {}),
    )
    assert_decomposes(model, feed)


@few
@given(sizes, sizes, st.sampled_from([0, 4]), st.tuples(*[flags] * 4))
def test_rotary_embedding(batch, length, width, options):
    flat, interleaved, with_ids, fixed = options
    angles = normal(*((9,) if with_ids else (batch, length)), (width or 8) // 2)
    arrays = [normal(batch, length, 16) if flat else normal(batch, 2, length, 8)]
    arrays += [np.cos(angles), np.sin(angles)]
    arrays += [np.random.default_rng(0).integers(0, 9, (batch, length))] * with_ids
    model, feed = single_node(
        "RotaryEmbedding",
        arrays,
        opset=23,
        fixed=fixed,
        interleaved=interleaved,
        rotary_embedding_dim=width,
        num_heads=2 if flat else None,
    )
    assert_decomposes(model, feed)


@pytest.mark.parametrize("like", [np.int32, np.float32, np.float64])
def test_cast_like(like):
    assert_decomposes(*single_node("CastLike", [normal(5) * 9, np.zeros(1, like)], opset=19))


@pytest.mark.parametrize("fixed", [False, True])
def test_a_body_with_branches(fixed):
    arrays = [normal(2, 2, 3), np.int64([2, 1, 3, 4])]
    assert_decomposes(*single_node("AffineGrid", arrays, opset=20, fixed=fixed))


@pytest.mark.parametrize(
    ("op_type", "opset"),
    [("Relu", 14), ("Softmax", 13), ("Softmax", 21), ("Elu", 11), ("Trilu", 14)],
)
def test_an_older_operator_is_taken_only_by_name(op_type, opset):
    model, feed = single_node(op_type, [normal(3, 4)], opset=opset)
    assert operators(apply(Decompose(), model)[0]) == {op_type}
    assert_decomposes(model, feed, named=op_type)


def test_only_the_named_are_taken_and_a_name_without_a_body_is_noted():
    model = parse("g (float[2] x) => (y) { a = Gelu (x) b = Mish (a) y = Sin (b) }", 20)
    result, (note,) = apply(Decompose("Gelu+Sin"), model)
    assert operators(result) & {"Gelu", "Mish", "Sin"} == {"Mish", "Sin"}
    assert note.startswith("Sin left as it is")


def test_types_are_found_behind_fused_operators_in_branches_and_functions():
    text = """g (bool c, float[N] x) => (float[N] y) {
            h = com.microsoft.Gelu (x)
            y = If (c) <then_branch = t () => (float[N] a) { k = local.F (h) a = Gelu (k) },
                        else_branch = e () => (float[N] b) { b = Gelu (h) }> }
        <domain: "local", opset_import: ["": 20]> F (p) => (q) { n = Neg (p) q = Mish (n) }"""
    model = parse(text, 20, domains={"local": 1, "com.microsoft": 1})
    result = assert_decomposes(model, {"c": np.array(True), "x": normal(4)}, gone="Mish")
    assert "Erf" in operators(result)


def test_the_rest_of_the_graph_is_not_folded():
    text = "g (float[2] x) => (y) <float[2] w = {1, 2}> { a = Neg (w) b = Gelu (x) y = Add (a, b) }"
    assert "Neg" in operators(apply(Decompose(), parse(text, 20))[0])


@pytest.mark.parametrize(
    ("body", "reason"),
    [("a = acme.F (x) y = CastLike (x, a)", "not known"), ("y = Mish <novel = 1> (x)", "novel")],
)
def test_other_forms_are_reported(body, reason):
    model = parse(f"g (float[2] x) => (y) {{ {body} }}", 20, domains={"acme": 1})
    result, (note,) = apply(Decompose(), model)
    assert operators(result) == operators(model)
    assert reason in note


def test_softplus_stays_finite():
    x = np.array([-30, -12, -1, 0, 2, 100], np.float32)
    model, feed = single_node("Softplus", [x], opset=17)
    (y,) = run(assert_decomposes(model, feed, "Softplus"), feed).values()
    np.testing.assert_allclose(y, np.logaddexp(0, x), rtol=1e-5)
