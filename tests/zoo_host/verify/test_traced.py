"""Graphs that are right only in part, beside originals that are written in numpy."""

import json

import numpy as np
import pytest

from support.command_line import install_plugin
from zoo import Zoo, ZooError

PLUGIN = """
    import json
    import numpy as np
    from zoo import plugin

    @plugin.hookimpl
    def zoo_register_importers():
        yield plugin.ImporterSpec(name="twins", target="twins:Importer")

    class Importer:
        def inspect(self, request):
            if "twins.json" not in request.snapshot.files:
                return plugin.Decline(reason="it has no twins.json")
            self.twins = json.loads(request.snapshot.fetch("twins.json").read_text())
            return plugin.Plan(files=["twins.json"])

        def convert(self, request, plan):
            import onnx.parser

            text = '<ir_version: 8, opset_import: ["": 17]>' + self.twins["graph"]
            model = plugin.load_graph(onnx.parser.parse_model(text))
            dims = {dim: plugin.DimRange(0) for dim in self.twins["may_be_empty"]}
            graph = plugin.Graph(model=model, dims=dims, **self.twins["fields"])
            return plugin.Conversion(graphs={"model": graph})

        def original(self, request, plan, graph):
            return self

        def run(self, inputs):
            names = dict(inputs, np=np, n=inputs["x"].shape[1])
            return {"y": eval(self.twins["original"], names).astype(np.float32)}
"""
SIGNATURE = "g (float[batch, sequence] x) => (float[batch, sequence] y)"
NEGATION = SIGNATURE + "{ y = Neg (x) }"
BRANCHING = (
    SIGNATURE
    + """ <float limit = {2.0}> {
    top = ReduceMax <keepdims = 0> (x)
    large = Greater (top, limit)
    y = If (large) <then_branch = t () => (float[?, ?] a) { a = Relu (x) },
                    else_branch = e () => (float[?, ?] b) { b = Neg (x) }> }"""
)
DECODER = """g (
    float[batch, sequence] x, float[batch, total_sequence] mask, float[batch, past_sequence] past
) => (float[batch, total_sequence] y) {
    all = Concat <axis = 1> (past, x)
    y = Mul (all, mask) }"""
TRACED = {"batch": 2, "sequence": 11}


@pytest.fixture
def imported(tmp_path, monkeypatch):
    install_plugin(tmp_path / "site", "twins", PLUGIN)
    monkeypatch.syspath_prepend(tmp_path / "site")

    def run(graph, original, flags=None, **fields):
        empty = ["past_sequence"] if "past" in graph else []
        twins = {"graph": graph, "original": original, "fields": fields, "may_be_empty": empty}
        (tmp_path / "model").mkdir()
        (tmp_path / "model" / "twins.json").write_text(json.dumps(twins))
        return Zoo().import_model(tmp_path / "model", **flags or {})

    return run


def limits(model, dim):
    valid = model.graphs[0].dims.get(dim)
    return valid and (valid.low, valid.high)


@pytest.mark.parametrize(
    ("original", "expected"),
    [
        ("-x", None),
        ("-x if n <= 100 else x", (1, 100)),
        ("-x if n > 4 else x", (5, None)),
        ("-x if n % 8 else x", (9, 15)),
    ],
)
def test_a_traced_graph_keeps_the_sizes_at_which_it_is_right(imported, original, expected):
    model = imported(NEGATION, original, traced_at=TRACED)
    assert model.verification.status == "verified"
    assert limits(model, "sequence") == expected
    assert limits(model, "batch") is None


def test_a_size_past_a_threshold_is_refused_when_run(imported):
    original = "-x if n <= 704 else x"
    fields = {"traced_at": TRACED, "thresholds": {"sequence": [704]}}
    model = imported(NEGATION, original, {"verify": False}, **fields)
    assert "sequence from 1 to 704" in model.notes[0]
    with Zoo().session(model) as session, pytest.raises(ZooError, match="at most 704"):
        session.run({"x": np.ones((1, 801), np.float32)})


def test_a_range_ends_at_the_threshold_before_the_first_difference(imported):
    fields = {"traced_at": TRACED, "thresholds": {"sequence": [32]}}
    assert limits(imported(NEGATION, "-x if n <= 54 else x", **fields), "sequence") == (1, 32)


def test_a_length_that_was_baked_in_is_fixed(imported):
    model = imported(NEGATION, "-x * n / 11", {"dims": {"sequence": 11}}, traced_at=TRACED)
    assert model.verification.status == "verified"
    assert model.graphs[0].inputs[0].shape == ("batch", 11)


def test_a_window_bounds_the_past_and_the_new_tokens_together(imported):
    original = "np.hstack([past, x]) * mask * (mask.shape[1] <= 40)"
    model = imported(DECODER, original, traced_at=TRACED | {"past_sequence": 3})
    assert model.verification.status == "verified"
    assert limits(model, "total_sequence") == (1, 40)
    assert limits(model, "past_sequence")[0] == 0


@pytest.mark.parametrize(
    ("graph", "original", "fields"),
    [
        (NEGATION, "x", {"traced_at": TRACED}),
        (NEGATION, "-x if (x > 0).sum() < 80 else x", {"traced_at": TRACED}),
        (NEGATION, "-x if n <= 704 else x", {"thresholds": {"sequence": [704]}}),
        (DECODER, "np.hstack([past, x]) * mask * (past.size > 0)", {}),
        (DECODER, "np.hstack([past, x]) * mask * (n > 1)", {}),
        (BRANCHING, "x * 2 if x.max() > 2 else -x", {}),
        (BRANCHING.replace("2.0", "5000.0"), "x * 2 if x.max() > 5000 else -x", {}),
    ],
    ids=[
        "as traced",
        "values that pass for a length",
        "threshold",
        "empty past",
        "one token",
        "other branch",
        "branch past a large limit",
    ],
)
def test_a_fault_that_short_cases_miss_fails_the_import(imported, graph, original, fields):
    with pytest.raises(ZooError, match="differs from"):
        imported(graph, original, **fields)


def test_a_decoder_with_a_pinned_step_is_checked_at_sizes_that_add_up(imported):
    original, sizes = "np.hstack([past, x]) * mask", TRACED | {"past_sequence": 3}
    short = f"{original} if mask.shape[1] <= 40 else mask"
    model = imported(DECODER, short, {"dims": {"sequence": 8}}, traced_at=sizes)
    assert model.verification.status == "verified"


@pytest.mark.parametrize(
    ("limit", "detail"), [("2.0", None), ("1e30", "no input was compared on the then branch")]
)
def test_a_branch_that_no_input_took_is_told(imported, limit, detail):
    original = f"np.maximum(x, 0) if x.max() > {limit} else -x"
    verification = imported(BRANCHING.replace("2.0", limit), original).verification
    assert verification.status == "verified"
    assert verification.detail is None if detail is None else detail in verification.detail


def test_one_wrong_value_in_a_huge_output_ends_the_range(imported):
    graph = """g (float[batch, sequence] x) => (float[batch, sequence, 5000] y)
        <int64[1] last = {2}, int64[1] width = {5000}> {
        column = Unsqueeze (x, last)
        y = Expand (column, width) }"""
    original = "x[..., None] + np.outer(np.arange(n) == 480, np.arange(5000) == 7)"
    model = imported(graph, original, traced_at=TRACED)
    assert model.graphs[0].dims["sequence"].high == 480
