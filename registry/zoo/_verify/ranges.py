"""Finding the sizes at which a traced graph still computes what its original computes."""

import copy
import dataclasses
import enum
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from msgspec import structs

from zoo._base.errors import Mismatch
from zoo._base.events import note, progress
from zoo._base.scratch import scratch_folder
from zoo._graph.files import save_graphs
from zoo._plugins.choice import choose
from zoo._runtime.backend import Runtime
from zoo._types.backends import Session
from zoo._types.importers import Graph
from zoo._types.model import DEFAULT_BACKEND, DimRange, GraphInfo
from zoo._types.specs import BackendSpec
from zoo._verify.case_files import dim_sizes
from zoo._verify.inputs import draw, with_own_past
from zoo._verify.judge import Case, Refusal, float_noise, run_cases
from zoo._verify.sizes import (
    LENGTHS,
    USUAL,
    Shapes,
    dim_roles,
    input_shapes,
    is_affordable,
    is_valid,
    longest,
    sizes_in,
)
from zoo._verify.tolerance import Comparison, compare

# Up to this many times the tolerance, a difference that other values do not repeat is noise.
_NOISE = 5
_OTHER_SEEDS = range(48, 56)
# The original is in memory beside it, so nothing is kept from one size to the next.
_BACKEND = f"{DEFAULT_BACKEND}:arena=false"
_PIECE = 2**21
_LONGEST_WALK = 32
_LARGEST_PICTURE = 640


def narrowed(name: str, graph: Graph, original: Session, *, strict: bool = False) -> Graph:
    """The graph with its true ranges, and inputs that its verification has to include."""
    with scratch_folder() as folder:
        (info,) = save_graphs({name: graph}, folder)
        try:
            converted = Runtime(choose(BackendSpec, _BACKEND)).load(Path(info.path))
        except Exception as error:
            if strict:
                raise Mismatch from error
            note(f"{DEFAULT_BACKEND} does not load it, so its ranges of sizes are untried")
            return graph
        with converted:
            search = _RangeSearch(info, graph.traced_at, original, converted, strict)
            dims = search.dims()
    changed = {dim: valid for dim, valid in dims.items() if valid != info.dims.get(dim, DimRange())}
    if changed:
        limits = ", ".join(_described(dim, valid) for dim, valid in changed.items())
        subject = "it" if name == "model" else f"its {name}"
        note(f"{subject} matches the original only with {limits}; other sizes are refused")
    _fix(graph.model, {dim: valid.low for dim, valid in dims.items() if valid.low == valid.high})
    info = structs.replace(info, dims=dims)
    allowed = [inputs for inputs in graph.witnesses if _is_allowed(info, inputs)]
    return replace(graph, dims={**graph.dims, **changed}, witnesses=[*search.witnesses, *allowed])


def _is_allowed(graph: GraphInfo, inputs: Mapping[str, Any]) -> bool:
    return all(is_valid(graph, dim, size) for dim, size in dim_sizes(graph, inputs).items())


class _Fit(enum.Enum):
    HOLDS = enum.auto()
    BREAKS = enum.auto()
    UNTRIED = enum.auto()
    """The original refuses these sizes, or they are too large to try."""


