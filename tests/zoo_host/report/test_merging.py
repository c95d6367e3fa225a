"""Reports from different machines as one."""

import itertools

import click
import pytest
from msgspec import structs

from support.command_line import zoo
from zoo import CoverageReport, UsageError, ZooError
from zoo._cli.coverage_table import report_lines


def on_device(report, device):
    backends = tuple(structs.replace(backend, device=device) for backend in report.backends)
    return structs.replace(report, backends=backends)


def cells(report):
    return {m.name: {id: r.status for id, r in m.results.items()} for m in report.models}


@pytest.fixture(scope="module")
def one(make):
    """A report of one model, with one operator, on one backend."""

    def report(status="ok", *, version="1", device="cpu", name="m", digest="d", id="ort", **fields):
        model = make.model(name, {id: status}, make.operator("Add", {id: status}))
        watched = [make.operator("Einsum", {id: status})]
        made = make.report({id: version}, model | {"digest": digest}, operators=watched, **fields)
        return on_device(made, device)

    return report


@pytest.fixture(scope="module")
def machines(one):
    return [
        one("unavailable", version=None, name="n"),
        one(),
        one({"status": "mismatch", "detail": "off by 2"}),
        one("crashed", version="2", digest="e"),
        one(version="2", device="H100"),
    ]


@pytest.mark.parametrize(
    ("columns", "ids"),
    [
        ([("1", "cpu"), ("1", "cpu")], ["ort"]),
        ([("1.10", "cpu"), ("1.9", "cpu")], ["ort@1.9", "ort@1.10"]),
        ([("1", "H100"), ("1", "A10")], ["ort@A10", "ort@H100"]),
        ([("1", "H100"), ("2", "A10")], ["ort@1/H100", "ort@2/A10"]),
    ],
)
def test_an_id_says_what_tells_its_column_from_the_others(one, columns, ids):
    merged = CoverageReport.merge(*(one(version=v, device=d) for v, d in columns))
    (model,) = merged.models
    assert [backend.id for backend in merged.backends] == ids
    assert list(model.results) == list(model.operators[0].results) == ids
    assert list(merged.operators[0].results) == ids


def test_an_unavailable_backend_yields_to_a_machine_that_has_it(one):
    lacking = one("unavailable", version=None, device="cuda")
    assert lacking.merge(one(device="H100")) == one(device="H100")
    assert lacking.merge(lacking) == lacking
    assert cells(lacking.merge(one(name="n"))) == {"m": {"ort": "unavailable"}, "n": {"ort": "ok"}}


def test_two_models_of_one_name_are_never_mixed(one):
    merged = one(digest="a" * 64).merge(one("mismatch", digest="b" * 64))
    assert cells(merged) == {"m@aaaaaaaa": {"ort": "ok"}, "m@bbbbbbbb": {"ort": "mismatch"}}


def test_a_pass_elsewhere_hides_no_fault(one):
    merged = one().merge(one({"status": "mismatch", "detail": "off by 2"}), one("unknown"))
    result = merged.models[0].results["ort"]
    assert (result.status, result.detail) == ("mismatch", "off by 2 (in another report: ok)")
    assert cells(one("unknown").merge(one())) == {"m": {"ort": "ok"}}


def test_neither_order_nor_steps_matter(machines):
    whole = CoverageReport.merge(*machines)
    for number, order in enumerate(itertools.permutations(machines)):
        first, rest = order[: 1 + number % 4], order[1 + number % 4 :]
        stepwise = CoverageReport.merge(*first).merge(CoverageReport.merge(*rest))
        assert stepwise.to_json() == whole.to_json()
    assert whole.merge(whole, *machines) == whole


def test_a_cell_that_nobody_measured_is_missing_in_every_format(one):
    merged = one().merge(one(name="n", id="tract"))
    assert cells(merged) == {"m": {"ort": "ok"}, "n": {"tract": "ok"}}
    assert "| n | ⬜ missing | ✅ ok |" in merged.to_markdown()
    assert merged.to_html().count('class="status missing"') == 2
    assert ["m", "ok", "missing"] in [line.split() for line in plain_table(merged)]


def plain_table(report):
    return map(click.unstyle, report_lines(report))


