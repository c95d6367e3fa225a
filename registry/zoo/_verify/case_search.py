"""Finding the inputs that a reference accepts, and what it gives for them. Runs in a worker."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from zoo._base.errors import Unrepeatable, ZooError
from zoo._base.events import note, warn
from zoo._runtime.backend import cause_of
from zoo._store.cases import InputsFrom
from zoo._types.backends import Session
from zoo._types.model import GraphInfo, ValueRange
from zoo._verify.branches import branching_inputs
from zoo._verify.case_files import dim_sizes
from zoo._verify.extremes import extreme_inputs
from zoo._verify.inputs import draw, is_setting, shapes_of, with_own_past
from zoo._verify.real_inputs import Fed
from zoo._verify.sizes import (
    FALLBACKS,
    USUAL,
    Shapes,
    dim_roles,
    far_shapes,
    first_step,
    input_shapes,
    sizes_in,
)
from zoo._verify.tolerance import compare
from zoo._verify.uses import Uses, uses_of

_LARGEST_KEPT_SAMPLE = 2**22
_MOST_OUTPUT_ELEMENTS = 2**26
_MOST_REFUSED_ITEMS = 64
_BUDGET = 2**21
"""A graph whose cases have had more values than this, in and out, gets fewer made-up ones."""

Inputs = dict[str, Any]


@dataclass(frozen=True)
class Computed:
    inputs: Inputs
    outputs: dict[str, Any]
    source: InputsFrom = "made-up"
    transient: bool = False
    extreme: bool = False
    doubted: bool = False

    @property
    def elements(self) -> int:
        return _elements(self.outputs)


def computed_cases(
    graph: GraphInfo, pins: Mapping[str, int], session: Session, is_original: bool
) -> Iterator[Computed]:
    """Made-up inputs of the usual kind. Raises if the reference takes none."""
    return CaseSearch(graph, session, is_original).made_up(pins)


class _Refusal(NamedTuple):
    dims: dict[str, int]
    cause: str


class CaseSearch:
    """One graph on its reference. A made-up input counts only if `gate` takes it too."""

    def __init__(
        self, graph: GraphInfo, session: Session, is_original: bool, gate: Session | None = None
    ) -> None:
        self._graph, self._session = graph, session
        self._is_original, self._gate = is_original, gate
        self._real: list[Inputs] = []
        self._drawn: list[Inputs] = []
        self._tried: list[Shapes] = []
        self._refused: list[Shapes] = []
        self._refusals: list[_Refusal] = []
        self._sizes: list[dict[str, int]] = []
        self._positive = False
        self._spent = 0

    def real(self, calls: Sequence[Fed]) -> Iterator[Computed]:
        """Raises if the reference takes none of the user's. It names those that it refuses."""
        waiting, elements = list(reversed(calls)), 0
        faults: list[str] = []
        while waiting and len(faults) < _MOST_REFUSED_ITEMS:
            fed = waiting.pop()
            if (case := self._computed(fed.inputs)) is None:
                cause = self._refusals.pop().cause
                if fed.rows > 1 and fed.first_row is not None:
                    waiting += reversed(list(fed.in_batches((fed.rows + 1) // 2)))
                elif fed.source == "data":
                    faults.append(f"{fed.where}: {cause}")
                continue
            self._real.append(fed.inputs)
            is_large = fed.source == "samples" and case.elements > _LARGEST_KEPT_SAMPLE
            yield replace(case, source=fed.source, transient=is_large)
            if (elements := elements + case.elements) > _MOST_OUTPUT_ELEMENTS and waiting:
                if fed.source == "data":
                    note(f"its outputs are large, so the data got only {len(self._real)} runs")
                break
        if faults and not self._real:
            raise ZooError(faults[0])
        for fault in faults:
            warn(f"{fault}; it is left out")

    def made_up(
        self, pins: Mapping[str, int], witnesses: Sequence[Inputs] = (), thorough: bool = False
    ) -> Iterator[Computed]:
        """`thorough` adds extreme values, and inputs for the branches that are not yet taken."""
        declared, has_settings = self._graph, any(map(is_setting, self._graph.inputs))
        uses = uses_of(declared) if thorough or has_settings else Uses()
        self._graph = _with_settings(declared, uses)
        yield from self._usual(pins)
        further = [case for inputs in witnesses if (case := self._given(inputs))]
        if not (self._real or self._drawn or further):
            yield from self._despite_the_gate(pins)
            return
        yield from (replace(case, transient=bool(self._drawn)) for case in further)
        if self._is_original:
            yield from self._far(pins)
        self._note_fixed_dims()
        if thorough:
            yield from self._extreme(uses)
            had = [*self._real, *self._drawn]
            for inputs in branching_inputs(self._graph, declared, uses, pins, had):
                if case := self._given(inputs):
                    yield case

    def _usual(self, pins: Mapping[str, int]) -> Iterator[Computed]:
        """Real inputs take the place of all but the one with padded rows."""
        graph = self._graph
        for seed in (1, 0, 2) if self._real else range(len(USUAL)):
            shapes = input_shapes(graph, USUAL[seed], pins)
            if not self._has_enough() and (case := self._at(shapes, seed)):
                yield case
        like_real = [[shapes_of(inputs)] for inputs in self._real[:1] if _all_tensors(inputs)]
        others = ([input_shapes(graph, sizes, pins) for sizes in series] for series in FALLBACKS)
        for series in (*like_real, *others):
            for seed, shapes in enumerate(series):
                if self._has_enough() or shapes in self._refused:
                    break
                if shapes not in self._tried:
                    if (case := self._at(shapes, seed)) is None:
                        break
                    yield case

    def _has_enough(self) -> bool:
        count = len(self._real) + len(self._drawn)
        return bool(self._drawn) and count >= (2 if self._spent > _BUDGET else len(USUAL))

    def _despite_the_gate(self, pins: Mapping[str, int]) -> Iterator[Computed]:
        """Where only the batch is free, no other size would have satisfied the gate."""
        if self._gate is None:
            raise ZooError(self._refusals[0].cause)
        doubted = any(
            role != "batch" for d, role in dim_roles(self._graph).items() if d not in pins
        )
        for case in computed_cases(self._graph, pins, self._session, self._is_original):
            yield replace(case, doubted=doubted)

    def _far(self, pins: Mapping[str, int]) -> Iterator[Computed]:
        graph = self._graph
        if (prompts := first_step(graph, pins)) and (case := self._at(prompts, seed=3)):
            yield case
        for shapes in far_shapes(graph, pins):
            if sizes_in(graph, shapes) in self._sizes:
                continue
            if case := self._given(draw(graph, shapes, seed=99, positive=self._positive)):
                yield replace(case, transient=True)

    def _extreme(self, uses: Uses) -> Iterator[Computed]:
        # Real inputs tell how large the whole numbers get.
        for usual in sorted(self._drawn, key=_elements)[:1]:
            if _elements(usual) > _BUDGET:
                return
            for ways in extreme_inputs(self._graph, uses, usual, huge=not self._real):
                cases = (self._given(inputs) for inputs in ways[self._positive :])
                if case := next((c for c in cases if c and not _has(c.outputs, _not_finite)), None):
                    yield replace(case, extreme=True)

    def _at(self, shapes: Shapes, seed: int) -> Computed | None:
        case = self._given(draw(self._graph, shapes, seed, positive=self._positive))
        is_poor = not self._tried if case is None else _has(case.outputs, np.isnan)
        if is_poor and not self._positive:
            # The values may be at fault, not the shapes: a logarithm needs positive ones.
            other = self._given(draw(self._graph, shapes, seed, positive=True))
            if other is not None and (case is None or not _has(other.outputs, np.isnan)):
                case, self._positive = other, True
        self._tried.append(shapes)
        if case is None:
            self._refused.append(shapes)
        else:
            self._drawn.append(case.inputs)
        return case

    def _given(self, inputs: Inputs) -> Computed | None:
        if self._is_original:
            inputs = with_own_past(self._graph, inputs, self._session)
        return self._computed(inputs, self._gate)

    def _computed(self, inputs: Inputs, gate: Session | None = None) -> Computed | None:
        dims = dim_sizes(self._graph, inputs)
        try:
            if gate is not None:
                _run(gate, inputs)
            computed = _run(self._session, inputs)
        except Exception as error:
            self._refusals.append(_Refusal(dims, cause_of(error)))
            return None
        names = [output.name for output in self._graph.outputs]
        if missing := [name for name in names if name not in computed]:
            raise ZooError(f"it gives no {missing[0]}")
        outputs = {name: computed[name] for name in names}
        if not _says_something(outputs):
            self._refusals.append(_Refusal(dims, "the inputs give only NaN or empty outputs"))
            return None
        if not self._is_original and not self._sizes:
            again = _run(self._session, inputs)
            if any(compare(name, value, again[name]).difference for name, value in outputs.items()):
                raise Unrepeatable("the graph draws random numbers, so no two runs agree")
        self._sizes.append(dims)
        self._spent += _elements(inputs) + _elements(outputs)
        return Computed(inputs, outputs)

    def _note_fixed_dims(self) -> None:
        first = self._sizes[0]
        lone = {d: n for d, n in first.items() if all(s.get(d, n) == n for s in self._sizes)}
        taken = {pair for sizes in self._sizes for pair in sizes.items()}
        # A refusal tells of a dimension only if the others had sizes that are known to work.
        untaken = ((r, {d for d, _ in r.dims.items() - taken}) for r in self._refusals)
        if against := [refusal for refusal, dims in untaken if dims and dims <= lone.keys()]:
            fixed = {d: n for d, n in lone.items() if any(r.dims.get(d, n) != n for r in against)}
            note(
                f"of the sizes tried, it runs only with {_listed(fixed)}, which may be fixed "
                f"inside the graph; at {_listed(against[0].dims)}: {against[0].cause}"
            )


def _with_settings(graph: GraphInfo, uses: Uses) -> GraphInfo:
    """A whole number that the graph tests for a value, as a sample rate, gets that value."""
    chosen = {
        info.name: ValueRange(choices[0], choices[0])
        for info in graph.inputs
        if is_setting(info) and "int" in info.dtype and (choices := uses.choices.get(info.name))
    }
    return structs.replace(graph, values=chosen | graph.values)


def _run(session: Session, inputs: Mapping[str, Any]) -> dict[str, Any]:
    # A runtime may write into its inputs, or use its output buffers again.
    return copy.deepcopy(dict(session.run(copy.deepcopy(inputs))))


def _all_tensors(inputs: Inputs) -> bool:
    return all(isinstance(value, np.ndarray) for value in inputs.values())


def _elements(inputs: Inputs) -> int:
    return sum(getattr(value, "size", 1) for value in inputs.values())


def _not_finite(values: Any) -> Any:
    return ~np.isfinite(values)


def _has(outputs: Mapping[str, Any], test: Any) -> bool:
    arrays = (value for value in outputs.values() if isinstance(value, np.ndarray))
    return any(test(value).any() for value in arrays if value.dtype.kind == "f")


def _says_something(outputs: Mapping[str, Any]) -> bool:
    tensors = [value for value in outputs.values() if isinstance(value, np.ndarray)]
    if len(tensors) == len(outputs) and not any(value.size for value in tensors):
        return False
    floats = [value for value in tensors if value.size and value.dtype.kind == "f"]
    return not any(np.isnan(value).all() for value in floats)


def _listed(dims: Mapping[str, int]) -> str:
    return ", ".join(f"{dim}={size}" for dim, size in dims.items())
