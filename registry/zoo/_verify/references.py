"""Making cases from each kind of reference. Runs in a worker."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zoo._base.errors import Unrepeatable, ZooError
from zoo._base.events import note
from zoo._catalog.entry import Expectation
from zoo._catalog.lock import Sample
from zoo._plugins.choice import Choice
from zoo._runtime.backend import Runtime, cause_of
from zoo._runtime.inputs import bind
from zoo._store.cases import Evidence, Origin, carrying
from zoo._types.backends import Session
from zoo._types.model import GraphInfo
from zoo._types.specs import BackendSpec
from zoo._verify.branches import branching_inputs
from zoo._verify.bundle_files import accuracy_in
from zoo._verify.bundles import read_bundles
from zoo._verify.case_files import add_case, dim_sizes
from zoo._verify.inputs import draw, drawn_inputs, with_own_past
from zoo._verify.locked_values import locked_inputs
from zoo._verify.sizes import FALLBACKS, USUAL, Shapes, far_shapes, first_step, input_shapes
from zoo._verify.tolerance import compare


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


class Computed(NamedTuple):
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    transient: bool = False


def computed_cases(
    graph: GraphInfo,
    pins: Mapping[str, int],
    session: Session,
    is_original: bool,
    witnesses: Sequence[dict[str, Any]] = (),
) -> Iterator[Computed]:
    """Raises if the reference takes none. A note tells of a dimension that took only one size."""
    search = _Search(graph, session, is_original)
    for seed, sizes in enumerate(USUAL):
        if case := search.drawn(input_shapes(graph, sizes, pins), seed):
            yield case
    for series in FALLBACKS:
        for seed, sizes in enumerate(series):
            shapes = input_shapes(graph, sizes, pins)
            if len(search.taken) >= len(USUAL) or shapes in search.refused:
                break
            if shapes not in search.taken:
                if (case := search.drawn(shapes, seed)) is None:
                    break
                yield case
    further = [case for inputs in witnesses if (case := search.given(inputs))]
    if not search.taken and not further:
        raise ZooError(search.refusals[0].cause)
    yield from (case._replace(transient=bool(search.taken)) for case in further)
    if is_original:
        if (prompts := first_step(graph, pins)) and (case := search.drawn(prompts, seed=3)):
            yield case
        for inputs in branching_inputs(graph, pins):
            if case := search.given(inputs):
                yield case
        for shapes in far_shapes(graph, pins):
            if case := search.given(draw(graph, shapes, seed=99, positive=search.positive)):
                yield case._replace(transient=True)
    search.note_fixed_dims()


class _Refusal(NamedTuple):
    dims: dict[str, int]
    cause: str


class _Search:
    def __init__(self, graph: GraphInfo, session: Session, is_original: bool) -> None:
        self.graph, self.session, self.is_original = graph, session, is_original
        self.taken: list[Shapes] = []
        self.refused: list[Shapes] = []
        self.refusals: list[_Refusal] = []
        self.sizes: dict[str, set[int]] = {}
        self.positive = False

    def drawn(self, shapes: Shapes, seed: int) -> Computed | None:
        case = self.given(draw(self.graph, shapes, seed, positive=self.positive))
        is_first = not self.taken and not self.refused
        if not self.positive and (is_first if case is None else _has_nan(case.outputs)):
            # The values may be at fault, not the shapes: a logarithm needs positive ones.
            other = self.given(draw(self.graph, shapes, seed, positive=True))
            if other is not None and (case is None or not _has_nan(other.outputs)):
                case, self.positive = other, True
        (self.refused if case is None else self.taken).append(shapes)
        return case

    def given(self, inputs: dict[str, Any]) -> Computed | None:
        dims = dim_sizes(self.graph, inputs)
        if self.is_original:
            inputs = with_own_past(self.graph, inputs, self.session)
        try:
            computed = self._run(inputs)
        except Exception as error:
            self.refusals.append(_Refusal(dims, cause_of(error)))
            return None
        names = [output.name for output in self.graph.outputs]
        if missing := [name for name in names if name not in computed]:
            raise ZooError(f"it gives no {missing[0]}")
        outputs = {name: computed[name] for name in names}
        if not _says_something(outputs):
            self.refusals.append(_Refusal(dims, "made-up inputs give only NaN or empty outputs"))
            return None
        if not self.is_original and not self.taken:
            again = self._run(inputs)
            if any(compare(name, value, again[name]).difference for name, value in outputs.items()):
                raise Unrepeatable("the graph draws random numbers, so no two runs agree")
        for dim, size in dims.items():
            self.sizes.setdefault(dim, set()).add(size)
        return Computed(inputs, outputs)

    def note_fixed_dims(self) -> None:
        lone = {dim: min(sizes) for dim, sizes in self.sizes.items() if len(sizes) == 1}
        against = [r for r in self.refusals if any(r.dims.get(d, n) != n for d, n in lone.items())]
        if against:
            fixed = {d: n for d, n in lone.items() if any(r.dims.get(d, n) != n for r in against)}
            note(
                f"of the sizes tried, it runs only with {_listed(fixed)}, which may be fixed "
                f"inside the graph; at {_listed(against[0].dims)}: {against[0].cause}"
            )

    def _run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        # A runtime may write into its inputs, or use its output buffers again.
        return copy.deepcopy(dict(self.session.run(copy.deepcopy(inputs))))


def _has_nan(outputs: Mapping[str, Any]) -> bool:
    arrays = (value for value in outputs.values() if isinstance(value, np.ndarray))
    return any(np.isnan(value).any() for value in arrays if value.dtype.kind == "f")


def _says_something(outputs: Mapping[str, Any]) -> bool:
    tensors = [value for value in outputs.values() if isinstance(value, np.ndarray)]
    if len(tensors) == len(outputs) and not any(value.size for value in tensors):
        return False
    floats = [value for value in tensors if value.size and value.dtype.kind == "f"]
    return not any(np.isnan(value).all() for value in floats)


def _listed(dims: Mapping[str, int]) -> str:
    return ", ".join(f"{dim}={size}" for dim, size in dims.items())
