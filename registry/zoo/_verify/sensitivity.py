"""Measuring how far rounding alone moves each element of an output. Runs in a worker."""

import copy
import math
import random
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from zoo._base.scratch import scratch_folder
from zoo._plugins.choice import choose
from zoo._runtime.backend import LoadedGraph, Runtime
from zoo._types.model import DEFAULT_BACKEND, REFERENCE_BACKEND
from zoo._types.specs import BackendSpec
from zoo._verify.noise import with_fixed_noise
from zoo._verify.tolerance import MARGIN, Array, Comparison, Doubt, coarsest, worst
from zoo._verify.twins import twin_giving

_RUNTIMES = (f"{DEFAULT_BACKEND}:optimize=none", REFERENCE_BACKEND)
# A run puts a value that is near a step on either side of it, so 1 in 2^12 stays on one.
_IDLE_RUNS, _MOST_RUNS, _MOST_RUNS_IF_LARGE = 12, 48, 20

# A graph must not excuse itself by being ill-conditioned. Whatever is measured, only a share of
# the values may be off by more than this much of their size.
_GROSS = dict.fromkeys(("float64", "float32", "float16"), 0.05)
_GROSS_IF_COARSER, _GROSS_SHARE = 0.5, 0.1
_NEVER_GROSS = 1e-5
_ONE_SWAP = 2
# From this much in weights, measuring costs about as much as the rest of an import.
_LARGE_BYTES = 2**24