class _RangeSearch:
    """One graph beside its original. `witnesses` are inputs that verification has to include."""

    def __init__(
        self,
        graph: GraphInfo,
        traced_at: Mapping[str, int],
        original: Session,
        converted: Session,
        strict: bool,
    ) -> None:
        self.witnesses: list[dict[str, Any]] = []
        self._graph, self._original, self._converted = graph, original, converted
        self._strict = strict
        self._roles = dim_roles(graph)
        self._traced = {dim: size for dim, size in traced_at.items() if dim in self._roles}
        pasts = [size for dim, size in self._traced.items() if self._roles[dim] == "past"]
        self._sizes = dataclasses.replace(USUAL[0], past=pasts[0]) if pasts else USUAL[0]
        self._rule = float_noise(Path(graph.path))
        self._tried: dict[tuple[tuple[str, int], ...], _Fit] = {}
        self._held: dict[tuple[str, int], Shapes] = {}

    def dims(self) -> dict[str, DimRange]:
        """The graph's ranges, cut to what holds. One that is wrong as traced keeps them all."""
        sizes = {dim: size for dim, size in self._traced.items() if self._roles[dim] != "total"}
        if self._at(sizes, as_traced=True) is not _Fit.HOLDS:
            return self._graph.dims
        # A decoder's total length goes first, since it bounds the past and the new tokens.
        for dim in sorted(self._roles, key=lambda dim: self._roles[dim] != "total"):
            if dim in self._traced or self._roles[dim] == "total":
                progress(f"trying other sizes of {dim}")
                dims = self._graph.dims | {dim: self._range_of(dim, sizes)}
                self._graph = structs.replace(self._graph, dims=dims)
        return self._graph.dims

    def _range_of(self, dim: str, traced: Mapping[str, int]) -> DimRange:
        declared = self._graph.dims.get(dim, DimRange())
        start = sizes_in(self._graph, input_shapes(self._graph, self._sizes, traced))[dim]
        others = sorted(self._candidates(dim, start))
        high = self._last_that_holds(dim, traced, start, [n for n in others if n > start])
        thresholds = self._graph.thresholds.get(dim, ())
        if high is not None:
            # Just past a threshold little changes, and lucky values would put the edge too far.
            high = max((at for at in thresholds if start <= at <= high), default=high)
        for threshold in thresholds:
            within = start <= threshold < (high or declared.high or threshold + 1)
            if within and self._varied(dim, traced, threshold + 1) is not _Fit.HOLDS:
                high = threshold
        if high and high not in self._graph.thresholds.get(dim, ()):
            self._doubt_the_limit(dim, high)
        if self._roles[dim] == "total":
            return DimRange(declared.low, high or declared.high)
        below = [size for size in reversed(others) if size < start]
        low = self._last_that_holds(dim, traced, start, below)
        if low is not None:
            low = min((at + 1 for at in thresholds if low <= at + 1 <= start), default=low)
        found = DimRange(declared.low if low is None else low, high or declared.high, declared.step)
        inside = (n for n in others if found.low <= n <= (found.high or n) and n != start)
        proven = any(self._varied(dim, traced, size) is _Fit.HOLDS for size in inside)
        return found if proven else DimRange(start, start)

    def _doubt_the_limit(self, dim: str, size: int) -> None:
        """Longer inputs hold more rare values, so a fault in values can pass for a limit."""
        if shapes := self._held.get((dim, size)):
            others = (draw(self._graph, shapes, seed) for seed in _OTHER_SEEDS)
            wrong = (inputs for inputs in others if (self._excess(inputs) or 0) > _NOISE)
            self.witnesses += islice(wrong, 1)

    def _candidates(self, dim: str, start: int) -> set[int]:
        role, valid = self._roles[dim], self._graph.dims.get(dim, DimRange())
        sizes = {valid.low, start - valid.step, start + valid.step}
        if role == "batch":
            sizes |= {start + 3}
        elif role == "picture":
            sizes |= {start // 2, start * 2 if start * 2 <= _LARGEST_PICTURE else start + 32}
        elif role in (*LENGTHS, "past", "total"):
            # Code that pads to a block often skips that at its multiples: these are most of them.
            sizes |= {2, 8, 2 * start + 1, 64, 120, longest(self._graph)}
        else:
            sizes |= {start // 2, 2 * start, 3 * start + 1}
        for threshold in self._graph.thresholds.get(dim, ()):
            sizes |= {threshold - 1, threshold, threshold + 1, 2 * threshold, 2 * threshold + 1}
        on_steps = (size - (size - valid.low) % valid.step for size in sizes)
        return {size for size in on_steps if size != start and valid.allows(size)}

    def _last_that_holds(
        self, dim: str, traced: Mapping[str, int], start: int, sizes: Iterable[int]
    ) -> int | None:
        """The size before the first that breaks, going out from `start`. None if none does."""

        def breaks(size: int) -> bool:
            return self._varied(dim, traced, size) is _Fit.BREAKS

        good = start
        for size in sizes:
            if breaks(size):
                break
            if self._varied(dim, traced, size) is _Fit.HOLDS:
                good = size
        else:
            return None
        stride = self._graph.dims.get(dim, DimRange()).step
        step = stride if size > start else -stride
        beyond = size + step
        if is_valid(self._graph, dim, beyond) and self._varied(dim, traced, beyond) is _Fit.HOLDS:
            # It breaks here and there, so halving would step over some of those sizes.
            walk = range(start + step, size + step, step)[:_LONGEST_WALK]
            return next((n - step for n in walk if breaks(n)), walk[-1])
        while abs(size - good) > stride:
            middle = min(size, good) + abs(size - good) // stride // 2 * stride
            if self._varied(dim, traced, middle) is _Fit.HOLDS:
                good = middle
            else:
                size = middle
        return good

    def _varied(self, dim: str, traced: Mapping[str, int], size: int) -> _Fit:
        role = self._roles[dim]
        # A longer total is a longer past, and a longer prompt takes its room from the past.
        free = {"total": "past", "length": "past"}.get(role)
        kept = {name: n for name, n in traced.items() if self._roles[name] != free}
        fit = self._at(kept | {dim: size}, dim)
        if fit is _Fit.UNTRIED:
            # The original may need a square picture, or two inputs of one length.
            twins = [n for n in kept if (self._roles[n], kept[n]) == (role, traced.get(dim))]
            fit = self._at(kept | dict.fromkeys([dim, *twins], size), dim)
        return fit

    def _at(
        self, pins: Mapping[str, int], dim: str | None = None, *, as_traced: bool = False
    ) -> _Fit:
        graph = self._graph
        shapes = input_shapes(graph, self._sizes, pins)
        sizes = sizes_in(graph, shapes)
        if dim and not all(is_valid(graph, name, size) for name, size in sizes.items()):
            return _Fit.UNTRIED
        totals = [size for name, size in sizes.items() if self._roles[name] == "total"]
        parts = {role: sizes[name] for name, role in self._roles.items()}
        if totals and "past" in parts and totals[0] != parts["past"] + parts.get("length", 0):
            return _Fit.UNTRIED
        key = tuple(sizes.items())
        if key not in self._tried:
            affordable = as_traced or is_affordable(graph, shapes)
            self._tried[key] = self._judged(shapes, as_traced) if affordable else _Fit.UNTRIED
        if self._strict and self._tried[key] is _Fit.BREAKS:
            raise Mismatch
        if dim and self._tried[key] is _Fit.HOLDS:
            self._held[dim, sizes[dim]] = shapes
        return self._tried[key]

    def _judged(self, shapes: dict[str, tuple[int, ...]], as_traced: bool) -> _Fit:
        # Seeds three apart are padded alike.
        inputs = draw(self._graph, shapes, seed=42)
        excess = self._excess(inputs)
        if excess is None:
            return _Fit.UNTRIED
        if as_traced:
            self.witnesses.append(inputs)
        if not excess:
            return _Fit.HOLDS
        if self._excess(draw(self._graph, shapes, seed=45)) != 0:
            return _Fit.BREAKS
        if excess > _NOISE and not as_traced:
            # Other values pass at this size, so no range of sizes can make the graph right.
            self.witnesses.append(inputs)
        return _Fit.HOLDS

    def _excess(self, inputs: dict[str, Any]) -> float | None:
        """How many times the tolerance the graph is off by, or 0. None if the original refuses."""
        inputs = with_own_past(self._graph, inputs, self._original)
        try:
            computed = self._original.run(copy.deepcopy(inputs))
            expected = {info.name: computed[info.name] for info in self._graph.outputs}
        except Exception:
            return None
        try:
            (result,) = run_cases(self._converted, [Case(inputs, expected)], self._compared)
        except Refusal:
            return float("inf")
        return result.comparison.excess if result.comparison.difference else 0.0

    def _compared(self, case: Case, outputs: Mapping[str, Any]) -> Comparison:
        """Comparing takes several times an output's memory, so logits first go a few at a time."""
        kept = {n: x for n, x in case.expected.items() if not _holds_by_rows(x, outputs.get(n))}
        return self._rule(Case(case.inputs, kept), outputs) if kept else Comparison()


def _holds_by_rows(wanted: Any, got: Any) -> bool:
    if np.size(wanted) <= 2 * _PIECE or np.shape(got) != np.shape(wanted):
        return False
    wanted, got = (x.reshape(-1, x.shape[-1]) for x in (wanted, got))
    rows = max(1, _PIECE // wanted.shape[1])
    pieces = (slice(start, start + rows) for start in range(0, len(wanted), rows))
    return not any(compare("", wanted[piece], got[piece]).difference for piece in pieces)


def _described(dim: str, valid: DimRange) -> str:
    if valid.low == valid.high:
        return f"{dim}={valid.low}"
    return f"{dim} from {valid.low}" + (f" to {valid.high}" if valid.high else " up")


def _fix(model: ir.Model, sizes: Mapping[str, int]) -> None:
    for value in (*model.graph.inputs, *model.graph.outputs):
        if value.shape is not None:
            value.shape = ir.Shape(
                [d if isinstance(d, int) else sizes.get(d.value or "", d) for d in value.shape]
            )