def test_node_tests_of_two_onnx_versions_keep_their_own_totals(make):
    old, new = (
        make.report({id: "1"}, operators=[operator], suite="onnx-node-tests")
        for id, operator in {
            "a": make.operator("Add", {"a": "ok"}, count=2),
            "b": make.operator("Add", {"b": {"status": "mismatch", "nodes": ["t"]}}, count=5),
        }.items()
    )
    lines = [line.split() for line in plain_table(old.merge(new))]
    assert ["cases", "passed", "2/2", "4/5"] in lines
    assert ["Add", "ok", "mismatch"] in lines


def test_a_promise_is_judged_by_all_the_machines(one):
    promise = "zoo.yaml requires m to be ok on ort, but its status is"
    problems = [f"{promise} unavailable", "regression: against some other file"]
    lacking = one("unavailable", version=None, problems=problems)
    assert lacking.merge(one()).problems == ()
    assert lacking.merge(one("crashed")).problems == (f"{promise} crashed",)
    assert lacking.merge(one(name="n")).problems == (f"{promise} unavailable",)


def test_a_merged_report_works_as_a_baseline_and_against_one(one, machines):
    whole = CoverageReport.merge(*machines)
    assert whole.against(whole).problems == ()
    both = one(device="A10").merge(one(device="H100"))
    assert both.against(one(device="H100")).problems == ()
    gone, *_ = one(device="H100").against(both).problems
    assert gone == "regression: m on ort@A10 was ok, and is now missing from the report"
    upgraded = one(device="A10").merge(one("crashed", version="2", device="H100"))
    assert upgraded.against(both).problems == (
        "regression: m on ort@H100 was ok, and is now crashed because of Add"
        " (ort went from 1 to 2)",
        "regression: Einsum (opset 17; float32) on ort@H100 was ok, and is now crashed"
        " (ort went from 1 to 2)",
    )
    assert one(digest="a").merge(one(digest="b")).against(one(digest="a")).problems == ()


def test_the_two_suites_do_not_mix(sample, node_tests):
    with pytest.raises(UsageError, match="zoo coverage operators"):
        sample.merge(node_tests)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<!doctype html>", "no coverage report"),
        ('{"format": 1, "models": {}}', "no coverage report"),
        ('{"format": 2}', "newer zoo"),
        (
            '{"format": 1, "backends": [], "models":'
            ' [{"name": "m", "digest": "d", "results": {"ort": {"status": "ok"}}}]}',
            "'m' has a result on 'ort'",
        ),
    ],
)
def test_a_file_that_is_no_report_is_named(tmp_path, text, message):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(ZooError, match=rf"r\.json.*{message}"):
        CoverageReport.load(tmp_path / "r.json")


def test_the_command_merges_files_as_shells_write_them(one, node_tests, tmp_path):
    (tmp_path / "a.json").write_text(one().to_json(), encoding="utf-16")
    (tmp_path / "b.json").write_text(one("crashed", id="tract", digest="e").to_json())
    (tmp_path / "base.json").write_text(one(id="tract").to_json())
    (tmp_path / "ops.json").write_text(node_tests.to_json())
    flags = ("--baseline", "base.json", "-o", "all.html", "--json")
    done = zoo("coverage", "merge", "a.json", "b.json", *flags, cwd=tmp_path, expect=1)
    assert [backend["id"] for backend in done.json["backends"]] == ["ort", "tract"]
    assert "2 different models named m" in done.err
    assert "m on tract was ok, and is now crashed" in (tmp_path / "all.html").read_text("utf-8")
    done = zoo("coverage", "merge", "a.json", "ops.json", cwd=tmp_path, expect=2)
    assert "ops.json from `zoo coverage operators`" in done.err


def test_many_models_get_totals_and_few_causes(make):
    refused = {"status": "unsupported", "detail": "no kernel"}
    models = [make.model(f"m{n}", {"ort": refused if n % 4 else "ok"}) for n in range(200)]
    report = make.report({"ort": "1"}, *models)
    markdown = report.to_markdown()
    assert "| ok | 50 |\n| unsupported | 150 |" in markdown
    assert markdown.count("no kernel") == 50
    assert all(f"| m{n} |" in markdown or f"`m{n}`" in markdown for n in range(200))
    assert [line.split() for line in plain_table(report)][-1] == ["unsupported", "150"]
