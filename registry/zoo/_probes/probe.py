"""A probe: graphs on disk with their cases, be it one node or a whole model."""

from pathlib import Path

from msgspec import Struct, structs

from zoo._plugins.choice import Choice, choose
from zoo._report.report import OperatorCoverage
from zoo._store.cases import CaseInfo, read_index
from zoo._types.model import DEFAULT_BACKEND, REFERENCE_BACKEND, GraphInfo
from zoo._types.specs import BackendSpec
from zoo._verify.case_sets import DATA_HINT
from zoo._verify.check import Outcome, check
from zoo._worker.worker import Worker

RANDOM = ("Random", "Bernoulli", "Multinomial")
"""How the names of the operators start that draw random numbers."""


class Probe(Struct, frozen=True):
    graphs: tuple[GraphInfo, ...]
    cases: Path
    trustworthy: bool = True
    """Its inputs are known to be valid, so an error while it runs is the backend's."""


def attempt(worker: Worker, backend: Choice[BackendSpec], probe: Probe) -> Outcome:
    """Run a probe. It is `ok` only on the word of something other than the backend itself."""
    cases = read_index(probe.cases)
    outcome = check(worker, backend, probe.graphs, probe.cases, cases)
    if (case := outcome.case) and case.doubted and outcome.status in ("unsupported", "mismatch"):
        if case.inputs_from == "data":
            return _unknown(outcome, f"it loads, and nothing here runs the data: {outcome.detail}")
        return _unknown(outcome, f"no valid input was found, so {DATA_HINT}; {outcome.detail}")
    if outcome.status == "unsupported" and outcome.loaded and not probe.trustworthy:
        return _unknown(outcome, f"it loads, and refuses the made-up inputs {outcome.detail}")
    if not outcome.matched:
        return outcome
    if not cases or not all(case.outputs or case.samples for case in cases):
        verb = "runs" if cases else "loads"
        return _unknown(
            outcome, f"it {verb}, but nothing else here can compute what it should give"
        )
    if all(case.doubted for case in cases):
        return _unknown(outcome, f"no valid input was found, so {DATA_HINT}")
    if any(case.is_word_of(backend.spec.name) for case in cases):
        return _seconded(worker, backend, probe, cases, outcome)
    return outcome


def _seconded(
    worker: Worker,
    backend: Choice[BackendSpec],
    probe: Probe,
    cases: list[CaseInfo],
    outcome: Outcome,
) -> Outcome:
    """The evaluator's own answers count for it once another runtime gives them too."""
    if backend.spec.name == REFERENCE_BACKEND:
        other = check(
            worker, choose(BackendSpec, DEFAULT_BACKEND), probe.graphs, probe.cases, cases
        )
        if other.matched:
            return structs.replace(outcome, detail=f"agrees with {other.backend}")
    return _unknown(outcome, "it runs, but only its own results are at hand to compare with")


def _unknown(outcome: Outcome, detail: str) -> Outcome:
    return structs.replace(outcome, status="unknown", detail=detail)


class NodeInfo(Struct, frozen=True):
    """Its position in `Inventory.nodes` is its number everywhere."""

    name: str
    operator: int
    """Its operator's position in `Inventory.operators`."""
    parent: int | None
    """The If, Loop or call of a local function that it is in."""
    certain: bool
    """It runs whenever the model does, and an output depends on it."""


class Inventory(Struct, frozen=True):
    operators: tuple[OperatorCoverage, ...]
    nodes: tuple[NodeInfo, ...]
