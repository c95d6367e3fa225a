"""The inputs of a benchmark, and what the float32 model makes of them. Runs in a worker."""

import copy
import pickle
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from zoo._benchmarking.deviation import compare_outputs
from zoo._benchmarking.inputs import on_the_host, seeded_inputs
from zoo._benchmarking.sizes import shapes_for
from zoo._contract.specs import BackendSpec
from zoo._errors import ZooError
from zoo._host.targets import Choice
from zoo._model import GraphInfo
from zoo._running.loading import LoadedGraph, Runtime, cause_of
from zoo._store.record import Record
from zoo._verification.case_files import case_inputs
from zoo._verification.case_index import read_index
from zoo._verification.past import with_own_past
from zoo._verification.shapes import Shapes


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
                candidates = _candidates(graph, shapes, dims, original.cases, loaded)
                inputs[graph.name], first = _first_accepted(candidates, loaded)
                outputs[graph.name] = _run(loaded, inputs[graph.name])
                repeatable &= not compare_outputs(graph, first, outputs[graph.name]).difference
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


def _first_accepted(
    candidates: Iterator[dict[str, Any]], loaded: LoadedGraph
) -> tuple[dict[str, Any], dict[str, Any]]:
    refusals: list[Exception] = []
    for inputs in candidates:
        try:
            return inputs, _run(loaded, inputs)
        except Exception as error:
            refusals.append(error)
    raise refusals[0] if refusals else ZooError("no inputs can be made up for it")


def _run(loaded: LoadedGraph, inputs: Mapping[str, Any]) -> dict[str, Any]:
    return dict(copy.deepcopy(on_the_host(loaded.run(copy.deepcopy(inputs)))))
