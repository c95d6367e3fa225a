"""Several reports as one. Neither their order nor merging in steps changes the result."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import msgspec
from msgspec import structs

from zoo._base.errors import UsageError
from zoo._report.baseline import COMMANDS, REGRESSION
from zoo._report.identities import (
    Build,
    Runtime,
    build_of,
    natural_order,
    runtime_of,
    runtimes_of,
    telling_ids,
    telling_names,
)
from zoo._report.report import (
    BLOCKING,
    CoverageReport,
    ModelCoverage,
    ModelResult,
    OperatorCoverage,
    OperatorResult,
)
from zoo._types.model import DEFAULT_BACKEND, REFERENCE_BACKEND
from zoo._types.results import BackendInfo

Result = TypeVar("Result", ModelResult, OperatorResult)
Runtimes = Mapping[str, Runtime]
"""By the ids of the report that a result comes from."""
Columns = Mapping[str, Mapping[Runtime, BackendInfo]]
"""The merged report's, by backend."""

_JUDGED = (*BLOCKING, "ok")
_PRECEDENCE = (*_JUDGED, "unknown", "unavailable")
_DISSENT = re.compile(r" ?\(in another report: ([a-z, ]{1,80})\)\Z")
_PROMISE = re.compile(r"(zoo\.yaml requires (.{1,999}?) to be ok on (.{1,999}?)), but .*")


def merge_reports(reports: Sequence[CoverageReport]) -> CoverageReport:
    if len({report.suite for report in reports}) > 1:
        raise UsageError(
            f"reports of `{'` and of `'.join(COMMANDS.values())}` measure other things",
            "merge each kind by itself",
        )
    columns = _columns(column for report in reports for column in report.backends)
    sources = [(report, runtimes_of(report)) for report in reports]
    builds: defaultdict[Build, list[tuple[ModelCoverage, Runtimes]]] = defaultdict(list)
    for report, runtimes in sources:
        for model in report.models:
            builds[build_of(model)].append((model, runtimes))
    names = telling_names(builds)
    merged = CoverageReport(
        backends=tuple(column for group in columns.values() for column in group.values()),
        models=tuple(_model(names[build], builds[build], columns) for build in sorted(builds)),
        operators=_operators([(each.operators, runtimes) for each, runtimes in sources], columns),
        suite=reports[0].suite,
    )
    problems = {problem for report in reports for problem in report.problems}
    return structs.replace(merged, problems=tuple(sorted(set(_still_true(problems, merged)))))


def _columns(given: Iterable[BackendInfo]) -> Columns:
    """A backend is unavailable only if no report measured it."""
    alike: defaultdict[str, list[tuple[Runtime, BackendInfo]]] = defaultdict(list)
    for column in given:
        runtime = runtime_of(column)
        alike[runtime.backend].append((runtime, structs.replace(column, id=runtime.backend)))
    first = {DEFAULT_BACKEND: 0, REFERENCE_BACKEND: 1}
    columns = {}
    for backend in sorted(alike, key=lambda id: (first.get(id.partition(":")[0], 2), id)):
        group = sorted(alike[backend], key=msgspec.json.encode)
        kept = dict([(runtime, info) for runtime, info in group if info.available] or group[:1])
        ids = telling_ids(kept)
        columns[backend] = {
            runtime: structs.replace(kept[runtime], id=ids[runtime])
            for runtime in sorted(kept, key=lambda each: (natural_order(each.version), each.device))
        }
    return columns


def _model(
    name: str, copies: Sequence[tuple[ModelCoverage, Runtimes]], columns: Columns
) -> ModelCoverage:
    references = {part for model, _ in copies for part in (model.reference or "").split("; ")}
    return ModelCoverage(
        name=name,
        digest=copies[0][0].digest,
        reference="; ".join(sorted(references - {""})) or None,
        results=_results([(model.results, runtimes) for model, runtimes in copies], columns),
        operators=_operators([(model.operators, runtimes) for model, runtimes in copies], columns),
    )


def _operators(
    lists: Sequence[tuple[Sequence[OperatorCoverage], Runtimes]], columns: Columns
) -> tuple[OperatorCoverage, ...]:
    """Two counts stay apart: another version of ONNX has other node tests of one operator."""
    copies: defaultdict[object, list[tuple[OperatorCoverage, Runtimes]]] = defaultdict(list)
    orders = set()
    for operators, runtimes in lists:
        orders.add(order := tuple(map(_identity, operators)))
        for identity, operator in zip(order, operators, strict=True):
            copies[identity].append((operator, runtimes))
    merged = [
        structs.replace(same[0][0], results=_results([(o.results, r) for o, r in same], columns))
        for same in copies.values()
    ]
    return tuple(merged if len(orders - {()}) == 1 else sorted(merged, key=_identity))


def _identity(op: OperatorCoverage) -> tuple[object, ...]:
    types = op.dtypes
    return op.graph or "", op.domain, op.op_type, op.opset, types.inputs, types.outputs, op.count


def _results(
    copies: Iterable[tuple[Mapping[str, Result], Runtimes]], columns: Columns
) -> dict[str, Result]:
    """A cell that no report has stays out. `unavailable` stays only where nothing else is known."""
    measured: defaultdict[Runtime, list[Result]] = defaultdict(list)
    excuses: defaultdict[str, list[Result]] = defaultdict(list)
    for results, runtimes in copies:
        for id, result in results.items():
            if runtime := runtimes.get(id):
                lacking = result.status == "unavailable" or runtime not in columns[runtime.backend]
                (excuses[runtime.backend] if lacking else measured[runtime]).append(result)
    cells = {}
    for backend, group in columns.items():
        excuse = None if any(runtime in measured for runtime in group) else excuses.get(backend)
        for runtime, column in group.items():
            if found := measured.get(runtime, excuse):
                cells[column.id] = _gravest(found)
    return cells


def _gravest(results: Sequence[Result]) -> Result:
    """A fault on one machine is not undone by a pass on another. The detail tells of both."""
    if len(results) == 1:
        return results[0]
    statuses: set[str] = set()
    bare = []
    for result in results:
        statuses.add(result.status)
        if earlier := _DISSENT.search(detail := result.detail or ""):
            statuses.update(earlier[1].split(", "))
            result = structs.replace(result, detail=detail[: earlier.start()] or None)
        bare.append(result)
    gravest = min(bare, key=lambda one: (_PRECEDENCE.index(one.status), msgspec.json.encode(one)))
    others = [status for status in _JUDGED if status in statuses and status != gravest.status]
    if not others:
        return gravest
    detail = f"{gravest.detail or ''} (in another report: {', '.join(others)})"
    return structs.replace(gravest, detail=detail.removeprefix(" "))


def _still_true(problems: Iterable[str], merged: CoverageReport) -> Iterator[str]:
    """Another machine may keep a promise of zoo.yaml. Regressions are against some other file."""
    runtimes = runtimes_of(merged)
    statuses: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for model in merged.models:
        for id, result in model.results.items():
            statuses[build_of(model).name, runtimes[id].backend].add(result.status)
    for problem in problems:
        if (promise := _PROMISE.fullmatch(problem)) and (found := statuses[promise[2], promise[3]]):
            if (status := min(found, key=_PRECEDENCE.index)) != "ok":
                yield f"{promise[1]}, but its status is {status}"
        elif not problem.startswith(REGRESSION):
            yield problem
