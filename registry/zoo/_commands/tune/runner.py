"""Building the forms of a model, and measuring each."""

import math
import pickle
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from zoo._base.errors import Unavailable, VerificationError, ZooError
from zoo._base.events import Event, current_listener, listening, progress, warn
from zoo._commands.tune.forms import IDLE, Forms, NothingNew, Passes
from zoo._commands.tune.trials import HOPELESS, Trial
from zoo._plugins.choice import choose
from zoo._store.record import Record
from zoo._store.workspace import Workspace
from zoo._timing.race import Contender, Timing, race
from zoo._timing.schedule import Schedule
from zoo._timing.sizes import steps_for
from zoo._types.model import DEFAULT_BACKEND, DEFAULT_TIMEOUT
from zoo._types.results import Status, TuneOutcome
from zoo._types.specs import BackendSpec, PassSpec
from zoo._verify.floors import Floors
from zoo._verify.observation import Observed
from zoo._verify.variants import run_items, run_samples, sample_parent
from zoo._worker.worker import Worker, WorkerDied

_SHORT_TRIAL = Schedule(rounds=3, turn=0.1, warm_up=0.5)
_FINAL_RACE = Schedule(rounds=16, turn=0.1, warm_up=1.0, budget=4.0)
_ROUNDS_IF_DECIDED = 5
_STEADY = 1.3
_EXACT = 1 - 1e-6
_ROUNDS_UNWANTED = "it lowers the precision, and the floor is 1"
_ROUNDS_UNMEASURED = "it lowers the precision, and without --data nothing real can measure that"
_PATIENCE_SECONDS, _PATIENCE_TRIALS = 60, 20


class TrialRunner:
    """One candidate is in memory at a time, until the final race."""

    def __init__(
        self,
        workspace: Workspace,
        worker: Worker,
        parent: Record,
        dims: Mapping[str, int],
        floors: Floors,
        folder: Path,
        *,
        exact: bool = False,
    ) -> None:
        self._workspace, self._worker, self._dims = workspace, worker, dims
        self._parent, self._floors = parent.model, floors
        cases, data = Path(parent.cases) if parent.cases else None, workspace.data_for(parent.entry)
        self._forms = Forms(worker, parent, data, folder)
        self._done: dict[tuple[Passes, str], Trial] = {}
        self.unbuilt: dict[Passes, Trial] = {}
        self.steps = steps_for(parent.model.graphs, dims)
        with worker:
            self._samples = sample_parent(worker, parent.model, folder / "samples", cases, data)
        unmeasured = _ROUNDS_UNMEASURED if self._samples.observed is None else None
        self.against_rounding = _ROUNDS_UNWANTED if exact else unmeasured
        """Why no lower precision is tried, if none is. Only real items can tell what one costs."""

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
                    self._forms.get(passes)
            except ZooError as error:
                self.unbuilt[passes] = failed(Trial(passes, None), error)
        return passes not in self.unbuilt

    def chain(self, passes: Passes) -> Passes:
        with suppress(ZooError), _one_step(f"running the passes {' + '.join(passes)}"):
            built = self._forms.build(passes)
            for text in (text for text in passes if text not in built):
                self.unbuilt.setdefault((text,), Trial((text,), None, fault="skipped", detail=IDLE))
            return built
        built = ()
        for text in passes:  # One at a time, to find the one at fault.
            built = (*built, text) if self.can_build((*built, text)) else built
        return built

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
            best, *others = sorted(trial.seconds for trial in trials)
            is_decided = all(seconds > _STEADY * best for seconds in others)
            schedule = (
                replace(_FINAL_RACE, rounds=_ROUNDS_IF_DECIDED) if is_decided else _FINAL_RACE
            )
            timings = race(self._workspace, contenders, self._dims, schedule)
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
            schedule = replace(_SHORT_TRIAL, hopeless=HOPELESS * bar)
            trial = _timed(trial, race(self._workspace, [contender], self._dims, schedule)[0])
            if not trial.holds:
                return trial
            if trial.seconds > bar:
                return replace(trial, fault="slower")
            if trial.key == ((), DEFAULT_BACKEND):  # The samples hold this one's own outputs.
                return replace(trial, cosine=1.0)
            with self._worker as worker:
                return self._measured(worker, trial, contender)
        except ZooError as error:
            return failed(trial, error)

    def _measured(self, worker: Worker, trial: Trial, contender: Contender) -> Trial:
        samples, backend, floors = self._samples, contender.backend, self._floors
        if samples.observed and (spent := self._forms.get(trial.passes).spent):
            left = worker.call("leaving out what calibrated", without, samples.observed, spent)
            samples = replace(samples, observed=left)
        outcome = run_samples(worker, samples, contender.graphs, backend, floors)
        if outcome.accuracy is not None:
            trial = replace(trial, cosine=outcome.accuracy.cosine)
        # A backend may round without saying so.
        if outcome.matched and (trial.lossy or (trial.cosine or 0) < _EXACT):
            if self.against_rounding:
                return replace(trial, fault="skipped", detail=self.against_rounding)
            model = structs.replace(self._parent, graphs=tuple(contender.graphs))
            outcome = run_items(worker, samples, model, backend, floors, outcome)
            trial = replace(trial, accuracy=outcome.accuracy)
        # A flaw may also be a NaN, or a wrong scale that a cosine cannot see.
        if trial.accuracy and (trial.measured or 1) < trial.accuracy.floor and not outcome.matched:
            return replace(trial, fault="below_floor")
        return _with_status(trial, outcome.status, outcome.detail)

    def _contender(self, trial: Trial) -> Contender:
        backend = choose(BackendSpec, str(trial.backend))
        graphs = self._forms.get(trial.passes).graphs
        return Contender(str(trial), graphs, backend, steps=self.steps)


def without(observed: Observed, spent: frozenset[str]) -> Observed:
    """Runs in a worker. The parent's answers to the other items, with no need to run it again."""
    path, count = observed.path.with_suffix(".unspent"), 0
    with path.open("wb") as file:
        for seen in (seen for seen in observed.read() if seen.datum.place not in spent):
            pickle.dump(seen, file)
            count += 1
    some = f"{count} of " * (count < observed.count)
    return replace(observed, path=path, count=count, description=some + observed.description)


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
