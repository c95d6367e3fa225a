"""Making cases from each kind of reference. Runs in a worker."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zoo._catalog.entry import Expectation
from zoo._catalog.lock import Sample
from zoo._contract.backends import Session
from zoo._contract.specs import BackendSpec
from zoo._errors import ZooError
from zoo._host.targets import Choice
from zoo._model import GraphInfo
from zoo._running.binding import bind
from zoo._running.loading import Runtime, cause_of
from zoo._verification.bundle_files import accuracy_in
from zoo._verification.bundles import read_bundles
from zoo._verification.case_files import add_case
from zoo._verification.case_index import Origin, carrying
from zoo._verification.computing import computed_cases
from zoo._verification.evidence import Evidence
from zoo._verification.inputs import drawn_inputs
from zoo._verification.locked_values import locked_inputs


def add_evidence(folder: Path, graphs: Sequence[GraphInfo], evidence: Evidence) -> None:
    """Cases from what was written down earlier: a bundle, the lock, and published values."""
    main = graphs[0]
    owners = {f"{graph.name}.io.npz": graph for graph in graphs}
    for graph in graphs:
        files = [path for path in evidence.bundle if owners.get(path.name, main) is graph]
        for each in read_bundles(files, graph):
            name = "test_data_set_N" if each.name.startswith("test_data_set_") else each.name
            reference = f"the bundle {name}"
            figures = next((accuracy_in(path) for path in files if path.name == each.name), None)
            add_case(
                folder,
                graph,
                each.inputs,
                each.outputs,
                origin="bundle",
                reference=reference,
                approximation=carrying(figures) if figures else None,
            )
    if evidence.locked is not None:
        reference = f"zoo.lock ({evidence.locked.reference})"
        for graph in graphs:
            for case in evidence.locked.cases:
                if case.graph == graph.name:
                    inputs = locked_inputs(case)
                    add_case(
                        folder,
                        graph,
                        inputs,
                        {},
                        origin="lock",
                        reference=reference,
                        samples=case.outputs,
                    )
    for expectation in evidence.expect:
        inputs, samples = _published(main, expectation)
        add_case(
            folder,
            main,
            inputs,
            {},
            origin="published",
            reference="published values",
            samples=samples,
        )


def add_computed(
    folder: Path,
    graph: GraphInfo,
    pins: Mapping[str, int],
    session: Session,
    *,
    origin: Origin,
    reference: str | None,
    computed_by: str | None = None,
    witnesses: Sequence[dict[str, Any]] = (),
) -> None:
    """Cases from a running reference. Made-up inputs that it refuses are passed over."""
    cases = computed_cases(graph, pins, session, origin == "original", witnesses)
    for inputs, outputs, transient in cases:
        add_case(
            folder,
            graph,
            inputs,
            outputs,
            origin=origin,
            reference=reference,
            computed_by=computed_by,
            transient=transient,
        )


def add_from_backend(
    folder: Path,
    graphs: Sequence[GraphInfo],
    pins: Mapping[str, int],
    backend: Choice[BackendSpec],
    origin: Origin,
    reference: str | None,
) -> list[str]:
    """Cases from a backend that runs `graphs`. Gives the lowerings that it took to load them."""
    lowerings = []
    runtime = Runtime(backend)
    if origin == "evaluator":
        reference = runtime.as_reference
    for graph in graphs:
        try:
            loaded = runtime.load(Path(graph.path))
        except Exception as error:
            raise ZooError(cause_of(error)) from error
        with loaded:
            lowerings += loaded.lowerings
            add_computed(
                folder,
                graph,
                pins,
                loaded,
                origin=origin,
                reference=reference,
                computed_by=runtime.label,
            )
    return lowerings


def add_inputs_only(folder: Path, graphs: Sequence[GraphInfo]) -> None:
    """Cases that expect nothing, which can still show that a backend refuses or crashes."""
    for graph in graphs:
        add_case(folder, graph, next(drawn_inputs(graph, {})), {}, origin="backend", reference=None)


def _published(
    graph: GraphInfo, expectation: Expectation
) -> tuple[dict[str, Any], dict[str, Sample]]:
    types = {info.name: info.dtype for info in graph.inputs}
    try:
        values = np.array(expectation.values, dtype=np.float64)
        inputs = {
            name: np.array(value, dtype=types[name] if "float" in types.get(name, "") else None)
            for name, value in expectation.inputs.items()
        }
        bound = bind(graph, inputs)
    except ValueError as error:
        raise ZooError(f"`expect` has a ragged list: {error}", "give rows of one length") from error
    except ZooError as error:
        raise ZooError(f"`expect` does not fit the model: {error.message}", error.hint) from error
    sample = Sample(
        shape=values.shape,
        indices=tuple(range(math.prod(values.shape))),
        values=tuple(values.ravel().tolist()),
        corner=True,
        tolerance=expectation.tolerance,
    )
    return bound, {expectation.output: sample}
