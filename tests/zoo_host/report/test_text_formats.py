"""The table, and the Markdown as a CommonMark parser reads it."""

import html
import re

import click
import pytest
from markdown_it import MarkdownIt
from msgspec import structs

from zoo import CoverageReport
from zoo._base.wording import paragraph
from zoo._cli.coverage_table import report_lines


@pytest.fixture(autouse=True)
def eighty_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def table(report, **options):
    return click.unstyle("\n".join(report_lines(report, **options)))


def rendered(markdown):
    return MarkdownIt("commonmark").enable("table").render(markdown)


def test_five_backends_and_long_names_fit_80_columns(make):
    ids = ["onnxruntime", "reference", "tract", "openvino", "torch-cpu"]
    refused = {id: {"status": "unsupported", "detail": "x" * 200} for id in ids}
    models = make.model("bert", refused), make.model("a/" * 60, refused)
    lines = table(make.report(dict.fromkeys(ids, "1"), *models)).splitlines()
    assert max(map(len, lines)) <= 80
    assert lines[0].split() == ["MODEL", *ids]
    assert lines[1].split() == ["bert", *["unsupported"] * 5]
    assert lines[2] + lines[3] == "a/" * 60


def test_the_table_gives_the_verdict_each_cause_once_and_a_fix_to_copy(sample):
    fix = sample.models[1].results["tract"].fix
    explanation = f"""
bert on tract: unsupported
  OneHot: no kernel
  - OneHot (opset 17; float32), 1 node: unsupported
  - NonZero (opset 17; float32), 1 node: crashed
    SIGABRT
  fix: {fix}
"""
    assert explanation in table(sample)


def test_no_control_character_reaches_the_terminal(hostile, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    shown = "".join(report_lines(hostile[1]))
    assert re.sub("\x1b\\[[01]m", "", shown).isprintable()


def test_the_name_of_a_function_body_is_explained_where_there_is_one(node_tests):
    body = structs.replace(node_tests.operators[0], op_type="Relu_expanded")
    with_body = structs.replace(node_tests, operators=(body,))
    for written in (table, CoverageReport.to_markdown, CoverageReport.to_html):
        assert "NAME_expanded" in written(with_body)
        assert "NAME_expanded" not in written(node_tests)


def test_node_tests_show_totals_then_only_what_fails(node_tests):
    lines = [line.split() for line in table(node_tests).splitlines()]
    assert lines[1:4] == [
        ["cases", "passed", "3000/3000", "2998/3000"],
        ["ok", "1000", "999"],
        ["crashed", "0", "1"],
    ]
    assert [line for line in lines if line and line[0].startswith("Op")] == [
        ["Op7", "ok", "crashed"]
    ]
    assert ["13/15", "pass"] in lines
    assert re.findall(r"\| (Op\d+)", node_tests.to_markdown()) == ["Op7"]
    assert "SIGSEGV" in node_tests.to_markdown()
    for everything in (table(node_tests, passing=True), node_tests.to_markdown(passing=True)):
        assert len(set(re.findall(r"Op\d+", everything))) == 200


def test_markdown_has_problems_then_the_matrix_then_collapsed_fixes(sample):
    page = rendered(structs.replace(sample, problems=("regression: bert",)).to_markdown())
    assert page.index("<li>regression: bert") < page.index("<table>") < page.index("<details>")
    details = page.split("<details>")[1].split("</details>")[0]
    assert f"<pre><code>{sample.models[1].results['tract'].fix}\n" in details
    assert re.findall(r"<li>(\w+)", details) == ["OneHot", "NonZero"]


def test_names_stay_text_in_markdown(hostile):
    text, report = hostile
    page = rendered(report.to_markdown())
    assert set(re.findall(r"<(\w+|!)", page)) == {
        *("h2", "p", "strong", "ul", "li", "table", "thead", "tbody", "tr", "th", "td"),
        *("details", "summary", "code", "pre"),
    }
    assert page.count("<details>") == page.count("</details>") == 2
    name, status, *_ = map(html.unescape, re.findall("<td>(.*)</td>", page))
    assert (name[: len(text)], status) == (text, "❌ unsupported (has a fix)")
    assert page.replace("\n", "").isprintable()


@pytest.mark.parametrize("text", ["- a", "+ a", "12. a", "1) a", "---", "    a", "> a", "# a"])
def test_a_cause_never_starts_a_block_of_its_own(text):
    assert rendered(paragraph(text)) == f"<p>{html.escape(text.strip())}</p>\n"


def test_every_form_names_the_unavailable_backends_in_one_line(make):
    report = make.report({"ort": "1"}, make.model("bert", {"ort": {"status": "ok"}}))
    lacking = {"available": False, "detail": "it needs more", "hint": "pip install more"}
    absent = [structs.replace(report.backends[0], id=id, **lacking) for id in ("one", "two")]
    report = structs.replace(report, backends=(*report.backends, *absent))
    for form in (table(report), report.to_markdown(), report.to_html()):
        (line,) = (line for line in form.splitlines() if "zoo backends" in line)
        assert "Unavailable: one, two. zoo backends says why." in line.replace("`", "")
        assert "pip install" not in form
