"""From a model's outcome to each operator's, with probes for what that leaves unproven."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from msgspec import structs

from zoo._base.errors import ZooError
from zoo._base.events import progress
from zoo._plugins.choice import Choice
from zoo._probes.probe import Inventory, Probe, attempt
from zoo._report.report import BLOCKING, OperatorResult
from zoo._store.cases import CaseInfo
from zoo._types.model import DEFAULT_BACKEND, REFERENCE_BACKEND, GraphInfo
from zoo._types.results import Status
from zoo._types.specs import BackendSpec
from zoo._verify.outcome import Outcome
from zoo._worker.worker import Worker

_WORST_FIRST: tuple[Status, ...] = (*BLOCKING, "unavailable", "unknown", "ok")


class ProbeSupply:
    """The probes of one graph on one case, each cut once however many backends need it."""

    def __init__(
        self, worker: Worker, graph: GraphInfo, cases: Path, case: CaseInfo | None, folder: Path
    ) -> None:
        from zoo._probes.cutter import ProbeCutter

        self._worker, self._folder = worker, folder
        self._probes: dict[int, list[Probe]] = {}
        self._symbolic: dict[int, Probe | None] = {}
        self._stand_ins: dict[str, Probe | None] = {}
        progress("tracing the values that each node sees")
        for references in ([REFERENCE_BACKEND, DEFAULT_BACKEND], [REFERENCE_BACKEND]):
            try:
                self._cutter = worker.hold(
                    "tracing the graph",
                    ProbeCutter,
                    graph,
                    cases,
                    case,
                    references,
                )
                break
            except ZooError:  # Perhaps the default backend crashed, standing in for the evaluator.
                if DEFAULT_BACKEND not in references:
                    raise
        self.forms = self._cutter.call("tracing the graph", ProbeCutter.forms)

    def probes(self, place: int) -> list[Probe]:
        from zoo._probes.cutter import ProbeCutter

        if place not in self._probes:
            folder = self._folder / str(place)
            self._probes[place] = self._cutter.call(
                "cutting a probe", ProbeCutter.probes, place, folder
            )
        return self._probes[place]

    def symbolic_probe(self, place: int) -> Probe | None:
        from zoo._probes.cutter import ProbeCutter

        if place not in self._symbolic:
            folder = self._folder / f"{place}-symbolic"
            self._symbolic[place] = self._cutter.call(
                "cutting a probe", ProbeCutter.symbolic_probe, place, folder
            )
        return self._symbolic[place]

    def stand_in(self, construct: str) -> Probe | None:
        if construct not in self._stand_ins:
            from zoo._probes.files import write_stand_in

            self._stand_ins[construct] = self._worker.call(
                "making a probe",
                write_stand_in,
                construct,
                self._folder / f"stand-in-{len(self._stand_ins)}",
            )
        return self._stand_ins[construct]


def unproven_places(inventory: Inventory, whole: Outcome) -> list[int]:
    """A run that matched proves every operator that it is certain to have used."""
    strays = _strays(inventory, whole)
    names = [place.name for place in inventory.places]
    # The backend may know only that something in a function, or in the graph, ran elsewhere.
    clear = whole.matched and strays.keys() <= set(names)
    doubtful: set[int | None] = set()
    for number, place in enumerate(inventory.places):
        if place.parent is not None and (place.parent in doubtful or names[place.parent] in strays):
            doubtful.add(number)
    proven = {
        place.operator
        for number, place in enumerate(inventory.places)
        if clear and place.certain and number not in doubtful
    }
    return [n for n, place in enumerate(inventory.places) if place.operator not in proven]


def probe_places(
    worker: Worker,
    backend: Choice[BackendSpec],
    supply: ProbeSupply,
    inventory: Inventory,
    whole: Outcome,
) -> dict[int, Outcome]:
    """The outcome at each unproven place. Places of one form share a probe."""
    places = unproven_places(inventory, whole)
    outcomes: dict[int, Outcome] = {}
    by_form: dict[str, Outcome] = {}
    hung: dict[int, Outcome] = {}
    # Last to first, since a body's nodes come after the node that holds them.
    failing_parents: set[int | None] = set()
    for number in reversed(places):
        place, form = inventory.places[number], supply.forms[number]
        if number in failing_parents:
            outcomes[number] = _construct_alone(worker, backend, supply, inventory, number)
        elif form in by_form or place.operator in hung:
            outcomes[number] = by_form.get(form) or hung[place.operator]
        else:
            progress(f"probing operators on {backend}")
            outcome = _probe(worker, backend, supply, number)
            if outcome.status == "ok" and whole.status in BLOCKING and not whole.matched:
                outcome = _with_symbolic_sizes(worker, backend, supply, number) or outcome
            outcomes[number] = by_form[form] = outcome
        if outcomes[number].status == "timeout":
            hung[place.operator] = outcomes[number]
        if outcomes[number].status in BLOCKING or number in failing_parents:
            failing_parents.add(place.parent)
    explained = any(outcome.status in BLOCKING for outcome in outcomes.values())
    if whole.status in BLOCKING and not whole.matched and not explained:
        # The fault may be in one node only, and in its values rather than its form.
        parents = {place.parent for place in inventory.places}
        probed_for = {supply.forms[number]: number for number in places}
        for number in places:
            if number not in parents and probed_for[supply.forms[number]] != number:
                outcomes[number] = _probe(worker, backend, supply, number)
                if outcomes[number].status == "timeout":
                    break
    return outcomes


def operator_results(
    inventory: Inventory, whole: Outcome, probed: dict[int, Outcome]
) -> list[OperatorResult]:
    """For each operator, the worst of what happened at its places."""
    if whole.status == "unavailable":
        return [OperatorResult("unavailable")] * len(inventory.operators)
    found: dict[int, list[tuple[str, Outcome]]] = defaultdict(list)
    elsewhere = _strays(inventory, whole)
    for number, place in enumerate(inventory.places):
        if place.name in elsewhere:
            detail = f"it ran on {elsewhere[place.name]}"
            outcome = Outcome(status="fallback", backend=whole.backend, detail=detail)
        else:
            outcome = probed.get(number) or Outcome(status="ok", backend=whole.backend)
        found[place.operator].append((place.name, outcome))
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


def _probe(
    worker: Worker, backend: Choice[BackendSpec], supply: ProbeSupply, place: int
) -> Outcome:
    try:
        first, *with_constants = supply.probes(place)
    except ZooError as error:
        return Outcome(status="unknown", backend=str(backend), detail=error.message)
    outcome = attempt(worker, backend, first)
    if outcome.status == "unsupported" and with_constants:
        folded = attempt(worker, backend, with_constants[0])
        return folded if folded.status in ("ok", "unknown") else outcome
    return outcome


def _with_symbolic_sizes(
    worker: Worker, backend: Choice[BackendSpec], supply: ProbeSupply, place: int
) -> Outcome | None:
    """The failure, if the backend has the operator only for sizes that it knows when it loads."""
    probe = supply.symbolic_probe(place)
    if probe is None or (outcome := attempt(worker, backend, probe)).status not in BLOCKING:
        return None
    return structs.replace(outcome, detail=f"only with symbolic sizes: {outcome.detail}")


def _construct_alone(
    worker: Worker,
    backend: Choice[BackendSpec],
    supply: ProbeSupply,
    inventory: Inventory,
    place: int,
) -> Outcome:
    """An If, Loop or call with a blocker inside is judged with a harmless body."""
    operator = inventory.operators[inventory.places[place].operator]
    probe = supply.stand_in(operator.op_type if operator.domain == "ai.onnx" else "call")
    if probe is None:
        return Outcome(status="unknown", backend=str(backend), detail="an operator inside it fails")
    return attempt(worker, backend, probe)
