"""A probe: a small graph on disk with one case, and how a backend fares on it."""

from pathlib import Path

from msgspec import Struct, structs

from zoo._contract.specs import BackendSpec
from zoo._defaults import DEFAULT_BACKEND, REFERENCE_BACKEND
from zoo._host.targets import Choice, choose
from zoo._host.worker import Worker
from zoo._model import GraphInfo
from zoo._verification.case_index import CaseInfo, read_index
from zoo._verification.outcome import Outcome, check


class Probe(Struct, frozen=True):
    graphs: tuple[GraphInfo, ...]
    cases: Path
    trustworthy: bool = True
    """Its inputs are known to be valid, so an error while it runs is the backend's."""


def attempt(worker: Worker, backend: Choice[BackendSpec], probe: Probe) -> Outcome:
    """Run a probe. It is `ok` only on the word of something other than the backend itself."""
    cases = read_index(probe.cases)
    outcome = check(worker, backend, probe.graphs, probe.cases, cases)
    if outcome.status == "unsupported" and outcome.loaded and not probe.trustworthy:
        return _unknown(outcome, f"it loads, and refuses the made-up inputs {outcome.detail}")
    if not outcome.matched:
        return outcome
    if not cases or not all(case.outputs or case.samples for case in cases):
        verb = "runs" if cases else "loads"
        return _unknown(
            outcome, f"it {verb}, but nothing else here can compute what it should give"
        )
    if all(case.is_word_of(backend.spec.name) for case in cases):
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
