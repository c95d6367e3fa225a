"""Regressions: what was `ok` in an earlier report, and no longer is."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import structs

from zoo._errors import UsageError
from zoo._report import CoverageReport, OperatorCoverage
from zoo._reporting.findings import blocking_operators, counted, signature

_COMMANDS = {"watch-list": "zoo coverage report", "onnx-node-tests": "zoo coverage operators"}


def with_regressions(report: CoverageReport, baseline: CoverageReport) -> CoverageReport:
    require_suite(baseline, report.suite)
    found = (*_of_models(report, baseline), *_of_operators(report, baseline))
    problems = (*(f"regression: {text}" for text in found), *report.problems)
    return structs.replace(report, problems=tuple(dict.fromkeys(problems)))


def require_suite(baseline: CoverageReport, suite: str) -> None:
    if baseline.suite != suite:
        raise UsageError(
            f"the baseline comes from `{_COMMANDS[baseline.suite]}`, which measures other things",
            f"write one with `{_COMMANDS[suite]} -o FILE.json`",
        )


def _of_models(report: CoverageReport, baseline: CoverageReport) -> Iterator[str]:
    models = {model.name: model for model in report.models}
    for old in baseline.models:
        new = models.get(old.name)
        for id in (id for id, result in old.results.items() if result.status == "ok"):
            if new is None or id not in new.results:
                yield f"{old.name} on {id} was ok, and is now missing from the report"
            elif (status := new.results[id].status) != "ok":
                titles = dict.fromkeys(op.title for op in blocking_operators(new.operators, id))
                blame = f" because of {', '.join(titles)}" if titles else ""
                changes = _upgrade(report, baseline, id)
                changes += ["the model changed"] if new.digest != old.digest else []
                yield f"{old.name} on {id} was ok, and is now {status}{blame}{_aside(changes)}"


def _of_operators(report: CoverageReport, baseline: CoverageReport) -> Iterator[str]:
    operators = {_identity(operator): operator for operator in report.operators}
    available = {backend.id: backend.available for backend in report.backends}
    lost: defaultdict[str, list[str]] = defaultdict(list)
    for old in baseline.operators:
        new = operators.get(_identity(old))
        for id in (id for id, result in old.results.items() if result.status == "ok"):
            was = f"{old.title} ({signature(old)}) on {id} was ok"
            if not available.get(id):
                lost[id].append(old.title)
            elif new is None or id not in new.results:
                yield f"{was}, and is now missing from the report"
            elif (status := new.results[id].status) != "ok":
                yield f"{was}, and is now {status}{_aside(_upgrade(report, baseline, id))}"
    # A backend that is gone is one piece of news, however many operators it ran.
    for id, titles in lost.items():
        first = ", ".join(list(dict.fromkeys(titles))[:3])
        now = "unavailable" if id in available else "missing from the report"
        amount = counted(len(titles), "operator")
        yield f"{id} was ok on {amount}, such as {first}, and is now {now}"


def _identity(operator: OperatorCoverage) -> object:
    return operator.domain, operator.op_type, operator.opset, operator.dtypes


def _upgrade(report: CoverageReport, baseline: CoverageReport, id: str) -> list[str]:
    old, new = (
        next((backend.version for backend in each.backends if backend.id == id), None)
        for each in (baseline, report)
    )
    return [f"{id} went from {old} to {new}"] if old and new and old != new else []


def _aside(remarks: list[str]) -> str:
    return f" ({'; '.join(remarks)})" if remarks else ""
