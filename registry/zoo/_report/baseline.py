"""Regressions: what was `ok` in an earlier report, and no longer is."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from msgspec import structs

from zoo._base.errors import UsageError
from zoo._base.wording import counted
from zoo._report.findings import blocking_operators, signature
from zoo._report.identities import Runtime, build_of, runtime_of, runtimes_of
from zoo._report.report import CoverageReport, ModelCoverage, OperatorCoverage

COMMANDS = {"watch-list": "zoo coverage report", "onnx-node-tests": "zoo coverage operators"}
REGRESSION = "regression: "

Subject = TypeVar("Subject", ModelCoverage, OperatorCoverage)


class _Cell(NamedTuple, Generic[Subject]):
    subject: Subject
    id: str
    runtime: Runtime
    status: str


def with_regressions(report: CoverageReport, baseline: CoverageReport) -> CoverageReport:
    require_suite(baseline, report.suite)
    found = (*_of_models(report, baseline), *_of_operators(report, baseline))
    problems = (*(REGRESSION + text for text in found), *report.problems)
    return structs.replace(report, problems=tuple(dict.fromkeys(problems)))


def require_suite(baseline: CoverageReport, suite: str) -> None:
    if baseline.suite != suite:
        raise UsageError(
            f"the baseline comes from `{COMMANDS[baseline.suite]}`, which measures other things",
            f"write one with `{COMMANDS[suite]} -o FILE.json`",
        )


def _of_models(report: CoverageReport, baseline: CoverageReport) -> Iterator[str]:
    before, after = (_cells(each, each.models, _name) for each in (baseline, report))
    for old, successors in _once_ok(before, after):
        was = f"{old.subject.name} on {old.id} was ok"
        if not successors:
            yield f"{was}, and is now missing from the report"
        same_model = [new for new in successors if new.subject.digest == old.subject.digest]
        for new in (new for new in same_model or successors if new.status != "ok"):
            blockers = blocking_operators(new.subject.operators, new.id)
            titles = dict.fromkeys(operator.title for operator in blockers)
            blame = f" because of {', '.join(titles)}" if titles else ""
            changes = _changes(old, new) + ([] if same_model else ["the model changed"])
            yield f"{was}, and is now {new.status}{blame}{_aside(changes)}"


def _of_operators(report: CoverageReport, baseline: CoverageReport) -> Iterator[str]:
    before, after = (_cells(each, each.operators, _identity) for each in (baseline, report))
    columns = {runtime_of(column): column.available for column in report.backends}
    available = {runtime.backend: found for runtime, found in columns.items()}
    newcomers = {runtime.backend for runtime in columns.keys() - runtimes_of(baseline).values()}
    lost: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for old, successors in _once_ok(before, after):
        was = f"{old.subject.title} ({signature(old.subject)}) on {old.id} was ok"
        if available.get(old.runtime.backend) is False:
            lost[old.id, "unavailable"].append(old.subject.title)
        elif successors:
            failing = [new for new in successors if new.status != "ok"]
            same_tests = [new for new in successors if new.subject.count == old.subject.count]
            for new in (new for new in failing if new in same_tests or not same_tests):
                yield f"{was}, and is now {new.status}{_aside(_changes(old, new))}"
        elif old.runtime in columns or old.runtime.backend in newcomers:
            yield f"{was}, and is now missing from the report"
        else:
            lost[old.id, "missing from the report"].append(old.subject.title)
    # A backend that is gone is one piece of news, however many operators it ran.
    for (id, now), titles in lost.items():
        first = ", ".join(list(dict.fromkeys(titles))[:3])
        amount = counted(len(titles), "operator")
        yield f"{id} was ok on {amount}, such as {first}, and is now {now}"


def _cells(
    report: CoverageReport, subjects: Iterable[Subject], key: Callable[[Subject], Hashable]
) -> dict[Hashable, list[_Cell[Subject]]]:
    """By subject and backend. Only a merged report has several cells for one."""
    runtimes, cells = runtimes_of(report), defaultdict[Hashable, list[_Cell[Subject]]](list)
    for subject in subjects:
        identity = key(subject)
        for id, result in subject.results.items():
            runtime = runtimes.get(id) or Runtime(id, "unknown", "")
            cells[identity, runtime.backend].append(_Cell(subject, id, runtime, result.status))
    return cells


def _once_ok(
    before: dict[Hashable, list[_Cell[Subject]]], after: dict[Hashable, list[_Cell[Subject]]]
) -> Iterator[tuple[_Cell[Subject], Sequence[_Cell[Subject]]]]:
    """Each cell that was ok, with those of its version and device, or else those in its place."""
    for key, olds in before.items():
        news, known = after.get(key, []), {old.runtime for old in olds}
        newcomers = [new for new in news if new.runtime not in known]
        for old in (old for old in olds if old.status == "ok"):
            same = [new for new in news if new.runtime == old.runtime]
            upgraded = [new for new in newcomers if new.runtime.device == old.runtime.device]
            devices = {other.runtime.device for other in olds}
            moved = [new for new in newcomers if new.runtime.device not in devices]
            yield old, same or upgraded or moved


def _name(model: ModelCoverage) -> str:
    return build_of(model).name


def _identity(operator: OperatorCoverage) -> Hashable:
    return operator.domain, operator.op_type, operator.opset, operator.dtypes


def _changes(old: _Cell[Subject], new: _Cell[Subject]) -> list[str]:
    (backend, before, _), (_, after, _) = old.runtime, new.runtime
    known = before != after and "unknown" not in (before, after)
    upgrade = [f"{backend} went from {before} to {after}"] if known else []
    moved = new.status != "unavailable" and old.runtime.device != new.runtime.device
    return upgrade + ([f"the device is now {new.runtime.device}"] if moved else [])


def _aside(remarks: list[str]) -> str:
    return f" ({'; '.join(remarks)})" if remarks else ""
