"""From a model's outcome to each operator's, with probes for what that leaves unproven."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, TypeVarTuple

from msgspec import structs

from zoo._base.errors import ZooError
from zoo._base.events import progress
from zoo._plugins.choice import Choice
from zoo._probes.probe import RANDOM, Inventory, Probe, attempt
from zoo._report.report import BLOCKING, OperatorResult
from zoo._store.cases import CaseInfo
from zoo._types.model import DEFAULT_BACKEND, REFERENCE_BACKEND, GraphInfo
from zoo._types.results import Status
from zoo._types.specs import BackendSpec
from zoo._verify.check import Outcome
from zoo._worker.worker import Worker

if TYPE_CHECKING:
    from zoo._probes.cutter import ProbeCutter

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_WORST_FIRST: tuple[Status, ...] = (*BLOCKING, "unavailable", "unknown", "ok")
_FEWEST_JOINED = _PARTS = 4


def unproven_nodes(inventory: Inventory, whole: Outcome) -> list[int]:
    """A run that matched proves every operator that it is certain to have used."""
    strays = _strays(inventory, whole)
    names = [node.name for node in inventory.nodes]
    # The backend may know only that something in a function, or in the graph, ran elsewhere.
    clear = whole.matched and strays.keys() <= set(names)
    doubtful: set[int | None] = set()
    for number, node in enumerate(inventory.nodes):
        if node.parent is not None and (node.parent in doubtful or names[node.parent] in strays):
            doubtful.add(number)
    proven = {
        node.operator
        for number, node in enumerate(inventory.nodes)
        if clear and node.certain and number not in doubtful
    }
    # The run was compared with fixed noise in their place.
    proven -= {n for n, op in enumerate(inventory.operators) if op.op_type.startswith(RANDOM)}
    return [n for n, node in enumerate(inventory.nodes) if node.operator not in proven]


class Probes:
    """Those of one graph on one case, each cut once however many backends need it."""

    def __init__(
        self, worker: Worker, graph: GraphInfo, cases: Path, case: CaseInfo | None, folder: Path
    ) -> None:
        from zoo._probes.cutter import ProbeCutter  # A cached report does without onnx.

        self.graph, self._worker, self._type = graph, worker, ProbeCutter
        self._folders = (folder / str(number) for number in itertools.count())
        self._written: dict[Hashable, Any] = {}
        progress("tracing the values that each node sees")
        doing, references = "tracing the graph", [REFERENCE_BACKEND, DEFAULT_BACKEND]
        try:
            self._cutter = worker.hold(doing, ProbeCutter, graph, cases, case, references)
        except ZooError:  # Perhaps the default backend crashed, standing in for the evaluator.
            self._cutter = worker.hold(doing, ProbeCutter, graph, cases, case, references[:1])
        self.forms = self._cutter.call(doing, ProbeCutter.forms)

    def inventory(self) -> Inventory:
        return self._ask(self._type.inventory, self.graph.name)

    def of_node(self, number: int) -> list[Probe]:
        return self._once(number, lambda to: self._ask(self._type.probes, number, to))

    def with_symbolic_sizes(self, number: int) -> Probe | None:
        key = ("symbolic", number)
        return self._once(key, lambda to: self._ask(self._type.symbolic_probe, number, to))

    def of_group(self, group: Sequence[int], symbolic: bool) -> Probe:
        key = (tuple(group), symbolic)
        return self._once(key, lambda to: self._ask(self._type.joint_probe, group, symbolic, to))

    def stand_in(self, construct: str) -> Probe | None:
        from zoo._probes.probe_files import write_stand_in

        return self._once(
            construct, lambda to: self._worker.call("making a probe", write_stand_in, construct, to)
        )

    def symbolic(self, numbers: Sequence[int]) -> list[int]:
        return self._ask(self._type.symbolic, numbers)

    def groups(self, numbers: Sequence[int], symbolic: bool) -> list[list[int]]:
        return self._ask(self._type.groups, numbers, symbolic)

    def twins(self, numbers: Sequence[int]) -> dict[int, int]:
        return self._ask(self._type.twins, numbers)

    def _once(self, key: Hashable, write: Callable[[Path], T]) -> T:
        if key not in self._written:
            self._written[key] = write(next(self._folders))
        written: T = self._written[key]
        return written

    def _ask(self, method: Callable[["ProbeCutter", *Ts], T], *arguments: *Ts) -> T:
        return self._cutter.call("cutting a probe", method, *arguments)


class BlockerSearch:
    """The probes of one graph on one backend. `whole` is how the model fared there."""

    def __init__(
        self,
        worker: Worker,
        backend: Choice[BackendSpec],
        probes: Probes,
        inventory: Inventory,
        whole: Outcome,
    ) -> None:
        self._worker, self._backend, self._probes = worker, backend, probes
        self._inventory, self._whole = inventory, whole
        self._model_fails = whole.status in BLOCKING and not whole.matched
        # Each run that hangs costs the whole time limit.
        self._may_join = whole.status != "timeout"

    def outcomes(self, numbers: Sequence[int]) -> dict[int, Outcome]:
        """The outcome at each of these nodes."""
        progress(f"probing operators on {self._backend}")
        last_of_form = {self._probes.forms[number]: number for number in numbers}
        probed = set(last_of_form.values())
        outcomes = self._by_form(numbers, sorted(probed))
        if self._model_fails and not any(each.status in BLOCKING for each in outcomes.values()):
            # The fault may be in one node only, and in its values rather than its form.
            skipped = probed | {node.parent for node in self._inventory.nodes}
            outcomes |= self._by_values([number for number in numbers if number not in skipped])
        return outcomes

    def _by_form(self, numbers: Sequence[int], probed: Sequence[int]) -> dict[int, Outcome]:
        """Nodes of one form share the outcome of the one that is probed."""
        cleared = self._cleared(probed)
        symbolic = self._probes.symbolic(probed) if self._model_fails else []
        doubtful = set(symbolic) - self._cleared(symbolic, symbolic=True).keys()
        outcomes: dict[int, Outcome] = {}
        by_form: dict[int, Outcome] = {}
        hung: dict[int, Outcome] = {}
        failing_parents: set[int | None] = set()
        # Last to first, since a body's nodes come after the node that holds them.
        for number in reversed(numbers):
            node, form = self._inventory.nodes[number], self._probes.forms[number]
            if number in failing_parents:
                outcome = self._construct_alone(number)
            elif form in by_form or node.operator in hung:
                outcome = by_form.get(form) or hung[node.operator]
            else:
                outcome = cleared.get(number) or self._alone(number)
                if outcome.status == "ok" and number in doubtful:
                    outcome = self._with_symbolic_sizes(number) or outcome
                by_form[form] = outcome
            outcomes[number] = outcome
            if outcome.status == "timeout":
                hung[node.operator] = outcome
            if outcome.status in BLOCKING or number in failing_parents:
                failing_parents.add(node.parent)
        return outcomes

    def _by_values(self, numbers: Sequence[int]) -> dict[int, Outcome]:
        twins = self._probes.twins(numbers)
        distinct = list(dict.fromkeys(twins.values()))
        outcomes = self._cleared(distinct)
        for number in distinct:
            if number not in outcomes:
                outcomes[number] = self._alone(number)
                if outcomes[number].status == "timeout":
                    break
        return {number: outcomes[twin] for number, twin in twins.items() if twin in outcomes}

    def _cleared(self, numbers: Sequence[int], *, symbolic: bool = False) -> dict[int, Outcome]:
        """The nodes that pass side by side, in few runs. Only a probe of its own fails one."""
        cleared: dict[int, Outcome] = {}
        waiting = self._probes.groups(numbers, symbolic)
        while waiting and self._may_join:
            if len(group := waiting.pop()) < _FEWEST_JOINED:
                continue
            try:
                outcome = self._attempt(self._probes.of_group(group, symbolic))
            except ZooError:
                continue
            if outcome.status == "timeout" or outcome.precision is not None:
                self._may_join = False  # A backend that rounds is judged over all the outputs.
            elif outcome.status == "ok":
                cleared |= dict.fromkeys(group, outcome)
            elif outcome.status in BLOCKING:
                size = math.ceil(len(group) / _PARTS)
                waiting += (group[start : start + size] for start in range(0, len(group), size))
        return cleared

    def _alone(self, number: int) -> Outcome:
        try:
            first, *with_constants = self._probes.of_node(number)
        except ZooError as error:
            return unjudged(self._backend, error)
        outcome = self._attempt(first)
        if outcome.status == "unsupported" and with_constants:
            folded = self._attempt(with_constants[0])
            return folded if folded.status in ("ok", "unknown") else outcome
        return outcome

    def _with_symbolic_sizes(self, number: int) -> Outcome | None:
        """The failure, if the backend has the operator only for sizes that it knows as it loads."""
        probe = self._probes.with_symbolic_sizes(number)
        if probe is None or (outcome := self._attempt(probe)).status not in BLOCKING:
            return None
        return structs.replace(outcome, detail=f"only with symbolic sizes: {outcome.detail}")

    def _construct_alone(self, number: int) -> Outcome:
        """An If, Loop or call with a blocker inside is judged with a harmless body."""
        operator = self._inventory.operators[self._inventory.nodes[number].operator]
        probe = self._probes.stand_in(operator.op_type if operator.domain == "ai.onnx" else "call")
        if probe is None:
            return unjudged(self._backend, ZooError("an operator inside it fails"))
        return self._attempt(probe)

    def _attempt(self, probe: Probe) -> Outcome:
        return attempt(self._worker, self._backend, probe)


def unjudged(backend: Choice[BackendSpec], why: ZooError) -> Outcome:
    return Outcome(status="unknown", backend=str(backend), detail=why.message, trouble=why.trouble)


def operator_results(
    inventory: Inventory, whole: Outcome, probed: dict[int, Outcome]
) -> list[OperatorResult]:
    """For each operator, the worst of what happened at its nodes."""
    if whole.status == "unavailable":
        return [OperatorResult("unavailable")] * len(inventory.operators)
    found: dict[int, list[tuple[str, Outcome]]] = defaultdict(list)
    elsewhere, proven = _strays(inventory, whole), Outcome(status="ok", backend=whole.backend)
    for number, node in enumerate(inventory.nodes):
        if node.name in elsewhere:
            detail = f"it ran on {elsewhere[node.name]}"
            outcome = Outcome(status="fallback", backend=whole.backend, detail=detail)
        else:
            outcome = probed.get(number, proven)
        found[node.operator].append((node.name, outcome))
    return [_worst(found[number]) for number in range(len(inventory.operators))]


def _strays(inventory: Inventory, whole: Outcome) -> dict[str, str]:
    """The device of each node of this graph that did not run on the backend's."""
    graphs = {operator.graph for operator in inventory.operators}
    return {node: device for graph, node, device in whole.elsewhere if graph in graphs}


def _worst(outcomes: Iterable[tuple[str, Outcome]]) -> OperatorResult:
    ranked = sorted(outcomes, key=lambda pair: _WORST_FIRST.index(pair[1].status))
    worst = ranked[0][1]
    if worst.status == "ok":
        return OperatorResult("ok")
    nodes = tuple(name for name, outcome in ranked if outcome.status == worst.status)
    return OperatorResult(worst.status, worst.detail, nodes)
