"""A report as one HTML page. The matrix is markup, and a script builds the details."""

import html
from collections.abc import Sequence
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup

from zoo._base.wording import counted
from zoo._report.findings import (
    MANY_MODELS,
    STATUSES,
    Row,
    column_ids,
    model_rows,
    operator_rows,
    signature,
    status_of,
    totals,
    totals_legend,
    unavailable_line,
    visible,
)
from zoo._report.report import CoverageReport, OperatorCoverage


def report_page(report: CoverageReport, *, passing: bool) -> str:
    ids, tests = column_ids(report), report.suite == "onnx-node-tests"
    models, operators = model_rows(report), operator_rows(report)
    rows = [*models, *operators]
    present = {cell.status for row in rows for cell in row.cells}
    return (
        templates()
        .get_template("page.html.jinja")
        .render(
            report=report,
            ids=ids,
            unavailable=unavailable_line(report),
            tests=tests,
            models=models,
            operators=operators,
            tallies=_tallies(models or operators, ids),
            totals=totals(report) if tests else [],
            totals_legend=totals_legend(report),
            statuses=[status for status in STATUSES if status in present],
            failures_first=tests and not passing and present != {"ok"},
            details=_details(rows, ids),
            many=MANY_MODELS,
            counted=counted,
        )
    )


def templates() -> jinja2.Environment:
    """They escape every value, and spell out its control characters."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def framed(page: str, title: str = "Coverage report") -> str:
    """The page apart from a notebook's styles, and with no way into the notebook."""
    return (
        f'<iframe title="{title}" sandbox="allow-scripts" allow="clipboard-write" '
        f'style="width:100%;height:640px;border:0;resize:vertical" srcdoc="{html.escape(page)}">'
        "</iframe>"
    )


def _tallies(rows: Sequence[Row], ids: Sequence[str]) -> dict[str, int]:
    return {id: sum(row.cells[n].status == "ok" for row in rows) for n, id in enumerate(ids)}


def _details(rows: Sequence[Row], ids: Sequence[str]) -> dict[str, object]:
    """Models share most of their operators and results, so a row has only their numbers."""
    forms: dict[object, int] = {}

    def numbered(op: OperatorCoverage) -> tuple[int, int]:
        form = (op.title, signature(op), tuple(status_of(op, id) for id in ids))
        return forms.setdefault(form, len(forms)), op.count

    details = [
        {
            "reference": _as_text(row.reference),
            "findings": _as_text(msgspec.to_builtins(row.findings)),
            "operators": list(map(numbered, row.operators)),
        }
        for row in rows
    ]
    return {"ids": _as_text(ids), "rows": details, "forms": _as_text(list(forms))}


def _as_text(value: Any) -> Any:
    match value:
        case Markup():
            return value
        case str():
            return visible(value)
        case list() | tuple():
            return [_as_text(item) for item in value]
        case dict():
            return {key: _as_text(item) for key, item in value.items()}
    return value
