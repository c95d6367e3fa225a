"""A coverage report for a terminal: the verdicts, then the causes, then what fixes them."""

from collections.abc import Mapping, Sequence

from zoo import CoverageReport
from zoo._cli.terminal import counted, plain, styled, table, width, wrapped
from zoo._report import BLOCKING, ModelCoverage, ModelResult, OperatorCoverage, OperatorResult

_LONGEST_STATUS = len("unsupported")
_SHORTEST_NAMES = 26


def report_lines(report: CoverageReport) -> list[str]:
    ids = [backend.id for backend in report.backends if backend.available]
    blocks = []
    if report.models:
        blocks += _matrix("MODEL", [(model.name, model.results) for model in report.models], ids)
    for model in report.models:
        blocks += [_explanation(model, id) for id in ids if _needs_explaining(model, id)]
    if report.operators:
        blocks += _matrix("WATCH LIST", [(op.title, op.results) for op in report.operators], ids)
    for backend in report.backends:
        if not backend.available:
            hint = f" ({backend.hint})" if backend.hint else ""
            blocks.append(wrapped(f"{backend.id} is unavailable: {backend.detail}{hint}"))
    if not report.models:
        blocks.append(["No model is imported yet. `zoo import NAME` adds one to this report."])
    return [line for block in blocks for line in ("", *block)][1:]


def _matrix(
    title: str,
    rows: Sequence[tuple[str, Mapping[str, ModelResult | OperatorResult]]],
    ids: Sequence[str],
) -> list[list[str]]:
    """One table, or several where the backends do not fit side by side."""
    groups: list[list[str]] = []
    room = 0
    for id in ids:
        needed = max(len(id), _LONGEST_STATUS) + 2
        if needed > room:
            groups.append([])
            room = width() - _SHORTEST_NAMES
        groups[-1].append(id)
        room -= needed
    return [
        table([title, *group], [[name, *(row[id].status for id in group)] for name, row in rows])
        for group in groups
    ]


def _needs_explaining(model: ModelCoverage, id: str) -> bool:
    blocked = any(operator.results[id].status in BLOCKING for operator in model.operators)
    return blocked or model.results[id].status != "ok"


def _explanation(model: ModelCoverage, id: str) -> list[str]:
    result = model.results[id]
    *lines, last = wrapped(f"{model.name} on {id}: {result.status}")
    lines.append(last.removesuffix(result.status) + styled(result.status))
    lines += wrapped(result.detail or "", "  ")
    for operator in model.operators:
        if operator.results[id].status in BLOCKING:
            lines += _blocker(operator, operator.results[id], result.detail or "")
    if result.fix:
        lines.append(f"  fix: {plain(result.fix)}")
    return lines


def _blocker(operator: OperatorCoverage, result: OperatorResult, said: str) -> list[str]:
    types = ", ".join(dict.fromkeys(dtype for dtype in operator.dtypes.inputs if dtype))
    nodes = counted(len(result.nodes) or operator.count, "node")
    title = f"{operator.title} (opset {operator.opset}; {types}), {nodes}: {result.status}"
    detail = "" if not result.detail or result.detail in said else result.detail
    return [*wrapped(title, "  ", "- "), *wrapped(detail, "    ")]
