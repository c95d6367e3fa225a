"""The verdict on a build that rounds, or that is meant for one backend or device."""

import math
import shlex
import shutil
from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import structs

from zoo._base.errors import VerificationError, ZooError
from zoo._base.events import progress
from zoo._base.scratch import copy_folder
from zoo._build.job import CALIBRATED_PREFIX, DATA_PREFIX, Job, data_digest
from zoo._build.verify import with_proof, without_proof
from zoo._plugins.choice import Choice, choose
from zoo._store.cases import (
    Approximation,
    CaseInfo,
    approximate_cases,
    carrying,
    keep_cases,
    read_index,
)
from zoo._store.record import Record
from zoo._store.workspace import Workspace
from zoo._types.model import (
    DEFAULT_BACKEND,
    REFERENCE_BACKEND,
    Accuracy,
    Model,
    proving_backend,
)
from zoo._types.specs import BackendSpec
from zoo._verify.case_sets import with_pins
from zoo._verify.check import Outcome, check
from zoo._verify.floors import floor_of
from zoo._verify.variants import (
    ParentSamples,
    measure,
    sample_parent,
    verdict_by_accuracy,
)
from zoo._verify.verdict import failure
from zoo._worker.worker import Worker

_HALVES = ("float16", "bfloat16")


class TooCoarse(VerificationError):
    """It runs, and its answers are too far from its parent's."""

    accuracy: Accuracy