class Sensitivity:
    """Of one graph. Its twin is made and loaded when a comparison first leaves a doubt."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._twin: _LoadedTwin | None = None

    def settle(
        self, inputs: Mapping[str, Any], found: Comparison, *, may_narrow: bool = True
    ) -> Comparison:
        """The verdict on the doubts. Where no twin runs, `found` has it already.

        Without `may_narrow`, a graph gains nothing by computing more coarsely than its outputs.
        """
        if not found.doubts:
            return found
        if gross := gross_difference(found):
            return gross
        if is_large := self._is_large():
            if not (doubts := tuple(d for d in found.doubts if not d.looks_like_noise)):
                return Comparison(found.max_error)
            found = replace(found, doubts=doubts)
        precision = coarsest(*(doubt.precision for doubt in found.doubts))
        if self._twin is None or self._twin.asked != precision:
            self._twin = _LoadedTwin(self._path, precision)
        reached = self._twin.precision
        if not may_narrow and coarsest(reached, precision, "float32") != (precision or "float32"):
            return replace(found, doubts=())
        if gross := gross_difference(found, reached):
            return gross
        spreads = [_Spread(doubt, reached) for doubt in found.doubts]
        if not _widen(
            spreads, islice(self._twin.runs(inputs), _MOST_RUNS_IF_LARGE if is_large else None)
        ):
            return replace(found, doubts=())
        verdicts = [spread.doubt.verdict(spread.allowed()) for spread in spreads]
        return worst([Comparison(found.max_error), *verdicts])

    def _is_large(self) -> bool:
        files = (self._path, self._path.with_name(f"{self._path.name}.data"))
        return sum(file.stat().st_size for file in files if file.exists()) > _LARGE_BYTES


class _Spread:
    """The least and the greatest that the twin has given for each doubted element."""

    def __init__(self, doubt: Doubt, precision: str) -> None:
        self.doubt, self.runs = doubt, 0
        self._is_label = _is_label(doubt, precision)
        self._low = self._high = np.full(doubt.error.shape, np.nan)

    def add(self, outputs: Mapping[str, Any]) -> None:
        if (values := self.doubt.found_in(outputs)) is None:
            return
        if self._is_label:
            # Labels have no distance. Rounding explains one that it turns into the other.
            values = np.select(
                [values == self.doubt.wanted, values == self.doubt.got], [0, 1], np.nan
            )
        values = values.real.astype(np.float64)
        values[~np.isfinite(values)] = np.nan
        self._low, self._high = np.fmin(self._low, values), np.fmax(self._high, values)
        self.runs += 1

    def allowed(self) -> Array:
        spread = np.nan_to_num(self._high - self._low)
        if self._is_label:
            return np.where(spread > 0, np.inf, 0.0)
        allowed: Array = self.doubt.granted + MARGIN * spread
        return allowed

    def outside(self) -> int:
        return int(np.count_nonzero(self.doubt.error > self.allowed()))


def _widen(spreads: list[_Spread], runs: Iterator[Mapping[str, Any]]) -> bool:
    """Whether there were runs to measure by. A further one can only allow more."""
    fewest, idle = math.inf, 0
    for outputs in runs:
        for spread in spreads:
            spread.add(outputs)
        outside = sum(spread.outside() for spread in spreads)
        # Where thousands are wrong, every run lets a few more in.
        fewest, idle = (outside, 0) if outside < 0.75 * fewest else (fewest, idle + 1)
        if not outside or idle == _IDLE_RUNS:
            break
    return all(spread.runs > 1 for spread in spreads)


def gross_difference(found: Comparison, precision: str = "int8") -> Comparison | None:
    """One that no measurement excuses, in a graph of that precision or a finer one."""
    share = _GROSS.get(precision, _GROSS_IF_COARSER)
    for doubt in found.doubts:
        limit: Array | float = 0.0
        most = _GROSS_SHARE * doubt.compared
        if not _is_label(doubt, precision):
            sizes = np.maximum(np.abs(doubt.wanted.astype(np.complex128)), doubt.usual)
            limit = np.maximum(share * sizes, _NEVER_GROSS)
        if not doubt.is_float:
            most = max(most, _ONE_SWAP)
        if np.count_nonzero(doubt.error > limit) > most:
            return doubt.verdict(doubt.granted)
    return None


def _is_label(doubt: Doubt, precision: str) -> bool:
    """The integers of a quantised graph are amounts."""
    return not doubt.is_float and not (precision == "int8" and doubt.wanted.dtype.kind in "iu")


class _LoadedTwin:
    def __init__(self, path: Path, asked: str | None) -> None:
        from zoo._graph.files import load_graph
        from zoo._verify.jitter import add_jitter

        self.asked, self.precision = asked, asked or "float32"
        self._path, self._runtimes = path, []
        self._loaded: LoadedGraph | None = None
        self._runtime, self._seeds, self._files = "", random.Random(0), ExitStack()
        with suppress(Exception):  # A graph that cannot have a twin is judged unmeasured.
            with with_fixed_noise(path) as repeatable:
                self._model = load_graph(repeatable)
            self.precision = add_jitter(self._model, asked)
            self._runtimes = list(_RUNTIMES)

    def runs(self, inputs: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
        """The noise is seeded, so the same cases in the same order are allowed the same."""
        while self._loaded is None and self._runtimes:
            self._runtime = self._runtimes.pop(0)
            with suppress(Exception):
                self._loaded = self._load()
        for _ in range(_MOST_RUNS if self._loaded else 0):
            assert self._loaded is not None
            try:
                if self._runtime == REFERENCE_BACKEND:  # It starts from the seed at every run.
                    self._loaded = self._load()
                outputs = self._loaded.run(copy.deepcopy(inputs))
            except Exception:
                outputs = {}
            yield outputs

    def _load(self) -> LoadedGraph:
        import onnx_ir as ir

        from zoo._graph.files import save_graph
        from zoo._verify.jitter import seed_jitter

        seed_jitter(self._model, self._seeds)
        runtime = Runtime(choose(BackendSpec, self._runtime))
        with ExitStack() as stack:
            try:
                twin = stack.enter_context(twin_giving(ir.to_proto(self._model), self._path))
            except OSError:  # Nothing can be written beside the weights, so they are copied.
                twin = self._files.enter_context(scratch_folder()) / "twin.onnx"
                save_graph(self._model, twin)
            return runtime.load(twin)
