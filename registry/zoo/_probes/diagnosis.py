"""One subject on each backend: the whole model, then its blockers, then a fix."""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Self

from msgspec import Struct, structs

from zoo._base.errors import ZooError
from zoo._base.events import progress
from zoo._plugins.choice import Choice, choose
from zoo._probes.blockers import BlockerSearch, Probes, operator_results, unjudged, unproven_nodes
from zoo._probes.cache import InstalledBackend, ResultCache
from zoo._probes.fixes import Fix, NoFix, Refused, find_fix
from zoo._probes.probe import Inventory, Probe, attempt
from zoo._probes.subject import Subject, by_its_answers, whole_probe
from zoo._report.report import (
    BLOCKING,
    ModelCoverage,
    ModelResult,
    OperatorCoverage,
    OperatorResult,
)
from zoo._store.cases import read_index, references_of
from zoo._store.workspace import Workspace
from zoo._types.model import DEFAULT_BACKEND, REFERENCE_BACKEND, GraphInfo
from zoo._types.results import Status
from zoo._types.specs import BackendSpec
from zoo._verify.case_sets import DATA_HINT, unchecked_outputs
from zoo._verify.check import Outcome, check
from zoo._worker.worker import Worker

_LONGEST_PROBE = 60.0
_REFUSALS = tuple(status for status in BLOCKING if status != "fallback")
# Where a comparison, a guard or a runtime quotes a value.
_VALUE = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[-+]?\d[\d.]*(?:e[-+]?\d+)?"""
_QUOTED_VALUE = re.compile(rf"(\] is |, not |\bholds |\bidx=|\bindex |^\S+ is )(?:{_VALUE})")


class Finding(Struct, frozen=True):
    """What is found, and cached, for one subject on one backend."""

    result: ModelResult
    operators: tuple[OperatorResult, ...]
    reference: str | None
    fix: Fix | None = None
    is_lasting: bool = True
    """The next run would find the same."""


class Diagnosis:
    """The backends share the subject's cases and probes, which are written under `folder`."""

    def __init__(
        self, workspace: Workspace, worker: Worker, subject: Subject, folder: Path
    ) -> None:
        self._workspace, self._cache, self._worker = workspace, ResultCache(workspace.store), worker
        self._subject, self._key, self._folder = subject, subject.key(), folder
        self._probes: dict[tuple[str, str], Probes | ZooError] = {}
        self._tracers = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._tracers.close()

    def on(self, backend: InstalledBackend) -> Finding:
        if not (info := backend.info).available:
            detail = f"{info.detail}: {info.hint}" if info.hint else info.detail
            result = ModelResult("unavailable", detail, info.hint)
            return Finding(result, (OperatorResult("unavailable"),) * len(self._operators), None)
        key = [self._key, backend.key]
        is_cached = backend.is_cached and not self._subject.is_private
        finding = self._cache.get(key, Finding) if is_cached else None
        if finding is None:
            finding = self._measure(backend)
            if any(case.inputs_from == "data" for case in read_index(self._whole.cases)):
                finding = _without_values(finding)
            if finding.is_lasting:
                self._cache.put(key, finding)
        return finding

    def row(self, findings: Mapping[str, Finding]) -> ModelCoverage:
        """The subject's row of a report, from the findings by backend."""
        name = self._subject.name
        return ModelCoverage(
            name=name,
            digest=self._subject.digest,
            reference=next((f.reference for f in findings.values() if f.reference), None),
            results={
                id: f.result
                if f.fix is None
                else structs.replace(f.result, fix=f.fix.command(name, id))
                for id, f in findings.items()
            },
            operators=tuple(
                structs.replace(op, results={id: f.operators[n] for id, f in findings.items()})
                for n, op in enumerate(self._operators)
            ),
        )

    def _measure(self, installed: InstalledBackend) -> Finding:
        subject, backend, probe = self._subject, installed.choice, self._whole
        progress(f"running {subject.name} on {backend}")
        as_it_is = self._as_it_is(backend)
        if as_it_is is not None and as_it_is.status in ("ok", "timeout"):
            whole = as_it_is  # A second hang would cost the whole time limit again.
        else:
            whole = attempt(self._worker, backend, probe)
        if self._lacks_valid_inputs(whole):
            operators = (OperatorResult("unknown"),) * len(self._operators)
            return Finding(ModelResult("unknown", whole.detail), operators, None, is_lasting=False)
        if not whole.matched and whole.status != "unavailable":
            for graph in subject.graphs:  # A trace is due, and brings the inventory with it.
                self._probes_of(graph, whole)

        results: list[OperatorResult] = []
        troubles, refused = {whole.trouble}, None
        for graph, inventory in zip(subject.graphs, self._inventories, strict=True):
            probed = self._probed(backend, graph, inventory, whole)
            results += operator_results(inventory, whole, probed)
            troubles |= {outcome.trouble for outcome in probed.values()}
            refused = refused or self._refused_node(graph, inventory, whole, probed)
        pairs = zip(self._operators, results, strict=True)
        blockers = [operator for operator, result in pairs if result.status in BLOCKING]
        result, fix = self._with_blockers(whole, blockers, results), None

        if result.status in BLOCKING:
            found = find_fix(
                self._worker,
                backend,
                subject,
                probe,
                blockers,
                self._folder / "fixes",
                unseen=whole.status == "ok",
                refused=refused,
            )
            if isinstance(found, NoFix):
                cause = (result.detail or result.status).rstrip(".")
                result = ModelResult(result.status, f"{cause}. Unfixed: {found.reason}")
                troubles.add(found.trouble)
            else:
                fix = found
        elif result.status in ("ok", "unknown") and as_it_is and as_it_is.status in _REFUSALS:
            mended = "; ".join(subject.repairs) or "the sizes that it leaves unnamed"
            detail = f"{as_it_is.detail} (`zoo import` mends {mended})"
            fix = Fix() if result.status == "ok" else None
            result = ModelResult(as_it_is.status, detail)
            troubles.add(as_it_is.trouble)

        if result.status == "ok":  # No one node is to blame for what rounding adds up to.
            answered = by_its_answers(self._worker, subject, backend, probe, whole)
            if not answered.matched:
                result = ModelResult(answered.status, answered.detail)
                troubles.add(answered.trouble)

        cases = read_index(probe.cases)
        if result.status == "ok" and (names := unchecked_outputs(subject.graphs, cases)):
            result = ModelResult("unknown", f"nothing here computes its output {', '.join(names)}")
        reference = references_of(cases) or next((case.computed_by for case in cases), None)
        statuses = [result.status, *(each.status for each in results)]
        is_lasting = not any(troubles) and all(map(installed.may_keep, statuses))
        is_lasting = is_lasting and not subject.is_private
        is_lasting = is_lasting and not (whole.precision and subject.all_data)
        return Finding(result, tuple(results), reference, fix, is_lasting)

    def _lacks_valid_inputs(self, whole: Outcome) -> bool:
        """Probes would only blame a node for the input, unless the reference lacks an operator."""
        if whole.status != "unknown" or whole.case is None or not whole.case.doubted:
            return False
        default = choose(BackendSpec, DEFAULT_BACKEND)
        return check(self._worker, default, self._subject.graphs, self._folder, []).loaded

    def _probed(
        self, backend: Choice[BackendSpec], graph: GraphInfo, inventory: Inventory, whole: Outcome
    ) -> dict[int, Outcome]:
        """The outcome at each node that the whole model's run leaves unproven."""
        numbers = unproven_nodes(inventory, whole)
        if not numbers or whole.status == "unavailable":
            return {}
        if isinstance(probes := self._probes_of(graph, whole), ZooError):
            return dict.fromkeys(numbers, unjudged(backend, probes))
        with self._worker.limited_to(_LONGEST_PROBE):
            return BlockerSearch(self._worker, backend, probes, inventory, whole).outcomes(numbers)

    def _refused_node(
        self, graph: GraphInfo, inventory: Inventory, whole: Outcome, probed: Mapping[int, Outcome]
    ) -> Refused | None:
        """A node that the backend refuses to load alone, in the words that it has for the model."""
        if whole.status != "unsupported" or whole.loaded:
            return None
        if isinstance(probes := self._probes_of(graph, whole), ZooError):
            return None
        parents = {node.parent for node in inventory.nodes}
        for number, outcome in probed.items():
            node = inventory.nodes[number]
            is_alike = (outcome.status, outcome.detail) == (whole.status, whole.detail)
            if is_alike and node.certain and number not in parents:
                return Refused(inventory.operators[node.operator], probes.of_node(number)[-1])
        return None

    def _with_blockers(
        self,
        whole: Outcome,
        blockers: Sequence[OperatorCoverage],
        results: Sequence[OperatorResult],
    ) -> ModelResult:
        """The model's result, in the light of its operators'."""
        if not blockers:
            return ModelResult(whole.status, whole.detail)
        titles = _titles(blockers)
        if whole.status == "ok":
            detail = f"in a branch that no case takes, {titles} would fail"
            status = self._status_of_branches(results)
            if status == "ok" and self._has_an_impassable_branch():
                return ModelResult("unknown", f"{detail}; {DATA_HINT} that take it")
            return ModelResult(status, detail)
        if whole.status == "unknown" and whole.case:
            # The probes show that it was not the made-up inputs that it refused.
            first = next(result for result in results if result.status in BLOCKING)
            return ModelResult(first.status, f"{titles}: {first.detail}")
        return ModelResult(whole.status, f"{titles}: {whole.detail}")

    def _status_of_branches(self, results: Sequence[OperatorResult]) -> Status:
        """A refusal does not count: the backend has loaded that node as it stands in the model."""
        nodes = (node for inventory in self._inventories for node in inventory.nodes)
        inner = {node.name for node in nodes if node.parent is not None}
        found = {result.status for result in results if inner.intersection(result.nodes)}
        return next((s for s in BLOCKING if s in found and s != "unsupported"), "ok")

    def _has_an_impassable_branch(self) -> bool:
        """Inputs were made up for every branch, and none got through one of them."""
        from zoo._verify.branches import untaken_branches

        probe, cases = self._whole, read_index(self._whole.cases)
        if not any(case.origin in ("evaluator", "original") and not case.is_real for case in cases):
            return False
        doing = "following the branches"
        return bool(self._worker.call(doing, untaken_branches, probe.graphs, probe.cases, cases))

    def _as_it_is(self, backend: Choice[BackendSpec]) -> Outcome | None:
        """The outcome on the user's own file. `graphs` have been through an import."""
        if (file := self._subject.file) is None or backend.spec.name == REFERENCE_BACKEND:
            return None
        graph = structs.replace(self._subject.graphs[0], path=str(file))
        return attempt(self._worker, backend, structs.replace(self._whole, graphs=(graph,)))

    def _probes_of(self, graph: GraphInfo, whole: Outcome) -> Probes | ZooError:
        own = [case for case in read_index(self._whole.cases) if case.graph == graph.name]
        # Of the usual cases, the second is the first with padded rows.
        case = whole.case if whole.case in own else own[min(1, len(own) - 1)] if own else None
        key = (graph.name, case.folder if case else "")
        if key not in self._probes:
            tracer = self._tracers.enter_context(self._workspace.worker())
            folder = self._folder / f"probes-{len(self._probes)}"
            try:
                self._probes[key] = Probes(tracer, graph, self._whole.cases, case, folder)
            except ZooError as error:
                self._probes[key] = error
        return self._probes[key]

    def _inventory(self, graph: GraphInfo) -> Inventory:
        for probes in self._probes.values():
            if isinstance(probes, Probes) and probes.graph == graph:
                return probes.inventory()
        return self._worker.call("listing the operators", _take_inventory, graph)

    @cached_property
    def _whole(self) -> Probe:
        return whole_probe(self._worker, self._subject, self._folder / "cases")

    @cached_property
    def _inventories(self) -> list[Inventory]:
        inventories = self._cache.get(key := ["inventory", self._subject.digest], list[Inventory])
        if inventories is None:
            inventories = [self._inventory(graph) for graph in self._subject.graphs]
            self._cache.put(key, inventories)
        return inventories

    @property
    def _operators(self) -> list[OperatorCoverage]:
        return [operator for inventory in self._inventories for operator in inventory.operators]


def _without_values(finding: Finding) -> Finding:
    """A report is passed around, and the values in a failure may be the user's own."""

    def masked(detail: str | None) -> str | None:
        return detail and _QUOTED_VALUE.sub(r"\1…", detail)

    return structs.replace(
        finding,
        result=structs.replace(finding.result, detail=masked(finding.result.detail)),
        operators=tuple(structs.replace(op, detail=masked(op.detail)) for op in finding.operators),
    )


def _titles(operators: Sequence[OperatorCoverage]) -> str:
    titles = ", ".join(dict.fromkeys(operator.title for operator in operators))
    standard = all(operator.domain == "ai.onnx" for operator in operators)
    return f"{titles} at opset {operators[0].opset}" if standard else titles


def _take_inventory(graph: GraphInfo) -> Inventory:
    """Runs in a worker. A report with no blocker is thus spared importing onnx-ir itself."""
    from zoo._graph.files import load_graph
    from zoo._probes.sites import inventory_of, survey

    return inventory_of(graph.name, survey(load_graph(Path(graph.path)))[1])
