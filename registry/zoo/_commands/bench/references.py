"""What each model's speed is measured on, and its error against."""

import copy
import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zoo._base.errors import ZooError
from zoo._base.events import progress, warn
from zoo._plugins.choice import Choice, choose, name_of
from zoo._plugins.discovery import discover
from zoo._runtime.backend import LoadedGraph, Runtime, cause_of
from zoo._store.cases import read_index
from zoo._store.integrity import changed_file
from zoo._store.record import Record
from zoo._store.workspace import Workspace
from zoo._timing.race import Expected
from zoo._timing.sizes import shapes_for
from zoo._timing.stopwatch import HostSession, seeded_inputs
from zoo._types.model import GraphInfo, Model, least_cosine, proving_backend
from zoo._types.specs import BackendSpec, PassSpec
from zoo._verify.case_files import case_inputs
from zoo._verify.inputs import with_own_past
from zoo._verify.judge import Case, Refusal, float_noise, run_cases
from zoo._verify.sizes import Shapes


@dataclass(frozen=True)
class Reference:
    inputs: Path | None
    expected: Expected | None = None
    name: str | None = None


@dataclass(frozen=True)
class _Baseline:
    backend: str
    label: str = ""
    inputs: Path | None = None
    outputs: Path | None = None


class References:
    """A model and its variants share one set of inputs, and one run of the original on them."""

    def __init__(self, workspace: Workspace, dims: Mapping[str, int], folder: Path) -> None:
        self._workspace, self._dims, self._folder = workspace, dict(dims), folder
        self._baselines: dict[tuple[str, str], _Baseline] = {}

    def of(self, record: Record, backend: Choice[BackendSpec]) -> Reference:
        original = self._original_of(record)
        key = (original.model.name, repr(shapes_for(record.model.graphs, self._dims)))
        if key not in self._baselines:
            self._baselines[key] = self._run(record.model, original)
        baseline, floor = self._baselines[key], _floor_of(record.model)
        # A runtime never vouches for itself: there the stored cases speak.
        is_itself = original is record and str(backend) == baseline.backend
        if baseline.outputs is not None and not is_itself:
            name = f"{original.model.name} on {baseline.label}"
            return Reference(baseline.inputs, Expected(baseline.outputs, floor=floor), name)
        if record.cases is None:
            return Reference(baseline.inputs)
        name = f"the stored cases, from {record.model.verification.reference or baseline.backend}"
        return Reference(baseline.inputs, Expected(None, Path(record.cases), floor), name)

    def _original_of(self, record: Record) -> Record:
        seen = {record.model.name}
        while (name := record.model.parent) is not None and name not in seen:
            seen.add(name)
            parent = self._workspace.store.get(name)
            # The name may since have gone to another model.
            if not parent or _identity(parent) != _identity(record) or changed_file(parent):
                break
            record = parent
        return record

    def _run(self, model: Model, original: Record) -> _Baseline:
        backend, number = proving_backend(original.model), len(self._baselines)
        inputs, outputs = self._folder / f"inputs{number}", self._folder / f"outputs{number}"
        progress(doing := f"computing what {original.model.name} gives on {backend}")
        try:
            with self._workspace.worker() as worker:
                label = worker.call(
                    doing,
                    save_baseline,
                    model.graphs,
                    self._dims,
                    original,
                    choose(BackendSpec, backend),
                    inputs,
                    outputs,
                )
        except ZooError as error:
            warn(f"{backend} gives no reference for {model.name} at these sizes: {error.message}")
            return _Baseline(backend)
        return _Baseline(backend, label, inputs, outputs if outputs.exists() else None)


def _floor_of(model: Model) -> float | None:
    if (accuracy := model.verification.accuracy) is not None:
        return least_cosine(accuracy)
    # One that was imported unverified has no figures.
    applied = {name_of(text) for text in model.passes}
    rounding = (spec for spec in discover().specs(PassSpec) if spec.kind == "precision")
    return min((spec.floor for spec in rounding if spec.name in applied), default=None)


def _identity(record: Record) -> object:
    names = [
        (graph.name, {info.name for info in (*graph.inputs, *graph.outputs)})
        for graph in record.model.graphs
    ]
    return record.model.source, record.model.revision, names


def save_baseline(
    graphs: Sequence[GraphInfo],
    dims: Mapping[str, int],
    original: Record,
    backend: Choice[BackendSpec],
    inputs_file: Path,
    outputs_file: Path,
) -> str:
    """Gives the backend's name. Outputs that change from call to call are not saved."""
    inputs, outputs, repeatable = {}, {}, True
    paths = {graph.name: Path(graph.path) for graph in original.model.graphs}
    try:
        runtime = Runtime(backend)
        for graph, shapes in zip(graphs, shapes_for(graphs, dims), strict=True):
            with runtime.load(paths[graph.name]) as loaded:
                session = HostSession(loaded)
                candidates = _candidates(graph, shapes, dims, original.cases, loaded)
                case = _first_accepted(candidates, session)
                (again,) = run_cases(session, [case], float_noise(paths[graph.name]))
                inputs[graph.name], outputs[graph.name] = case.inputs, copy.deepcopy(again.outputs)
                repeatable &= not again.comparison.difference
    except Exception as error:
        raise ZooError(cause_of(error)) from error
    inputs_file.write_bytes(pickle.dumps(inputs))
    if repeatable:
        outputs_file.write_bytes(pickle.dumps(outputs))
    return runtime.label


def _candidates(
    graph: GraphInfo,
    shapes: Shapes,
    dims: Mapping[str, int],
    cases: str | None,
    loaded: LoadedGraph,
) -> Iterator[dict[str, Any]]:
    """A graph may refuse what it does not declare. Its stored cases are known to run."""
    for positive in (False, True):
        try:
            seeded = seeded_inputs(graph, shapes, positive=positive)
        except ZooError:
            break
        yield with_own_past(graph, seeded, loaded)
    if cases is not None:
        fitting = [c for c in read_index(Path(cases)) if c.graph == graph.name and c.fits(dims)]
        if fitting:
            yield case_inputs(Path(cases), max(fitting, key=lambda case: sum(case.dims.values())))


def _first_accepted(candidates: Iterator[dict[str, Any]], session: HostSession) -> Case:
    refusals: list[Refusal] = []
    for inputs in candidates:
        try:
            (result,) = run_cases(session, [Case(inputs, {})], None)
        except Refusal as refusal:
            refusals.append(refusal)
        else:
            return Case(inputs, copy.deepcopy(result.outputs))  # Its buffers may be used again.
    raise refusals[0] if refusals else ZooError("no inputs can be made up for it")
