"""Which operator gets the blame when a backend fails a model."""

import pytest

from support.graphs import parse, save
from zoo import Zoo

CHAIN = "g (float[N, 4] x) => (float[N, 4] y) { a = Tanh (x)  b = Softplus (a)  y = Erf (b) }"
BRANCHES = """
    g (float[2] x) => (float[2] y) {
        c = Constant <value = bool {1}> ()
        y = If (c) <then_branch = t () => (float[2] a) { a = Tanh (x) },
                    else_branch = e () => (float[2] b) { s = Sin (x)  b = Tanh (s) }>
    }"""
CALL = """
    g (float[2] x) => (float[2] y) { y = local.Wave (x) }
    <domain: "local", opset_import: ["": 17]>
    Wave (a) => (b) { s = Sin (a)  b = Tanh (s) }"""


def measure(tmp_path, text, *backends, timeout=600, **options):
    """The model's coverage, and for each backend the status of its operators by type."""
    path = save(parse(text, **options), tmp_path / "model.onnx")
    (model,) = Zoo(timeout=timeout).coverage([path], backends=backends).models
    statuses = [
        {op.op_type: op.results[id].status for op in model.operators} for id in model.results
    ]
    return model, *statuses


def test_every_blocker_is_listed_and_nothing_else(tmp_path):
    model, statuses = measure(tmp_path, CHAIN, "faulty:refuse=Tanh+Erf")
    assert [result.status for result in model.results.values()] == ["unsupported"]
    assert statuses == {"Tanh": "unsupported", "Softplus": "ok", "Erf": "unsupported"}


def test_a_crash_and_wrong_numbers_are_pinned_on_their_operators(tmp_path):
    model, crashing, skewed = measure(tmp_path, CHAIN, "faulty:abort=Erf", "faulty:skew=Softplus")
    assert [result.status for result in model.results.values()] == ["crashed", "mismatch"]
    assert crashing == {"Tanh": "ok", "Softplus": "ok", "Erf": "crashed"}
    assert skewed == {"Tanh": "ok", "Softplus": "mismatch", "Erf": "ok"}


def test_a_hang_is_a_timeout_and_the_report_goes_on(tmp_path):
    model, hanging, sound = measure(
        tmp_path, CHAIN, "faulty:hang=Softplus", "onnxruntime", timeout=10
    )
    assert [result.status for result in model.results.values()] == ["timeout", "ok"]
    assert hanging == {"Tanh": "ok", "Softplus": "timeout", "Erf": "ok"}
    assert set(sound.values()) == {"ok"}


def test_a_fault_in_one_of_many_equal_nodes_names_that_node(tmp_path):
    text = (
        "g (float[4] x) => (float[4] y) { [n1] a = Tanh (x) [n2] b = Tanh (a) [n3] y = Tanh (b) }"
    )
    model, _ = measure(tmp_path, text, "faulty:skew=n2")
    (result,) = model.operators[0].results.values()
    assert (result.status, result.nodes) == ("mismatch", ("n2",))


def test_the_blame_goes_inside_a_branch_even_one_that_is_not_taken(tmp_path):
    model, inner, both = measure(tmp_path, BRANCHES, "faulty:refuse=Sin", "faulty:refuse=Sin+If")
    counts = {op.op_type: op.count for op in model.operators}
    assert counts == {"Constant": 1, "If": 1, "Sin": 1, "Tanh": 2}
    assert inner == {"Constant": "ok", "If": "ok", "Sin": "unsupported", "Tanh": "ok"}
    assert both == {"Constant": "ok", "If": "unsupported", "Sin": "unsupported", "Tanh": "ok"}


def test_the_blame_goes_inside_a_loop(tmp_path):
    text = """g (float[2] x) => (float[2] y) <int64 n = {3}, bool go = {1}> {
        y = Loop (n, go, x) <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t) {
            d = Identity (c)  t = Sin (s) }> }"""
    _, statuses = measure(tmp_path, text, "faulty:abort=Sin")
    assert statuses == {"Loop": "ok", "Identity": "ok", "Sin": "crashed"}


