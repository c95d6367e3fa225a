import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.graphs import parse, run
from support.rewritten import apply, assert_valid, operators
from support.single_nodes import assert_same, normal
from zoo.plugin import ZooError
from zoo_plugins.passes.inline_functions import InlineFunctions

X = {"x": np.float32([-2, 3])}


def model_of(body, *functions, opset=17, own=None):
    head = f'<domain: "local", opset_import: ["": {own or opset}, "local": 1]>'
    text = "\n".join(f if f.startswith("<") else f"{head} {f}" for f in functions)
    graph = f"g (float[N] x) => (float[N] y) {{ {body} }}"
    return parse(f"{graph} {text}", opset, ir_version=10, domains={"local": 1, "unused": 1})


def inlined(model):
    result, notes = apply(InlineFunctions(), model)
    assert not notes
    assert not result.functions
    assert [entry.domain for entry in result.opset_import] == [""]
    assert_valid(result)
    return result


@given(st.lists(st.sampled_from([None, 0.25, 2.0]), min_size=1, max_size=3), st.integers(1, 5))
def test_nested_calls_with_attributes_match_onnxruntime(slopes, size):
    given = ["" if slope is None else f"<slope = {slope}>" for slope in slopes]
    calls = [f"t{n + 1} = local.Outer {text} (t{n})" for n, text in enumerate(given)]
    model = model_of(
        f"t0 = Neg (x) {' '.join(calls)} y = Neg (t{len(slopes)})",
        """Outer <slope: float = 0.5> (x) => (y) {
            t1 = local.Inner <a: float = @slope> (x) t0 = local.Inner (t1) y = Add (t0, t1) }""",
        "Inner <a> (x) => (y) { t1 = LeakyRelu <alpha: float = @a> (x) y = Sin (t1) }",
        "Unused (x) => (y) { y = Abs (x) }",
    )
    feed = {"x": normal(size)}
    assert_same(run(inlined(model), feed), run(model, feed))


def test_overloads_are_told_apart():
    head = '<domain: "local", overload: "{}", opset_import: ["": 17]>'
    model = model_of(
        "a = local.F:abs (x) y = local.F:neg (a)",
        head.format("abs") + "F (p) => (q) { q = Abs (p) }",
        head.format("neg") + "F (p) => (q) { q = Neg (p) }",
    )
    assert run(inlined(model), X)["y"].tolist() == [-2, -3]


@pytest.mark.parametrize(
    ("body", "function", "expected"),
    [
        ("y = local.F (x)", "F (p) => (p) { }", [-2, 3]),
        ("y = local.F (x)", "F (p) => (q, r) { q = Neg (p) r = Abs (q) }", [2, -3]),
        ('"", y = local.F (x)', "F (p) => (q, r) { q = Neg (p) r = Abs (q) }", [2, 3]),
        ("y = local.F (x)", "F (p, low) => (q) { q = Clip (p, low) }", [-2, 3]),
        (
            """y = local.F <b = t () => (float[N] a) { a = local.G (x) }> (x)""",
            """F <b> (p) => (q) { c = Constant <value = bool {1}> ()
                q = If (c) <then_branch: graph = @b, else_branch: graph = @b> }""",
            [2, -3],
        ),
    ],
)
def test_unusual_calls(body, function, expected):
    model = model_of(body, function, "G (p) => (q) { q = Neg (p) }")
    assert run(inlined(model), X)["y"].tolist() == expected


def test_a_loop_in_a_function_does_not_capture_the_callers_names():
    function = """F (p) => (q) { n = Constant <value = int64 {2}> ()
        q = Loop (n, "", p) <body = b (int64 i, bool c, float[N] x) => (bool d, float[N] y) {
            d = Identity (c) y = Add (x, p) }> }"""
    assert run(inlined(model_of("y = local.F (x)", function)), X)["y"].tolist() == [-6, 9]


def test_a_function_in_an_older_opset_is_converted():
    function = "F <a> (p) => (q) { m = ReduceMax <axes: ints = @a> (p) q = Sub (p, m) }"
    model = model_of("y = local.F <a = [0]> (x)", function, opset=18, own=13)
    assert run(inlined(model), X)["y"].tolist() == [-5, 0]


def test_a_model_without_functions_is_no_change():
    result, _ = apply(InlineFunctions(), model_of("y = Abs (x)"))
    assert (operators(result), len(result.opset_import)) == ({"Abs"}, 3)


@pytest.mark.parametrize(
    ("last", "reason"), [("q = local.F0 (p)", "calls itself"), ("q = Abs (p)", "over 2,000,000")]
)
def test_endless_expansion_is_refused(last, reason):
    doubling = [
        f"F{n} (p) => (q) {{ h = local.F{n + 1} (p) q = local.F{n + 1} (h) }}" for n in range(40)
    ]
    with pytest.raises(ZooError, match=reason):
        inlined(model_of("y = local.F0 (x)", *doubling, f"F40 (p) => (q) {{ {last} }}"))
