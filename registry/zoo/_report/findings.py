"""What every format says about a report: a row for each model or operator, with its causes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import get_args

from msgspec import Struct, structs

from zoo._base.wording import counted
from zoo._report.report import BLOCKING, CoverageReport, ModelCoverage, OperatorCoverage
from zoo._types.results import Status

MISSING = "missing"
"""Stands for the status where a saved report has no result."""
STATUSES: tuple[str, ...] = (*get_args(Status), MISSING)
MANY_MODELS = 50
"""More than this do not fit a screen, and get totals."""
# After a merge, an operator has forms that only another machine's ONNX has tests of.
_GRAVEST_FIRST = (*BLOCKING, "unknown", "unavailable", "ok", MISSING)


class Blocker(Struct, frozen=True):
    title: str
    status: str
    detail: str
    """Empty where the finding has said it already."""
    nodes: tuple[str, ...]


class Finding(Struct, frozen=True):
    """What is wrong, on all the backends that say the same."""

    backends: tuple[str, ...]
    status: str
    detail: str
    blockers: tuple[Blocker, ...] = ()
    fix: str | None = None


class Cell(Struct, frozen=True):
    status: str
    note: str = ""


class Row(Struct, frozen=True, kw_only=True):
    """A model, or an operator in all its opsets and types."""

    name: str
    cells: tuple[Cell, ...]
    findings: tuple[Finding, ...]
    operators: tuple[OperatorCoverage, ...]
    reference: str | None = None

    @property
    def passes(self) -> bool:
        return all(cell.status == "ok" for cell in self.cells)


def column_ids(report: CoverageReport) -> list[str]:
    """A backend that is unavailable gets no column."""
    return [backend.id for backend in report.backends if backend.available]


def unavailable_line(report: CoverageReport, code: Callable[[str], str] = str) -> str:
    """All that a report says of those backends. `code` marks up a name or a command."""
    names = ", ".join(code(backend.id) for backend in report.backends if not backend.available)
    command = "`zoo backends`" if code is str else code("zoo backends")
    return names and f"Unavailable: {names}. {command} says why."


def model_rows(report: CoverageReport) -> list[Row]:
    ids = column_ids(report)
    return [
        Row(
            name=model.name,
            cells=tuple(_model_cell(model, id) for id in ids),
            findings=_merged(_model_finding(model, id) for id in ids if id in model.results),
            operators=model.operators,
            reference=model.reference,
        )
        for model in report.models
    ]


def operator_rows(report: CoverageReport) -> list[Row]:
    ids, tests = column_ids(report), report.suite == "onnx-node-tests"
    groups: defaultdict[str, list[OperatorCoverage]] = defaultdict(list)
    for operator in report.operators:
        groups[operator.title].append(operator)
    return [
        Row(
            name=title,
            cells=tuple(_operator_cell(groups[title], id, tests) for id in ids),
            findings=_merged(_operator_finding(groups[title], id, tests) for id in ids),
            operators=tuple(groups[title]),
        )
        for title in (sorted(groups) if tests else groups)
    ]


def totals(report: CoverageReport) -> list[tuple[str, list[str]]]:
    """Of node tests, by backend: the cases that pass, then the operators that have each status."""
    ids, operators = column_ids(report), report.operators
    passed = [_share_passed(operators, id) for id in ids]
    return [("cases passed", passed), *status_counts(operators, ids)]


def status_counts(
    subjects: Sequence[ModelCoverage | OperatorCoverage], ids: Sequence[str]
) -> list[tuple[str, list[str]]]:
    counts = [Counter(status_of(subject, id) for subject in subjects) for id in ids]
    return [
        (status, [str(count[status]) for count in counts])
        for status in STATUSES
        if any(count[status] for count in counts)
    ]


def totals_legend(report: CoverageReport) -> str:
    legend = "Each status counts operators, once for each opset and set of types."
    if any(operator.op_type.endswith("_expanded") for operator in report.operators):
        return f"{legend} NAME_expanded is NAME written out in simpler operators."
    return legend


def status_of(subject: ModelCoverage | OperatorCoverage, id: str) -> str:
    return subject.results[id].status if id in subject.results else MISSING


def blocking_operators(operators: Iterable[OperatorCoverage], id: str) -> list[OperatorCoverage]:
    return [operator for operator in operators if status_of(operator, id) in BLOCKING]


def signature(operator: OperatorCoverage) -> str:
    inputs, outputs = (
        list(dict.fromkeys(filter(None, dtypes)))
        for dtypes in (operator.dtypes.inputs, operator.dtypes.outputs)
    )
    types = ", ".join(inputs)
    if not set(outputs) <= set(inputs[:1]):
        types = f"{types} -> {', '.join(outputs)}".strip()
    return f"opset {operator.opset}; {types}" if types else f"opset {operator.opset}"


def visible(text: str) -> str:
    """With control characters spelled out, so that none can hide or reorder what is around it."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _model_cell(model: ModelCoverage, id: str) -> Cell:
    fixed = id in model.results and model.results[id].fix
    return Cell(status_of(model, id), "has a fix" if fixed else "")