def test_a_local_function_is_told_apart_from_what_it_holds(tmp_path):
    backends = ("faulty:refuse=Sin", "faulty:refuse=call")
    _, inner, call = measure(tmp_path, CALL, *backends, domains={"local": 1})
    assert inner == {"Wave": "ok", "Sin": "unsupported", "Tanh": "ok"}
    assert call == {"Wave": "unsupported", "Sin": "ok", "Tanh": "ok"}


def test_a_blocker_behind_an_operator_that_nothing_runs_is_found(tmp_path):
    # onnxruntime has no NonZero for double.
    text = """g (float[4] x) => (int64[1, K] y) {
        m = acme.Mystery (x)  r = Relu (m)  d = Cast <to = 11> (r)  y = NonZero (d) }"""
    model, statuses = measure(tmp_path, text, "onnxruntime", domains={"acme": 1})
    assert statuses == {
        "Mystery": "unsupported",
        "Relu": "ok",
        "Cast": "ok",
        "NonZero": "unsupported",
    }
    non_zero = next(op for op in model.operators if op.op_type == "NonZero")
    assert (non_zero.opset, non_zero.dtypes.inputs) == (17, ("float64",))


def test_types_tell_operators_apart(tmp_path):
    text = """g (float[4] x, double[4] d) => (int64[1, K] y, int64[1, L] z) {
        y = NonZero (x)  z = NonZero (d) }"""
    model, _ = measure(tmp_path, text, "onnxruntime")
    statuses = {op.dtypes.inputs: op.results["onnxruntime"].status for op in model.operators}
    assert statuses == {("float32",): "ok", ("float64",): "unsupported"}


@pytest.mark.parametrize("backend", ["onnxruntime", "reference"])
def test_random_numbers_are_not_judged_and_all_around_them_is(tmp_path, backend):
    text = "g (float[4] x) => (float[4] y) { r = RandomNormalLike (x)  y = Add (x, r) }"
    model, statuses = measure(tmp_path, text, backend)
    assert model.results[backend].status == "ok"
    assert statuses == {"RandomNormalLike": "unknown", "Add": "ok"}


def test_an_operator_that_needs_fixed_sizes_is_a_blocker_beside_the_others(tmp_path):
    _, statuses = measure(tmp_path, CHAIN, "faulty:static=Softplus,refuse=Erf")
    assert statuses == {"Tanh": "ok", "Softplus": "unsupported", "Erf": "unsupported"}


def test_only_the_size_that_is_in_the_way_is_pinned(tmp_path):
    text = "g (float[N, M] x) => (float[N, M] y) { y = Tanh (x) }"
    model, _ = measure(tmp_path, text, "faulty:static=Tanh")
    assert " --dim N=1 -o " in model.results["faulty:static=Tanh"].fix


def test_a_guess_that_does_not_fit_blames_nothing(tmp_path):
    text = """g (float[2, 7] x) => (float[2, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
        m = acme.Mystery (x)  y = MatMul (m, w) }"""
    _, statuses = measure(tmp_path, text, "onnxruntime", domains={"acme": 1})
    assert statuses == {"Mystery": "unsupported", "MatMul": "unknown"}


def test_wrong_numbers_in_a_branch_that_no_case_takes_fail_the_model(tmp_path):
    text = BRANCHES.replace("Sin", "com.microsoft.Gelu")
    text = text.replace("c = Constant <value = bool {1}> ()", "c = Greater (s1, s0)").replace(
        "y) {", "y) <float s0 = {0}, float s1 = {1}> {"
    )
    backend = "faulty:skew=fused"
    model, _ = measure(tmp_path, text, backend, domains={"com.microsoft": 1})
    assert model.results[backend].status == "mismatch"
    assert model.results[backend].fix.startswith("zoo export")


@pytest.mark.parametrize(
    "body",
    [
        "h = Cast <to = 10> (x)  m = Mul (h, h)  s = Sigmoid (m)  y = Cast <to = 1> (s)",
        "l = Log (x)  y = Relu (l)",
    ],
)
def test_inner_float16_and_a_narrow_domain_are_no_mismatch(tmp_path, body):
    text = f"g (float[8, 16] x) => (float[8, 16] y) {{ {body} }}"
    model, *_ = measure(tmp_path, text, "onnxruntime", "tract")
    assert [result.status for result in model.results.values()] == ["ok", "ok"]
