"""A race: contenders take turns, each in a worker of its own, while the others stand still."""

import os
import signal
import statistics
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from zoo._base.errors import Unavailable, UsageError, ZooError
from zoo._base.events import progress
from zoo._plugins.choice import Choice
from zoo._store.workspace import Workspace
from zoo._timing.schedule import Schedule, is_faster, percentile, running_order
from zoo._timing.sizes import check_dims
from zoo._types.model import GraphInfo
from zoo._types.results import Status
from zoo._types.specs import BackendSpec
from zoo._verify.sizes import Shapes
from zoo._worker.worker import Worker, WorkerDied

# Once the time of a call is known, a hang need not wait for the whole timeout.
_PATIENCE_SECONDS, _PATIENCE_CALLS = 30, 50


@dataclass(frozen=True)
class Expected:
    """What a contender's outputs are compared with: `outputs`, or else stored `cases`."""

    outputs: Path | None = None
    """A pickle of each graph's outputs, for the inputs that are timed."""
    cases: Path | None = None
    floor: float | None = None
    """The cosine to reach, for a model in lower precision."""


@dataclass(frozen=True)
class Deviation:
    max_error: float
    cosine: float | None
    difference: str | None
    """The worst one, if it is more than the precision explains."""
    approximate: bool = False
    """It was held to a floor, not to float noise."""


@dataclass(frozen=True)
class Contender:
    label: str
    graphs: Sequence[GraphInfo]
    backend: Choice[BackendSpec]
    inputs: Path | None = None
    """A pickle of each graph's inputs. Without it they are seeded."""
    expected: Expected | None = None
    steps: int = 0
    """The tokens that a decoder writes after its prompt, as part of each call."""


@dataclass(frozen=True)
class Timing:
    """Times are seconds, and a call runs each of the contender's graphs once."""

    label: str
    status: Status = "ok"
    """`ok` and `fallback` have rounds, and say nothing of whether the outputs are right."""
    detail: str | None = None
    rounds: tuple[Sequence[float], ...] = ()
    """The time of every call, by round."""
    load: float | None = None
    first_call: float | None = None
    peak_memory: int | None = None
    device_memory: int | None = None
    version: str | None = None
    device: str | None = None
    precision: str | None = None
    shapes: dict[str, Shapes] = field(default_factory=dict)
    """Of the inputs, by graph."""
    deviation: Deviation | None = None

    @property
    def calls(self) -> list[float]:
        return [seconds for turn in self.rounds for seconds in turn]

    @property
    def round_medians(self) -> list[float]:
        return [statistics.median(turn) for turn in self.rounds]

    @property
    def median(self) -> float:
        """Every round weighs the same, though more calls fit into a quick one."""
        return statistics.median(self.round_medians)

    @property
    def p95(self) -> float:
        return max(percentile(self.calls, 95), self.median)


def within_noise(a: Timing, b: Timing) -> bool:
    """Whether the rounds of one race leave it open which of two is faster."""
    quick, slow = sorted((a, b), key=lambda timing: timing.median)
    return not is_faster(quick.round_medians, slow.round_medians)


def race(
    workspace: Workspace,
    contenders: Sequence[Contender],
    dims: Mapping[str, int],
    schedule: Schedule | None = None,
) -> list[Timing]:
    """A timing for each, in their order. All of them are in memory at once."""
    check_dims([contender.graphs for contender in contenders], dims)
    schedule = schedule or Schedule()
    with ExitStack() as workers:
        lanes = [
            _Lane(c, workers.enter_context(workspace.worker("fresh")), schedule) for c in contenders
        ]
        for lane in lanes:
            lane.start(dims)
        progress("timing")
        for number in range(schedule.rounds):
            for place in running_order(len(lanes), number):
                lanes[place].take_turn()
        for lane in lanes:
            lane.finish()
        return [lane.timing for lane in lanes]


class _Lane:
    """One contender's worker. After a failure, which its timing records, it does nothing."""

    def __init__(self, contender: Contender, worker: Worker, schedule: Schedule) -> None:
        self._contender, self._worker, self._schedule = contender, worker, schedule
        self._process: int | None = None
        self._usual = self._spent = 0.0
        self.timing = Timing(contender.label)

    def start(self, dims: Mapping[str, int]) -> None:
        from zoo._timing.stopwatch import Stopwatch

        progress(doing := f"loading {self._contender.label}")
        with self._awake():
            self._watch = self._worker.hold(
                doing, Stopwatch, self._contender, dict(dims), self._schedule
            )
            self._record(self._watch.call(doing, Stopwatch.load))
            self._usual = self._watch.call(f"warming up {self._contender.label}", Stopwatch.warm_up)
            self._process = self._worker.call(doing, os.getpid)
            if self._usual > self._schedule.hopeless:
                self._record({"rounds": ([self._usual],)})

    def take_turn(self) -> None:
        from zoo._timing.stopwatch import Stopwatch

        rounds, schedule = self.timing.rounds, self._schedule
        if self._process is None or self._usual > schedule.hopeless:
            return
        if not schedule.has_another_turn(len(rounds), self._spent):
            return
        start = time.perf_counter()
        patience = _PATIENCE_SECONDS + _PATIENCE_CALLS * self._usual
        with self._awake(), self._worker.limited_to(patience):
            turn = self._watch.call(
                f"timing {self._contender.label}", Stopwatch.take_turn, self._usual
            )
            self._record({"rounds": (*rounds, turn)})
        self._spent += time.perf_counter() - start

    def finish(self) -> None:
        from zoo._timing.stopwatch import Stopwatch

        if self._process is not None:
            with self._awake():
                self._record(
                    self._watch.call(f"checking {self._contender.label}", Stopwatch.finish)
                )
                self._close()

    def _record(self, fields: Mapping[str, Any]) -> None:
        self.timing = replace(self.timing, **fields)

    def _close(self) -> None:
        self._process = None
        self._worker.close()

    @contextmanager
    def _awake(self) -> Iterator[None]:
        """Thread pools spin after a run, some for ever, so a worker is stopped between turns."""
        self._set_running(True)
        try:
            yield
        except UsageError:
            raise
        except ZooError as error:
            status: Status = "unavailable" if isinstance(error, Unavailable) else "unsupported"
            detail = error.message
            if isinstance(error, WorkerDied):
                status, detail = error.status, error.cause
            self._record({"status": status, "detail": detail, "rounds": ()})
            self._close()
        self._set_running(False)

    def _set_running(self, running: bool) -> None:
        if self._process is not None and sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):  # The next request tells of it.
                os.killpg(self._process, signal.SIGCONT if running else signal.SIGSTOP)
