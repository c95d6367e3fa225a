"""Building, timing and measuring candidates. Whatever goes wrong with one is its result."""

import math
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from zoo._accuracy.yardstick import make_yardstick, run_samples
from zoo._benchmarking.schedule import Schedule
from zoo._benchmarking.timing import Contender, Timing, race
from zoo._contract.specs import BackendSpec, PassSpec
from zoo._defaults import DEFAULT_TIMEOUT
from zoo._errors import Unavailable, VerificationError, ZooError
from zoo._events import Event, current_listener, listening, progress, warn
from zoo._host.targets import choose
from zoo._host.worker import Worker, WorkerDied
from zoo._results import Status, TuneOutcome
from zoo._store.record import Record
from zoo._tuning.forms import Forms, NothingNew, Passes
from zoo._tuning.trial import Trial
from zoo._workspace import Workspace

_SHORT_TRIAL = Schedule(rounds=3, turn=0.1, warm_up=0.5)
_FINAL_RACE = Schedule(rounds=16, turn=0.1, warm_up=1.5, budget=5.0)
_STEADY = 1.3
_PATIENCE_SECONDS, _PATIENCE_TRIALS = 60, 20


class Laboratory:
    """One candidate is in memory at a time, until the final race."""

    def __init__(
        self,
        workspace: Workspace,
        worker: Worker,
        parent: Record,
        dims: Mapping[str, int],
        floor: float,
        folder: Path,
    ) -> None:
        self._workspace, self._worker, self._dims, self._floor = workspace, worker, dims, floor
        self._forms = Forms(worker, parent.model.graphs, folder)
        self._done: dict[tuple[Passes, str], Trial] = {}
        self.unbuilt: dict[Passes, Trial] = {}
        cases = Path(parent.cases) if parent.cases else None
        with worker:
            self._yardstick = make_yardstick(worker, parent.model, folder / "yardstick", cases)

    def baseline(self, backend: str) -> Trial:
        """The parent's own trial, which also shows how long a candidate is worth waiting for."""
        start = time.monotonic()
        trial = self.attempt((), backend, math.inf)
        if trial.holds and self._workspace.timeout == DEFAULT_TIMEOUT:
            patience = _PATIENCE_SECONDS + _PATIENCE_TRIALS * (time.monotonic() - start)
            self._worker.timeout = min(DEFAULT_TIMEOUT, round(patience))
            self._workspace = replace(self._workspace, timeout=self._worker.timeout)
        return trial

    def can_build(self, passes: Passes) -> bool:
        if passes not in self.unbuilt and not self._forms.has(passes):
            try:
                with _one_step(f"running the pass {passes[-1]}"):
                    self._forms.graphs(passes)
            except ZooError as error:
                self.unbuilt[passes] = failed(Trial(passes, None), error)
        return passes not in self.unbuilt

    def keep_only(self, forms: Collection[Passes]) -> None:
        self._forms.keep_only(forms)

    def attempt(self, passes: Passes, backend: str, bar: float) -> Trial:
        if (passes, backend) not in self._done:
            rounds = any(choose(PassSpec, text).spec.kind == "precision" for text in passes)
            trial = Trial(passes, backend, lossy=rounds)
            self._worker.close()
            with _one_step(f"trying {trial}"):
                self._done[passes, backend] = self._tried(trial, bar)
        return self._done[passes, backend]

    def final_race(self, trials: Sequence[Trial]) -> list[Trial]:
        self._worker.close()
        with _one_step(f"racing the best {len(trials)}"):
            contenders = [self._contender(trial) for trial in trials]
            self._worker.close()
            timings = race(self._workspace, contenders, self._dims, _FINAL_RACE)
        raced = [_timed(trial, timing) for trial, timing in zip(trials, timings, strict=True)]
        if (change := drift(trials, raced)) > _STEADY:
            warn(
                f"the machine's speed changed {change:.1f}-fold during the search, so a good "
                "candidate may have been dropped; tune again when it is idle"
            )
        return raced

    def _tried(self, trial: Trial, bar: float) -> Trial:
        try:
            contender = self._contender(trial)
            trial = _timed(trial, race(self._workspace, [contender], self._dims, _SHORT_TRIAL)[0])
            if not trial.holds:
                return trial
            if trial.seconds > bar:
                return replace(trial, fault="slower")
            with self._worker as worker:
                outcome = run_samples(
                    worker, self._yardstick, contender.graphs, contender.backend, self._floor
                )
        except ZooError as error:
            return failed(trial, error)
        if (accuracy := outcome.accuracy) is None:
            return _with_status(trial, outcome.status, outcome.detail)
        trial = replace(trial, cosine=accuracy.cosine)
        if accuracy.flaw is None:
            return _with_status(trial, outcome.status, outcome.detail)
        # A flaw may also be a NaN, or one that a cosine cannot see, such as a wrong scale.
        detail = None if 0 < accuracy.cosine < self._floor else accuracy.flaw
        return replace(trial, fault="below_floor", detail=detail)

    def _contender(self, trial: Trial) -> Contender:
        backend = choose(BackendSpec, str(trial.backend))
        return Contender(str(trial), self._forms.graphs(trial.passes), backend)


def drift(early: Sequence[Trial], late: Sequence[Trial]) -> float:
    """By what factor the same candidates' times differ between two timings."""
    ratios = [b.seconds / a.seconds for a, b in zip(early, late, strict=True) if b.holds]
    return max((max(ratio, 1 / ratio) for ratio in ratios), default=1.0)


def _timed(trial: Trial, timing: Timing) -> Trial:
    trial = replace(trial, timing=timing, lossy=trial.lossy or timing.precision is not None)
    return _with_status(trial, timing.status, timing.detail)


def _with_status(trial: Trial, status: Status, detail: str | None) -> Trial:
    if status == "ok":
        return trial
    if status == "mismatch" or status == "unknown":
        return replace(trial, fault="below_floor", detail=detail)
    return replace(trial, fault=status, detail=detail)


def failed(trial: Trial, error: ZooError) -> Trial:
    if isinstance(error, WorkerDied):
        return replace(trial, fault=error.status, detail=error.cause)
    fault: TuneOutcome = "unavailable" if isinstance(error, Unavailable) else "unsupported"
    if isinstance(error, VerificationError):
        fault = "below_floor"
    elif isinstance(error, NothingNew):
        fault = "skipped"
    return replace(trial, fault=fault, detail=error.message)


def _one_step(step: str) -> AbstractContextManager[None]:
    """Dozens of candidates each have several steps and notes, which would bury the rest."""
    progress(step)
    outer = current_listener()

    def warnings_only(event: Event) -> None:
        if event.kind == "warning":
            outer(event)

    return listening(warnings_only)