@dataclass(frozen=True)
class PrecisionCheck:
    """The last step of a build that rounds, or that names its backend or device."""

    workspace: Workspace
    worker: Worker
    job: Job
    folder: Path
    """For the samples."""
    demanded: Sequence[Choice[BackendSpec]]
    """The job's backend, or those of its device. With none, whichever runs it will do."""
    _last: dict[frozenset[str], ParentSamples] = field(default_factory=dict)
    """What the parent gave for a try that failed, by the items that were left out."""

    def of_variant(self, draft: Record, parent: Record, spent: Set[str] = frozenset()) -> Record:
        """`parent` is what the passes of `draft` started from, and they saw the items `spent`."""
        model, proof = draft.model, parent.model.verification
        try:
            samples = self._last.get(frozenset(spent)) or self._samples(parent, spent)
        except ZooError as error:
            if self.demanded or self._data:
                raise
            return without_proof(draft, error)
        names = dict.fromkeys([DEFAULT_BACKEND, proving_backend(parent.model), REFERENCE_BACKEND])
        backends = self.demanded or [choose(BackendSpec, name) for name in names]
        self._last.clear()
        self._last[frozenset(spent)] = samples
        backend, outcome = self._measured(samples, model, backends)
        self._last.clear()
        if outcome.accuracy is None:
            obstacle = outcome.as_error()
            obstacle.hint = f"`zoo coverage report {model.name}` names what is in the way"
            return without_proof(draft, obstacle)
        limits = [self._in_true_halves(model) if backend.spec.device == "cpu" else None]
        cases = keep_cases(self.folder, lambda case: not case.transient)
        rule = carrying(outcome.accuracy)
        rule = structs.replace(rule, samples=samples.description, errors=outcome.errors)
        approximate_cases(self.folder, rule)
        verdict = verdict_by_accuracy(outcome, cases)
        if proof.status == "unverified":
            verdict = structs.replace(verdict, hint=proof.hint)
            limits.insert(0, f"it is near its parent, which is unverified: {proof.detail}")
        detail = "; ".join(filter(None, [verdict.detail, *limits])) or None
        verdict = structs.replace(verdict, detail=detail, unchecked=proof.unchecked)
        seen = {each for each in draft.evidence if each.startswith(CALIBRATED_PREFIX)}
        if spent and self._data:
            seen.add(CALIBRATED_PREFIX + data_digest(self._data))
        evidence = self._with_data((*{*parent.evidence, *seen},))
        proven = with_proof(draft, verdict, str(self.folder), evidence)
        return structs.replace(proven, trouble=parent.trouble)

    def of_exact(self, record: Record) -> Record:
        """A proven float32 build, on the backend or device that it is meant for."""
        model, proof = record.model, record.model.verification
        if self.job.backend is None:
            return self._on_the_device(record)
        parent = self.job.stored_parent or record
        backends = self.demanded or [choose(BackendSpec, proving_backend(model))]
        if record.cases is not None and str(backends[0]) != proving_backend(model):
            folder = Path(record.cases)
            progress(f"checking {model.name} on {backends[0]}")
            there = check(self.worker, backends[0], model.graphs, folder, read_index(folder))
            if there.status == "mismatch":  # The backend rounds, and does not say so.
                variant = self.of_variant(record, parent)
                return structs.replace(variant, evidence=self._with_data(record.evidence))
            if not there.matched:
                raise there.as_error()
            proof = structs.replace(proof, backend=there.backend, max_error=there.max_error)
        _, outcome = self._measured(self._samples(parent), model, backends)
        verdict = structs.replace(proof, accuracy=outcome.accuracy)
        if outcome.precision is not None and proof.status != "unverified":
            verdict = verdict_by_accuracy(outcome, read_index(self.folder))
        return with_proof(record, verdict, record.cases, self._with_data(record.evidence))

    @property
    def _data(self) -> Path | None:
        return self.workspace.data_for(self.job.entry)

    def _with_data(self, evidence: tuple[str, ...]) -> tuple[str, ...]:
        """The data that only its parent has met says nothing of it."""
        kept = [each for each in evidence if not each.startswith(DATA_PREFIX)]
        return tuple(sorted([*kept, data_digest(self._data)] if self._data else kept))

    def _on_the_device(self, record: Record) -> Record:
        model, proof = record.model, record.model.verification
        if record.cases is None:
            raise VerificationError(
                f"{model.name} has no reference, so nothing can be checked on {self.demanded[0]}",
                "give it one with --bundle, or import it without --device",
            )
        folder, outcomes = Path(record.cases), []
        for backend in self.demanded:
            progress(f"checking {model.name} on {backend}")
            outcomes.append(check(self.worker, backend, model.graphs, folder, read_index(folder)))
            if (outcome := outcomes[-1]).status == "mismatch":
                raise failure(model.name, proof.reference, outcome)
            if outcome.matched:
                detail = "; ".join(filter(None, [proof.detail, outcome.detail])) or None
                verdict = structs.replace(
                    proof, backend=outcome.backend, max_error=outcome.max_error, detail=detail
                )
                return with_proof(record, verdict, record.cases, record.evidence)
        raise outcomes[0].as_error()

    def _samples(self, parent: Record, spent: Set[str] = frozenset()) -> ParentSamples:
        """Of a parent that is itself a variant, they are those of the model that it came from."""
        name = self.job.parent or parent.model.name
        while (rule := _rule_of_variant(parent)) is not None:
            older = self.workspace.store.readable(parent.model.parent or "")
            if older is None or older.recipe.files != parent.recipe.files or older == parent:
                # Only the float32 values that it was held to are left.
                shutil.rmtree(self.folder, ignore_errors=True)
                return ParentSamples(
                    copy_folder(str(parent.cases), self.folder), rule.samples, None
                )
            parent, name = older, older.model.name
        model = with_pins(structs.replace(parent.model, name=name), self.job.pins())
        own = Path(parent.cases) if parent.cases else None
        return sample_parent(self.worker, model, self.folder, own, self._data, spent)

    def _measured(
        self,
        samples: ParentSamples,
        model: Model,
        backends: Sequence[Choice[BackendSpec]],
    ) -> tuple[Choice[BackendSpec], Outcome]:
        """On the first backend that runs it. Raises if it is not near enough."""
        floors, refusals = self.job.floors(), []
        assert floors is not None
        for backend in backends:
            progress(f"measuring {model.name} on {backend}")
            outcome = measure(self.worker, samples, model, backend, floors)
            if outcome.matched:
                return backend, outcome
            if outcome.status == "mismatch" or (outcome.loaded and not self.demanded):
                raise self._failure(outcome)
            refusals.append(outcome)
        if self.demanded:
            raise refusals[0].as_error()
        return backends[0], refusals[0]

    def _in_true_halves(self, model: Model) -> str | None:
        """A CPU runtime widens half precision unasked, which hides the overflows of a GPU.

        The evaluator rounds every tensor to its own type. Gives what the proof leaves out.
        """
        halves = [graph for graph in model.graphs if graph.precision in _HALVES]
        if not halves:
            return None
        progress(f"checking that {model.name} stays finite in {halves[0].precision}")
        rule = Approximation(floor=-1.0, samples="")
        cases = [
            structs.replace(case, approximation=rule, transient=True)
            for graph in halves
            for case in _most_telling([c for c in read_index(self.folder) if c.graph == graph.name])
        ]
        evaluator = choose(BackendSpec, REFERENCE_BACKEND)
        outcome = check(self.worker, evaluator, halves, self.folder, cases)
        if outcome.status == "mismatch":
            raise self._failure(outcome, f" in true {halves[0].precision}")
        widened = f"a CPU may widen {halves[0].precision}, so a GPU's figures can be lower"
        if outcome.matched:
            return f"{widened}; it stays finite with every tensor rounded"
        return f"{widened}, and overflow is unchecked: {outcome.as_error().message}"

    def _failure(self, outcome: Outcome, how: str = "") -> VerificationError:
        error = (TooCoarse if outcome.accuracy and not how else VerificationError)(
            f"{self.job.name} failed against its float32 parent on {outcome.backend}{how}: "
            f"{outcome.detail}",
            "; ".join([*_by_the_figures(outcome.accuracy, self._data), *self._other_ways()]),
        )
        if isinstance(error, TooCoarse) and outcome.accuracy:
            error.accuracy = outcome.accuracy
        return error

    def _other_ways(self) -> list[str]:
        rounding = self.job.rounding()
        if not rounding:
            return ["--no-verify imports it unchecked"]
        spec = rounding[-1].spec
        tried = () if rounding[-1].options else spec.fallbacks
        others = [shlex.quote(f"{spec.name}:{o}") for o in spec.alternatives if o not in tried]
        ways = [f"try --pass {' or '.join(others)} in its place"] if others else []
        is_coarser = spec.floor < floor_of("float16")
        return [
            *ways,
            *["--dtype float16 loses less"] * is_coarser,
            "--no-verify imports it unchecked",
        ]


def _rule_of_variant(record: Record) -> Approximation | None:
    first = next(iter(read_index(Path(record.cases))), None) if record.cases else None
    return first.approximation if first and first.origin == "parent" else None


def _by_the_figures(accuracy: Accuracy | None, data: Path | None) -> list[str]:
    ways = [] if data else ["--data measures it on your own inputs"]
    reached = accuracy and accuracy.measures.get(str(accuracy.measure))
    if accuracy and reached and 0.01 <= reached < accuracy.floor:
        ways.append(f"--floor {math.floor(reached * 100) / 100:g} accepts it as it is")
    return ways


def _most_telling(cases: Sequence[CaseInfo]) -> list[CaseInfo]:
    """The evaluator is slow, so it gets the last sample, the largest, and the fully masked one."""
    usual = [case for case in cases if not case.transient]
    largest = max(usual, key=lambda case: math.prod(size or 1 for size in case.dims.values()))
    return [case for case in cases[::-1] if case.transient or case in (usual[-1], largest)]
