"""Making cases from each kind of reference. Runs in a worker."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from zoo._base.errors import ZooError
from zoo._base.events import note
from zoo._catalog.entry import Expectation
from zoo._catalog.lock import Sample
from zoo._plugins.choice import Choice, choose
from zoo._runtime.backend import Runtime, cause_of
from zoo._runtime.inputs import bind
from zoo._store.cases import Evidence, Origin, carrying, read_index
from zoo._types.backends import Session
from zoo._types.model import DEFAULT_BACKEND, REFERENCE_BACKEND, GraphInfo, Model
from zoo._types.specs import BackendSpec
from zoo._verify.bundle_files import accuracy_in, is_made_up
from zoo._verify.bundles import read_bundles
from zoo._verify.case_files import add_case, case_inputs
from zoo._verify.case_search import CaseSearch
from zoo._verify.case_sets import Wanted, with_pins
from zoo._verify.inputs import drawn_inputs
from zoo._verify.locked_values import locked_inputs
from zoo._verify.noise import with_fixed_noise
from zoo._verify.real_inputs import Fed, real_inputs


def add_evidence(folder: Path, graphs: Sequence[GraphInfo], evidence: Evidence) -> None:
    """Cases from what was written down earlier: a bundle, the lock, and published values."""
    main = graphs[0]
    for graph in graphs:
        files = [path for path in evidence.bundle if _owner(path, graphs) is graph]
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
                made_up_bundle=any(is_made_up(path) for path in files if path.name == each.name),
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


def _owner(bundle: Path, graphs: Sequence[GraphInfo]) -> GraphInfo:
    """A bundle is named for its file, which is named for its graph: `encoder_model.io.npz`."""
    named = [graph for graph in graphs if bundle.name.startswith(graph.name)]
    if not named or not bundle.name.endswith(".io.npz"):
        return graphs[0]
    return max(named, key=lambda graph: len(graph.name))


def add_computed(
    folder: Path,
    graphs: Sequence[GraphInfo],
    sessions: Mapping[str, Session],
    wanted: Wanted,
    *,
    origin: Origin,
    reference: str | None,
    computed_by: str | None = None,
    witnesses: Mapping[str, Sequence[dict[str, Any]]] | None = None,
    noisy: Collection[str] = (),
    is_lenient: bool = False,
) -> None:
    """Cases from a running reference: real inputs first, then made-up ones that it accepts."""
    real: list[Fed] = []
    if wanted.model is not None:
        model = with_pins(wanted.model, wanted.pins)
        real = real_inputs(model, wanted.data, lambda name, inputs: sessions[name].run(inputs))
    for graph in graphs:
        # The evaluator is lenient: it pads 7 samples by 128, which the specification forbids.
        with _loaded_by_default(graph, if_wanted=is_lenient and wanted.strict) as gate:
            search = CaseSearch(graph, sessions[graph.name], origin == "original", gate)
            cases = search.real([fed for fed in real if fed.graph.name == graph.name])
            if wanted.made_up:
                given = (witnesses or {}).get(graph.name, ())
                cases = chain(cases, search.made_up(wanted.pins, given, wanted.thorough))
            for case in cases:
                add_case(
                    folder,
                    graph,
                    case.inputs,
                    case.outputs,
                    origin=origin,
                    reference=reference,
                    inputs_from=case.source,
                    computed_by=computed_by,
                    transient=case.transient,
                    extreme=case.extreme,
                    doubted=case.doubted,
                    fixed_noise=graph.name in noisy,
                )


def add_from_backend(
    folder: Path,
    graphs: Sequence[GraphInfo],
    wanted: Wanted,
    backend: Choice[BackendSpec],
    origin: Origin,
    reference: str | None,
) -> list[str]:
    """Cases from a backend that runs `graphs`. Gives the lowerings that it took to load them."""
    runtime = Runtime(backend)
    with ExitStack() as stack:
        try:
            paths = (stack.enter_context(with_fixed_noise(Path(graph.path))) for graph in graphs)
            steady = [replace(g, path=str(path)) for g, path in zip(graphs, paths, strict=True)]
            loaded = {g.name: stack.enter_context(runtime.load(Path(g.path))) for g in steady}
        except Exception as error:
            raise ZooError(cause_of(error)) from error
        if noisy := [graph.name for graph in steady if graph not in graphs]:
            note("it draws random numbers, and both sides were given the same ones")
        add_computed(
            folder,
            steady,
            loaded,
            wanted,
            origin=origin,
            reference=runtime.as_reference if origin == "evaluator" else reference,
            computed_by=runtime.label,
            noisy=noisy,
            is_lenient=backend.spec.name == REFERENCE_BACKEND,
        )
        return [lowering for each in loaded.values() for lowering in each.lowerings]


def add_missing_outputs(folder: Path, graphs: Sequence[GraphInfo], names: Collection[str]) -> None:
    """Each bundle's inputs again, with what the evaluator gives for the outputs that it lacks."""
    runtime = Runtime(choose(BackendSpec, REFERENCE_BACKEND))
    for graph in graphs:
        missing = [info.name for info in graph.outputs if info.name in names]
        cases = [case for case in read_index(folder) if case.graph == graph.name]
        if not missing:
            continue
        try:
            with with_fixed_noise(Path(graph.path)) as path, runtime.load(path) as loaded:
                for case in cases:
                    outputs = loaded.run(inputs := case_inputs(folder, case))
                    add_case(
                        folder,
                        graph,
                        inputs,
                        {name: outputs[name] for name in missing},
                        origin="evaluator",
                        reference=runtime.as_reference,
                        inputs_from="data" if case.is_the_users else case.inputs_from,
                        computed_by=runtime.label,
                        fixed_noise=path != Path(graph.path),
                    )
        except OSError:
            raise
        except Exception as error:
            raise ZooError(cause_of(error)) from error


def add_inputs_only(folder: Path, model: Model, data: Path | None) -> None:
    """Cases that expect nothing, which can still show that a backend refuses or crashes."""

    def run(graph: str, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        raise ZooError("nothing here runs it")

    real = real_inputs(model, data, run)
    for graph in model.graphs:
        fed = next((fed for fed in real if fed.graph.name == graph.name), None)
        add_case(
            folder,
            graph,
            fed.inputs if fed else next(drawn_inputs(graph, {})),
            {},
            origin="backend",
            reference=None,
            inputs_from=fed.source if fed else "made-up",
            doubted=True,
        )


@contextmanager
def _loaded_by_default(graph: GraphInfo, *, if_wanted: bool) -> Iterator[Session | None]:
    with ExitStack() as stack:
        loaded = None
        if if_wanted:
            with suppress(Exception):
                runtime = Runtime(choose(BackendSpec, DEFAULT_BACKEND))
                loaded = stack.enter_context(runtime.load(Path(graph.path)))
        yield loaded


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
