"""Finding made-up inputs that a running reference takes, and what it computes from them."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zoo._contract.backends import Session
from zoo._errors import ZooError
from zoo._events import note
from zoo._model import GraphInfo
from zoo._running.loading import cause_of
from zoo._verification.branches import branching_inputs
from zoo._verification.case_files import dim_sizes
from zoo._verification.compare import compare
from zoo._verification.edges import far_shapes, first_step
from zoo._verification.inputs import draw
from zoo._verification.past import with_own_past
from zoo._verification.shapes import FALLBACKS, USUAL, Shapes, input_shapes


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
                raise ZooError("the graph draws random numbers, so no two runs agree")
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