def _model_finding(model: ModelCoverage, id: str) -> Finding:
    result = model.results[id]
    detail = _one_line(result.detail)
    blockers = _blockers(blocking_operators(model.operators, id), id, "node", detail)
    return Finding((id,), result.status, detail, blockers, result.fix)


def _operator_cell(operators: Sequence[OperatorCoverage], id: str, tests: bool) -> Cell:
    status = _gravest(operators, id)
    noted = tests and status not in ("ok", MISSING)
    return Cell(status, f"{_share_passed(operators, id)} pass" if noted else "")


def _operator_finding(operators: Sequence[OperatorCoverage], id: str, tests: bool) -> Finding:
    failing = [op for op in operators if status_of(op, id) not in ("ok", MISSING)]
    failing.sort(key=lambda operator: _GRAVEST_FIRST.index(status_of(operator, id)))
    blockers = _blockers(failing, id, "case" if tests else "node", "")
    return Finding((id,), _gravest(operators, id), "", blockers)


def _blockers(
    operators: Iterable[OperatorCoverage], id: str, unit: str, said: str
) -> tuple[Blocker, ...]:
    blockers, told = [], set()
    for operator in operators:
        result = operator.results[id]
        graph = "" if operator.graph in (None, "model") else f" in {operator.graph}"
        amount = counted(len(result.nodes) or operator.count, unit)
        title = f"{operator.title} ({signature(operator)}){graph}, {amount}"
        detail = _one_line(result.detail)
        # A fallback's detail is its device, which may differ from that of the line above.
        is_new = detail not in said and (detail not in told or result.status == "fallback")
        blockers.append(Blocker(title, result.status, detail if is_new else "", result.nodes))
        told.add(detail)
    return tuple(blockers)


def _merged(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    backends: defaultdict[Finding, list[str]] = defaultdict(list)
    for finding in findings:
        if finding.status not in ("ok", MISSING) or finding.blockers:
            backends[structs.replace(finding, backends=())] += finding.backends
    return tuple(structs.replace(same, backends=tuple(ids)) for same, ids in backends.items())


def _gravest(operators: Iterable[OperatorCoverage], id: str) -> str:
    return min((status_of(operator, id) for operator in operators), key=_GRAVEST_FIRST.index)


def _share_passed(operators: Sequence[OperatorCoverage], id: str) -> str:
    passed = total = 0
    for operator in operators:
        if result := operator.results.get(id):
            failed = 0 if result.status == "ok" else len(result.nodes) or operator.count
            passed += operator.count - failed
            total += operator.count
    return f"{passed}/{total}"


def _one_line(detail: str | None) -> str:
    return " ".join((detail or "").split())
