"""One contender of a race, loaded. Runs in a worker."""

import pickle
import re
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from zoo._benchmarking.inputs import on_the_host, seeded_inputs, shapes_of
from zoo._benchmarking.schedule import Schedule, take_turn, warm_up
from zoo._benchmarking.sizes import shapes_for
from zoo._benchmarking.timing import Contender
from zoo._errors import ZooError
from zoo._running.loading import LoadedGraph, Runtime, cause_of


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
                from zoo._benchmarking.deviation import deviation_from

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
