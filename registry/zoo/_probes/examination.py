"""One subject on each backend: the whole model first, then probes for what is left."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from msgspec import Struct, structs

from zoo._base.errors import ZooError
from zoo._base.events import progress
from zoo._probes.blockers import ProbeSupply, operator_results, probe_places, unproven_places
from zoo._probes.cache import Column, ResultCache
from zoo._probes.fixes import NoFix, Remedy, find_fix
from zoo._probes.probe import Inventory, Probe, attempt
from zoo._probes.subject import Subject, whole_probe
from zoo._report.report import (
    BLOCKING,
    ModelCoverage,
    ModelResult,
    OperatorCoverage,
    OperatorResult,
)
from zoo._store.cases import CaseInfo, read_index, references_of
from zoo._store.workspace import Workspace
from zoo._types.model import REFERENCE_BACKEND, GraphInfo
from zoo._types.results import Status
from zoo._verify.outcome import Outcome
from zoo._worker.worker import Worker

_LONGEST_PROBE = 60.0


class Finding(Struct, frozen=True):
    """What is cached for one subject and backend."""

    result: ModelResult
    operators: tuple[OperatorResult, ...]
    reference: str | None
    remedy: Remedy | None = None


class Examination:
    def __init__(
        self,
        workspace: Workspace,
        cache: ResultCache,
        worker: Worker,
        subject: Subject,
        folder: Path,
    ) -> None:
        self._workspace, self._cache, self._worker = workspace, cache, worker
        self._subject, self._folder = subject, folder
        self._supplies: dict[tuple[str, str], ProbeSupply] = {}
        self._helpers = ExitStack()
        self._key = subject.key()

    def coverage(self, columns: Sequence[Column]) -> ModelCoverage:
        subject = self._subject
        with self._helpers:
            findings = {column.id: self._finding(column) for column in columns}
        return ModelCoverage(
            name=subject.name,
            digest=subject.digest,
            reference=next((f.reference for f in findings.values() if f.reference), None),
            results={id: self._result(id, finding) for id, finding in findings.items()},
            operators=tuple(
                structs.replace(op, results={id: f.operators[n] for id, f in findings.items()})
                for n, op in enumerate(self._operators)
            ),
        )

    def finding(self, column: Column) -> Finding:
        with self._helpers:
            return self._finding(column)

    def _result(self, id: str, finding: Finding) -> ModelResult:
        if finding.remedy is None:
            return finding.result
        return structs.replace(finding.result, fix=finding.remedy.command(self._subject.name, id))

    def _finding(self, column: Column) -> Finding:
        if not (info := column.info).available:
            detail = f"{info.detail}: {info.hint}" if info.hint else info.detail
            result = ModelResult("unavailable", detail, info.hint)
            return Finding(result, (OperatorResult("unavailable"),) * len(self._operators), None)
        key = [self._key, column.key]
        finding = self._cache.get(key, Finding) if column.is_cached else None
        if finding is None:
            finding = self._measure(column)
            if column.may_keep(finding.result) and all(map(column.may_keep, finding.operators)):
                self._cache.put(key, finding)
        return finding

    def _measure(self, column: Column) -> Finding:
        subject, probe = self._subject, self._whole
        progress(f"running {subject.name} on {column.id}")
        whole = attempt(self._worker, column.choice, probe)
        results: list[OperatorResult] = []
        for graph, inventory in zip(subject.graphs, self._inventories, strict=True):
            results += operator_results(
                inventory, whole, self._probed(column, graph, inventory, whole)
            )
        blockers = [
            op for op, r in zip(self._operators, results, strict=True) if r.status in BLOCKING
        ]
        if whole.status == "unknown" and whole.case and blockers:
            # The probes show that it was not the made-up inputs that it refused.
            first = next(result for result in results if result.status in BLOCKING)
            whole = structs.replace(whole, status=first.status, detail=first.detail)
        detail, unseen = whole.detail, whole.status == "ok"
        if blockers and unseen:
            detail = f"in a branch that no case takes, {_titles(blockers)} would fail"
            whole = structs.replace(whole, status=self._status_of_branches(results))
        elif blockers:
            detail = f"{_titles(blockers)}: {detail}"
        result, remedy = ModelResult(whole.status, detail), None
        if whole.status in BLOCKING:
            folder, keep = self._folder / "fixes", subject.keep_opset
            found = find_fix(
                self._worker, column.choice, probe, blockers, folder, keep_opset=keep, unseen=unseen
            )
            if isinstance(found, NoFix):
                cause = (detail or whole.status).rstrip(".")
                result = ModelResult(whole.status, f"{cause}. Unfixed: {found.reason}")
            else:
                remedy = found
        elif whole.matched and (as_it_is := self._unrepaired(column)):
            result, remedy = as_it_is, Remedy()
        cases = read_index(probe.cases)
        reference = references_of(cases) or next((case.computed_by for case in cases), None)
        return Finding(result, tuple(results), reference, remedy)

    def _status_of_branches(self, results: Sequence[OperatorResult]) -> Status:
        """A refusal does not count: the backend has loaded that node as it stands in the model."""
        places = (place for inventory in self._inventories for place in inventory.places)
        inner = {place.name for place in places if place.parent is not None}
        found = {result.status for result in results if inner.intersection(result.nodes)}
        return next((s for s in BLOCKING if s in found and s != "unsupported"), "ok")

    def _unrepaired(self, column: Column) -> ModelResult | None:
        """A file's status is that of the file as it is, not as an import would mend it."""
        file = self._subject.file
        if not (file and self._subject.repairs) or column.choice.spec.name == REFERENCE_BACKEND:
            return None
        graph = structs.replace(self._subject.graphs[0], path=str(file))
        outcome = attempt(
            self._worker, column.choice, structs.replace(self._whole, graphs=(graph,))
        )
        if outcome.matched:
            return None
        mended = "; ".join(self._subject.repairs)
        return ModelResult(outcome.status, f"{outcome.detail} (`zoo import` mends {mended})")

    def _probed(
        self, column: Column, graph: GraphInfo, inventory: Inventory, whole: Outcome
    ) -> dict[int, Outcome]:
        places = unproven_places(inventory, whole)
        if not places or whole.status == "unavailable":
            return {}
        own = [case for case in read_index(self._whole.cases) if case.graph == graph.name]
        # Of the usual cases, the second is the first with padded rows.
        case = whole.case if whole.case in own else own[min(1, len(own) - 1)] if own else None
        try:
            supply = self._supply(graph, case)
        except ZooError as error:
            unknown = Outcome(status="unknown", backend=column.id, detail=error.message)
            return dict.fromkeys(places, unknown)
        with self._worker.limited_to(_LONGEST_PROBE):
            return probe_places(self._worker, column.choice, supply, inventory, whole)

    def _supply(self, graph: GraphInfo, case: CaseInfo | None) -> ProbeSupply:
        key = (graph.name, case.folder if case else "")
        if key not in self._supplies:
            tracer = self._helpers.enter_context(self._workspace.worker())
            folder = self._folder / f"probes-{len(self._supplies)}"
            self._supplies[key] = ProbeSupply(tracer, graph, self._whole.cases, case, folder)
        return self._supplies[key]

    @cached_property
    def _whole(self) -> Probe:
        return whole_probe(self._worker, self._subject, self._folder / "cases")

    @cached_property
    def _inventories(self) -> list[Inventory]:
        inventories = self._cache.get(key := ["inventory", self._subject.digest], list[Inventory])
        if inventories is None:
            from zoo._probes.sites import take_inventory

            inventories = [
                self._worker.call("listing the operators", take_inventory, graph)
                for graph in self._subject.graphs
            ]
            self._cache.put(key, inventories)
        return inventories

    @property
    def _operators(self) -> list[OperatorCoverage]:
        return [operator for inventory in self._inventories for operator in inventory.operators]


def _titles(operators: Sequence[OperatorCoverage]) -> str:
    titles = ", ".join(dict.fromkeys(operator.title for operator in operators))
    standard = all(operator.domain == "ai.onnx" for operator in operators)
    return f"{titles} at opset {operators[0].opset}" if standard else titles
