"""A report for a pull request: what broke, the matrix, then the causes and fixes, collapsed."""

import html
import textwrap
from collections.abc import Iterator, Sequence

from zoo._base.wording import code, collapsed, counted, fenced, paragraph, table, text
from zoo._report.findings import (
    MANY_MODELS,
    Blocker,
    Cell,
    Finding,
    Row,
    column_ids,
    model_rows,
    operator_rows,
    status_counts,
    totals,
    totals_legend,
    unavailable_line,
    visible,
)
from zoo._report.report import CoverageReport
from zoo._types.results import BackendInfo

_MARKS = {"ok": "✅", "fallback": "⚠️", "unknown": "❔", "unavailable": "⬜", "missing": "⬜"}
_PROBLEMS_IN_VIEW = 20
_CAUSES_OF_MANY_MODELS = 50
_LONGEST_OPERATOR_CAUSE = 200


def report_markdown(report: CoverageReport, *, passing: bool) -> str:
    tests = report.suite == "onnx-node-tests"
    blocks = [
        "## ONNX node tests" if tests else "## Model coverage",
        *_problems(report.problems),
        *(_node_tests(report, passing) if tests else _models(report)),
        "\n".join(_backend(backend) for backend in report.backends if backend.available),
        unavailable_line(report, code),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _problems(problems: Sequence[str]) -> Iterator[str]:
    items = [f"- {paragraph(problem)}" for problem in problems]
    if items:
        yield f"**❌ {counted(len(items), 'problem')}**"
        yield "\n".join(items[:_PROBLEMS_IN_VIEW])
    if rest := items[_PROBLEMS_IN_VIEW:]:
        yield collapsed(f"{len(rest):,} more", ["\n".join(rest)])


def _models(report: CoverageReport) -> Iterator[str]:
    ids, rows = column_ids(report), model_rows(report)
    if len(rows) > MANY_MODELS:
        yield _totals(status_counts(report.models, ids), ids)
        yield from _many_models(rows, ids)
    else:
        yield _matrix("Model", rows, ids) if rows else "No model is in this report."
        yield from (_cause(row, finding) for row in rows for finding in row.findings)
    if watched := operator_rows(report):
        passed = sum(row.passes for row in watched)
        summary = f"Watch list: {passed} of {counted(len(watched), 'operator')} ok everywhere"
        yield collapsed(summary, [_matrix("Operator", watched, ids)])


def _many_models(rows: Sequence[Row], ids: Sequence[str]) -> Iterator[str]:
    """Every model is named, but a page of hundreds of causes is not read."""
    if failing := [row for row in rows if not row.passes]:
        summary = f"{counted(len(failing), 'model')} not ok somewhere"
        yield collapsed(summary, [_matrix("Model", failing, ids)])
    if passing := [code(visible(row.name)) for row in rows if row.passes]:
        yield collapsed(f"{counted(len(passing), 'model')} ok everywhere", [", ".join(passing)])
    findings = [(row, finding) for row in rows for finding in row.findings]
    if causes := [_cause(*each) for each in findings[:_CAUSES_OF_MANY_MODELS]]:
        yield collapsed("Causes and fixes", causes)
    if len(findings) > len(causes):
        yield f"Those are {len(causes)} of {len(findings):,} causes. The HTML report has them all."


def _cause(row: Row, finding: Finding) -> str:
    summary = f"{_tag(row.name)} on {_tags(finding.backends)}: {finding.status}"
    return collapsed(summary, _explanation(finding))


def _totals(counts: Sequence[tuple[str, list[str]]], ids: Sequence[str]) -> str:
    return table(["Totals", *map(text, ids)], [[name, *cells] for name, cells in counts])


def _node_tests(report: CoverageReport, passing: bool) -> Iterator[str]:
    ids, rows = column_ids(report), operator_rows(report)
    yield _totals(totals(report), ids)
    yield totals_legend(report)
    shown = [row for row in rows if passing or not row.passes]
    failing = sum(not row.passes for row in rows)
    if shown:
        summary = f"{failing} of {counted(len(rows), 'operator')} not ok somewhere"
        yield collapsed(summary, [_matrix("Operator", shown, ids)])
    for id in ids:
        # One cause an operator keeps this readable. The page and the JSON have them all.
        causes = [
            _first_cause(finding.blockers)
            for row in rows
            for finding in row.findings
            if id in finding.backends
        ]
        if causes:
            yield collapsed(f"Causes on {_tag(id)}", ["\n".join(causes)])


def _matrix(title: str, rows: Sequence[Row], ids: Sequence[str]) -> str:
    lines = ([text(visible(row.name)), *map(_cell, row.cells)] for row in rows)
    return table([title, *map(text, ids)], lines)


def _cell(cell: Cell) -> str:
    note = f" ({cell.note})" if cell.note else ""
    return f"{_MARKS.get(cell.status, '❌')} {cell.status}{note}"


def _explanation(finding: Finding) -> Iterator[str]:
    if finding.detail:
        yield paragraph(finding.detail)
    if finding.blockers:
        yield "\n".join(_blocker(blocker, blocker.detail) for blocker in finding.blockers)
    if finding.fix:
        yield "Fix:"
        yield fenced(visible(finding.fix))


def _blocker(blocker: Blocker, detail: str) -> str:
    return f"- {paragraph(blocker.title)}: **{blocker.status}**. {text(detail)}".rstrip()


def _first_cause(blockers: Sequence[Blocker]) -> str:
    first, *others = blockers
    line = _blocker(first, textwrap.shorten(first.detail, _LONGEST_OPERATOR_CAUSE))
    return f"{line} (and {counted(len(others), 'other form')})" if others else line


def _backend(backend: BackendInfo) -> str:
    return f"- {code(backend.id)} {text(backend.version or '')} on {text(backend.device)}"


def _tag(name: str) -> str:
    """Markdown is not read within a summary, and GitHub finds no mentions within code."""
    return f"<code>{html.escape(visible(name))}</code>"


def _tags(names: Sequence[str]) -> str:
    return ", ".join(map(_tag, names))
