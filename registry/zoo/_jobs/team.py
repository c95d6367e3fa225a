"""Handing tasks to stations, and giving the results back in the order of the tasks."""

import os
import queue
import threading
import time
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from zoo._base.errors import BUG_HINT, UsageError, ZooError, from_os_error, print_traceback
from zoo._base.events import Event, emit, listening, warn
from zoo._jobs.station import Lost, Station, Unsuited
from zoo._plugins.discovery import discover
from zoo._store.workspace import Workspace
from zoo._worker.worker import Stopped

T = TypeVar("T")

MOST_JOBS = 256
_MOST_LOSSES = 3
"""A task that takes its worker with it, as by using up the memory, must not take them all."""
_SECONDS_TO_STOP = 1.5
_SECONDS_BETWEEN_LOOKS = 0.5


@dataclass(frozen=True)
class Task(Generic[T]):
    name: str
    work: Callable[[Station], T]
    places: Collection[str] | None = None
    """Where it can be done, if not everywhere. It may grow while the task waits."""
    touches: Collection[Hashable] = ()
    """Tasks that touch the same thing run one after another, in their order."""


class Team:
    def __init__(
        self,
        stations: Sequence[Station],
        jobs: int | None,
        newcomers: Callable[[], Sequence[Station]] | None = None,
    ) -> None:
        """`newcomers` gives the stations that have joined a cluster since it was last asked."""
        self.stations, self._jobs, self._newcomers = list(stations), jobs, newcomers
        self.remote = newcomers is not None
        self.lost: dict[str, Lost] = {}
        self._greeting: tuple[Callable[[Station], object], set[str]] | None = None
        self._recruiting = threading.Lock()

    @property
    def jobs(self) -> int:
        return self._jobs or min(len(self.stations), MOST_JOBS)

    @property
    def places(self) -> list[str]:
        return list(dict.fromkeys(station.place for station in self.stations))

    def greet_others(self, known: Iterable[str], greet: Callable[[Station], object]) -> None:
        """Have `greet` called once for each further place, to add it to the `places` of tasks."""
        self._greeting = greet, set(known)

    def recruit(self) -> None:
        """It waits for the network, so it has a thread of its own."""
        with self._recruiting:
            self.stations += self._newcomers() if self._newcomers else ()
            if self._greeting is None:
                return
            greet, known = self._greeting
            for station in self.stations:
                if station.place not in known:
                    known.add(station.place)
                    greet(station)

    def stop(self) -> None:
        for station in self.stations:
            station.stop()

    def run(
        self,
        tasks: Sequence[Task[T]],
        on_result: Callable[[int, T | ZooError], object] = lambda *_: None,
    ) -> list[T | ZooError]:
        """A task that fails has its error for a result. `on_result` runs in the caller's thread."""
        if self.remote or min(self.jobs, len(tasks)) > 1:
            return _Round(self, tasks).run(on_result)
        results = []
        for number, task in enumerate(tasks):
            results.append(result := _attempt(task, self.stations[0]))
            on_result(number, result)
        return results


@contextmanager
def team_for(workspace: Workspace, jobs: int | None, cluster: str | None) -> Iterator[Team]:
    """Without `jobs`, one task runs at a time here, or one on each thread of a cluster."""
    if jobs is not None and not (isinstance(jobs, int) and 1 <= jobs <= MOST_JOBS):
        raise UsageError(f"the number of jobs is {jobs}", f"give one from 1 to {MOST_JOBS}")
    discover()  # Once, and not in each thread.
    with ExitStack() as stack:
        if cluster is None:
            team = Team([Station(workspace) for _ in range(jobs or 1)], jobs)
        else:
            from zoo._jobs.cluster import Cluster

            connection = stack.enter_context(closing(Cluster(workspace, cluster)))
            team = Team(connection.first_stations(), jobs, connection.later_stations)
        stack.callback(team.stop)
        yield team


def _attempt(task: Task[T], station: Station) -> T | ZooError:
    try:
        return task.work(station)
    except ZooError as error:
        return error
    except OSError as error:
        return from_os_error(error)
    except Exception as error:
        if os.environ.get("ZOO_DEBUG"):
            print_traceback()
        return ZooError(f"{task.name}: {type(error).__name__}: {error}", BUG_HINT)


