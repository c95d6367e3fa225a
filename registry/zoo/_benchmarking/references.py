"""What each model's speed is measured on, and its error against."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from zoo._accuracy.floors import floor_of
from zoo._benchmarking.sizes import shapes_for
from zoo._benchmarking.timing import Expected
from zoo._contract.specs import BackendSpec, PassSpec
from zoo._defaults import proving_backend
from zoo._errors import ZooError
from zoo._events import progress, warn
from zoo._host.discovery import discover
from zoo._host.targets import Choice, choose, name_of
from zoo._model import Model
from zoo._store.integrity import changed_file
from zoo._store.record import Record
from zoo._workspace import Workspace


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
        from zoo._benchmarking.baseline import save_baseline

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
        return accuracy.floor
    # One that was imported unverified has no figures.
    applied = {name_of(text) for text in model.passes}
    coarse = applied & {s.name for s in discover().specs(PassSpec) if s.kind == "precision"}
    return floor_of(coarse) if coarse else None


def _identity(record: Record) -> object:
    names = [
        (graph.name, {info.name for info in (*graph.inputs, *graph.outputs)})
        for graph in record.model.graphs
    ]
    return record.model.source, record.model.revision, names
