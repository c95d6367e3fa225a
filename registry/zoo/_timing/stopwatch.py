"""One contender of a race, loaded. Runs in a worker."""

import pickle
import re
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from zoo._base.errors import ZooError
from zoo._runtime.backend import LoadedGraph, Runtime, cause_of
from zoo._store.cases import CaseInfo, read_index
from zoo._timing.generation import generate, steps_after
from zoo._timing.race import Contender, Deviation, Expected
from zoo._timing.schedule import Schedule, take_turn, warm_up
from zoo._timing.sizes import shapes_for
from zoo._types.kv_cache import BRANCH, carried
from zoo._types.model import GraphInfo
from zoo._verify.accuracy import Tally
from zoo._verify.floors import floor_of, is_coarse
from zoo._verify.inputs import draw
from zoo._verify.judge import Case, Result, float_noise, run_cases
from zoo._verify.sizes import Shapes
from zoo._verify.tolerance import worst


class Stopwatch:
    """`load` and `finish` give fields of a `Timing`."""

    def __init__(self, contender: Contender, dims: Mapping[str, int], schedule: Schedule) -> None:
        self._contender, self._schedule = contender, schedule
        self._inputs = _inputs_of(contender, dims)
        self._steps = {
            graph.name: (
                carried(graph),
                steps_after(graph, self._inputs[graph.name], contender.steps),
            )
            for graph in contender.graphs
        }
        self._sessions: dict[str, HostSession] = {}
        with _refusals():
            self._runtime = Runtime(contender.backend)

    def load(self) -> dict[str, Any]:
        with _refusals():
            start = time.perf_counter()
            for graph in self._contender.graphs:
                self._sessions[graph.name] = HostSession(self._runtime.load(Path(graph.path)))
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
            if strays := sum(len(each.loaded.strays()) for each in self._sessions.values()):
                detail = f"{strays} of its nodes did not run on {self._runtime.device}"
                found |= {"status": "fallback", "detail": detail}
            if (expected := self._contender.expected) is not None:
                found["deviation"] = self._deviation(expected)
        return found

    def _call(self) -> None:
        for graph, inputs in self._inputs.items():
            pairs, steps = self._steps[graph]
            generate(self._sessions[graph], pairs, inputs, steps)

    def _deviation(self, expected: Expected) -> Deviation | None:
        tally, comparisons, has_whole = Tally(), [], False
        for result in self._results(expected):
            tally.add(result.case.expected, result.outputs)
            comparisons.append(result.comparison)
            has_whole |= bool(result.case.expected)
        if not comparisons:
            return None
        max_error = max(comparison.max_error for comparison in comparisons)
        cosine, precision = tally.lowest()[0] if has_whole else None, self._runtime.precision
        floors = [expected.floor] if expected.floor is not None else []
        floors += [floor_of(precision)] if precision and is_coarse(precision) else []
        if floors and has_whole:
            flaw = tally.flaw(min(floors))
            return Deviation(max_error, cosine, flaw, approximate=True)
        return Deviation(max_error, cosine, worst(comparisons).difference)

    def _results(self, expected: Expected) -> Iterator[Result]:
        wanted = pickle.loads(expected.outputs.read_bytes()) if expected.outputs else {}
        for graph in self._contender.graphs:
            session = self._sessions[graph.name]
            if (folder := expected.cases) is None:
                case = Case(self._inputs[graph.name], wanted[graph.name])
                yield from run_cases(session, [case], float_noise(Path(graph.path)))
            else:
                own = self._usable_cases(folder, graph)
                cases = (Case.read(folder, info) for info in own)
                yield from run_cases(session, cases, float_noise(Path(graph.path)))

    def _usable_cases(self, folder: Path, graph: GraphInfo) -> list[CaseInfo]:
        outputs, backend = {info.name for info in graph.outputs}, self._contender.backend.spec.name
        return [
            case
            for case in read_index(folder)
            if case.graph == graph.name and case.samples.keys() <= outputs
            if not case.transient and not case.is_word_of(backend)
        ]

    def _device_memory(self) -> int | None:
        """Each session tells the peak of the whole process."""
        peaks = [each.loaded.device_memory() for each in self._sessions.values()]
        return max((peak for peak in peaks if peak is not None), default=None)


def _inputs_of(contender: Contender, dims: Mapping[str, int]) -> dict[str, dict[str, Any]]:
    if contender.inputs is not None:
        with contender.inputs.open("rb") as file:
            return dict(pickle.load(file))
    shaped = zip(contender.graphs, shapes_for(contender.graphs, dims, contender.steps), strict=True)
    return {graph.name: seeded_inputs(graph, shapes) for graph, shapes in shaped}


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except ZooError:
        raise
    except Exception as error:
        raise ZooError(cause_of(error)) from error


def _peaks_under(process: Path) -> Iterator[int]:
    """A runtime may be a program of its own, which the backend has started."""
    with suppress(OSError):
        if peak := re.search(r"VmHWM:\s*(\d+) kB", (process / "status").read_text()):
            yield 1024 * int(peak[1])
        for children in process.glob("task/*/children"):
            for child in children.read_text().split():
                yield from _peaks_under(Path("/proc", child))


def _peak_memory() -> int | None:
    if sys.platform == "linux":
        # Linux's ru_maxrss would start from that of the process that launched this one.
        return sum(_peaks_under(Path("/proc/self"))) or None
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


@dataclass(frozen=True)
class HostSession:
    """A runtime may answer before its device has finished. Reading the values waits for it."""

    loaded: LoadedGraph

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return {name: _on_the_host(value) for name, value in self.loaded.run(inputs).items()}


def _on_the_host(value: Any) -> Any:
    if type(value) is np.ndarray or value is None or isinstance(value, str | bytes | int | float):
        return value
    if isinstance(value, Mapping):
        return {key: _on_the_host(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_on_the_host(item) for item in value]
    return np.asarray(value)
