"""One contender of a race, loaded. Runs in a worker."""

import pickle
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from zoo._base.errors import ZooError
from zoo._runtime.backend import LoadedGraph, Runtime, cause_of
from zoo._store.cases import read_index
from zoo._timing.race import Contender, Deviation, Expected
from zoo._timing.schedule import Schedule, take_turn, warm_up
from zoo._timing.sizes import shapes_for
from zoo._types.kv_cache import BRANCH, carried
from zoo._types.model import GraphInfo
from zoo._verify.accuracy import Tally
from zoo._verify.case_files import case_inputs, case_outputs
from zoo._verify.floors import floor_of, is_coarse
from zoo._verify.inputs import draw
from zoo._verify.judge import compare_case
from zoo._verify.sizes import Shapes
from zoo._verify.tolerance import Comparison, compare, worst

Values = Mapping[str, Any]
_Run = Callable[[str, Values], Values]
_Results = Iterator[tuple[Values, Values, Comparison]]


class Stopwatch:
    """`load` and `finish` give fields of a `Timing`."""

    def __init__(self, contender: Contender, dims: Mapping[str, int], schedule: Schedule) -> None:
        self._contender, self._schedule = contender, schedule
        self._inputs = _inputs_of(contender, dims)
        self._loaded: dict[str, LoadedGraph] = {}
        with _refusals():
            self._runtime = Runtime(contender.backend)

    def load(self) -> dict[str, Any]:
        with _refusals():
            start = time.perf_counter()
            for graph in self._contender.graphs:
                self._loaded[graph.name] = self._runtime.load(Path(graph.path))
            loaded = time.perf_counter()
            self._call()
            self._first_call = time.perf_counter() - loaded
        return {
            "load": loaded - start,
            "first_call": self._first_call,
            "version": self._runtime.version,
            "device": self._runtime.device,
            "precision": self._runtime.precision,
            "shapes": {graph: shapes_of(inputs) for graph, inputs in self._inputs.items()},
        }

    def warm_up(self) -> float:
        with _refusals():
            return warm_up(self._call, self._first_call, self._schedule)

    def take_turn(self, usual: float) -> list[float]:
        with _refusals():
            return take_turn(self._call, usual, self._schedule)

    def finish(self) -> dict[str, Any]:
        # Memory is read first, since the checks take some of their own.
        found: dict[str, Any] = {"peak_memory": _peak_memory()}
        with _refusals():
            found["device_memory"] = self._device_memory()
            if strays := sum(len(loaded.strays()) for loaded in self._loaded.values()):
                detail = f"{strays} of its nodes did not run on {self._runtime.device}"
                found |= {"status": "fallback", "detail": detail}
            if (expected := self._contender.expected) is not None:
                found["deviation"] = deviation_from(
                    expected, self._contender, self._runtime.precision, self._inputs, self._run
                )
        return found

    def _call(self) -> None:
        for graph, inputs in self._inputs.items():
            self._run(graph, inputs)

    def _run(self, graph: str, inputs: Mapping[str, Any]) -> dict[str, Any]:
        outputs = self._loaded[graph].run(inputs)
        return {name: on_the_host(value) for name, value in outputs.items()}

    def _device_memory(self) -> int | None:
        """Each session tells the peak of the whole process."""
        peaks = [graph.device_memory() for graph in self._loaded.values()]
        return max((peak for peak in peaks if peak is not None), default=None)


def _inputs_of(contender: Contender, dims: Mapping[str, int]) -> dict[str, dict[str, Any]]:
    if contender.inputs is not None:
        with contender.inputs.open("rb") as file:
            return dict(pickle.load(file))
    shaped = zip(contender.graphs, shapes_for(contender.graphs, dims), strict=True)
    return {graph.name: seeded_inputs(graph, shapes) for graph, shapes in shaped}


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except ZooError:
        raise
    except Exception as error:
        raise ZooError(cause_of(error)) from error


def _peak_memory() -> int | None:
    if sys.platform == "linux":
        # Linux's ru_maxrss would start from that of the process that launched this one.
        peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
        return 1024 * int(peak[1]) if peak else None
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None


def seeded_inputs(graph: GraphInfo, shapes: Shapes, *, positive: bool = False) -> dict[str, Any]:
    inputs = draw(graph, shapes, seed=0, positive=positive)
    if BRANCH in inputs:
        has_past = all(inputs[name].size for name in carried(graph))
        inputs[BRANCH] = np.full_like(inputs[BRANCH], has_past)
    return inputs


def shapes_of(inputs: Mapping[str, Any]) -> Shapes:
    return {name: value.shape for name, value in inputs.items() if isinstance(value, np.ndarray)}


def on_the_host(value: Any) -> Any:
    """A runtime may answer before its device has finished. Reading the values waits for it."""
    if type(value) is np.ndarray or value is None or isinstance(value, str | bytes | int | float):
        return value
    if isinstance(value, Mapping):
        return {key: on_the_host(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [on_the_host(item) for item in value]
    return np.asarray(value)


def deviation_from(
    expected: Expected,
    contender: Contender,
    precision: str | None,
    inputs: Mapping[str, Values],
    run: _Run,
) -> Deviation | None:
    """`precision` is the backend's own."""
    if expected.cases is not None:
        results = _on_cases(expected.cases, contender, run)
    else:
        assert expected.outputs is not None
        results = _on_inputs(expected.outputs, contender, inputs, run)
    tally, comparisons, has_whole = Tally(), [], False
    for wanted, outputs, comparison in results:
        tally.add(wanted, outputs)
        comparisons.append(comparison)
        has_whole |= bool(wanted)
    if not comparisons:
        return None
    max_error = max(comparison.max_error for comparison in comparisons)
    cosine = tally.lowest()[0] if has_whole else None
    floors = [expected.floor] if expected.floor is not None else []
    floors += [floor_of([precision])] if precision and is_coarse(precision) else []
    if floors and has_whole:
        return Deviation(max_error, cosine, tally.accuracy(min(floors), "").flaw, approximate=True)
    return Deviation(max_error, cosine, worst(comparisons).difference)


def compare_outputs(graph: GraphInfo, wanted: Values, outputs: Values) -> Comparison:
    each = [compare(n, value, outputs.get(n), 0.0, graph.precision) for n, value in wanted.items()]
    return Comparison(max((c.max_error for c in each), default=0.0), worst(each).difference)


def _on_inputs(
    path: Path, contender: Contender, inputs: Mapping[str, Values], run: _Run
) -> _Results:
    with path.open("rb") as file:
        by_graph = pickle.load(file)
    for graph in contender.graphs:
        wanted, outputs = by_graph[graph.name], run(graph.name, inputs[graph.name])
        yield wanted, outputs, compare_outputs(graph, wanted, outputs)


def _on_cases(folder: Path, contender: Contender, run: _Run) -> _Results:
    backend = contender.backend.spec.name
    usable = [c for c in read_index(folder) if not c.transient and not c.is_word_of(backend)]
    for graph in contender.graphs:
        names = {output.name for output in graph.outputs}
        cases = [c for c in usable if c.graph == graph.name and c.samples.keys() <= names]
        for case in cases:
            wanted, outputs = case_outputs(folder, case), run(graph.name, case_inputs(folder, case))
            yield wanted, outputs, compare_case(case, wanted, outputs, cases)