class _Round(Generic[T]):
    """Each running task has a thread. All else, events too, happens in the caller's."""

    def __init__(self, team: Team, tasks: Sequence[Task[T]]) -> None:
        self._team, self._tasks = team, tasks
        self._waiting = list(range(len(tasks)))
        self._running: dict[int, tuple[Station, threading.Thread]] = {}
        self._results: dict[int, T | ZooError] = {}
        self._refusals: list[dict[str, Unsuited]] = [{} for _ in tasks]
        self._news: queue.SimpleQueue[Event | tuple[int, T | ZooError] | None] = queue.SimpleQueue()
        self._over = threading.Event()
        self._after: list[set[int]] = []
        last: dict[Hashable, int] = {}
        for number, task in enumerate(tasks):
            self._after.append({last[thing] for thing in task.touches if thing in last})
            last |= dict.fromkeys(task.touches, number)

    def run(self, on_result: Callable[[int, T | ZooError], object]) -> list[T | ZooError]:
        if self._team.remote:
            threading.Thread(target=self._recruit, daemon=True).start()
        try:
            for number in range(len(self._tasks)):
                self._start_what_can_run()
                while number not in self._results:
                    if isinstance(news := self._news.get(), Event):
                        emit(news)
                        continue
                    if news is not None:
                        self._finish(*news)
                    self._start_what_can_run()
                on_result(number, self._results[number])
        finally:
            self._over.set()
            self._stop()
        return [self._results[number] for number in range(len(self._tasks))]

    def _recruit(self) -> None:
        def tell(event: Event) -> None:
            if event.kind != "progress":
                self._news.put(event)

        with suppress(Stopped), listening(tell):
            while not self._over.wait(_SECONDS_BETWEEN_LOOKS):
                # Of a cluster that is in trouble, the tasks under way will tell.
                with suppress(Exception):
                    if self._waiting:
                        self._team.recruit()
                        self._news.put(None)

    def _start_what_can_run(self) -> None:
        team = self._team
        for number in list(self._waiting):
            if len(self._running) >= team.jobs:
                return
            if not self._after[number] <= self._results.keys():
                continue
            places, refusals = self._tasks[number].places, self._refusals[number]
            own = [s for s in team.stations if places is None or s.place in places]
            able = [s for s in own if s.place not in refusals and s.place not in team.lost]
            busy = [station for station, _ in self._running.values()]
            if not able or sum(isinstance(r, Lost) for r in refusals.values()) >= _MOST_LOSSES:
                reasons = [*refusals.values(), *(team.lost.get(s.place) for s in own)]
                reason = next(filter(None, sorted(reasons, key=lambda r: not isinstance(r, Lost))))
                self._results[number] = ZooError(reason.message, reason.hint)
            elif station := next((s for s in able if s not in busy), None):
                thread = threading.Thread(target=self._work, args=(number, station), daemon=True)
                thread.start()
                self._running[number] = station, thread
            else:
                continue
            self._waiting.remove(number)

    def _work(self, number: int, station: Station) -> None:
        task = self._tasks[number]
        with suppress(Stopped), listening(lambda event: self._news.put(event._replace(job=number))):
            try:
                result = _attempt(task, station)
            except SystemExit as error:  # As a source plugin may raise.
                result = ZooError(f"{task.name}: a plugin exited with {error.code}", BUG_HINT)
            self._news.put((number, result))

    def _finish(self, number: int, result: T | ZooError) -> None:
        station, _ = self._running.pop(number)
        emit(Event("finished", f"finished {self._tasks[number].name}", job=number))
        if not isinstance(result, Unsuited):
            self._results[number] = result
            return
        if isinstance(result, Lost) and station.place not in self._team.lost:
            self._team.lost[station.place] = result
            warn(result.message)
        self._refusals[number][station.place] = result
        self._waiting = sorted([*self._waiting, number])

    def _stop(self) -> None:
        """Again and again, since a thread may just have been starting a process."""
        deadline = time.monotonic() + _SECONDS_TO_STOP
        while alive := [pair for pair in self._running.values() if pair[1].is_alive()]:
            for station, _ in alive:
                station.stop()
            if time.monotonic() > deadline:
                return
            alive[0][1].join(0.05)
