"""The verdict on a build that rounds, or that is meant for one backend or device."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from zoo._base.errors import VerificationError, ZooError
from zoo._base.events import progress
from zoo._base.scratch import copy_folder
from zoo._build.job import Job
from zoo._build.verify import with_proof, without_proof
from zoo._plugins.choice import Choice, choose
from zoo._store.cases import Approximation, CaseInfo, approximate_cases, keep_cases, read_index
from zoo._store.record import Record
from zoo._types.model import (
    DEFAULT_BACKEND,
    REFERENCE_BACKEND,
    Model,
    proving_backend,
)
from zoo._types.specs import BackendSpec
from zoo._verify.check import Outcome, check
from zoo._verify.floors import floor_of
from zoo._verify.variants import (
    ParentSamples,
    pinned,
    run_samples,
    sample_parent,
    verdict_by_accuracy,
)
from zoo._verify.verdict import failure
from zoo._worker.worker import Worker

_HALVES = ("float16", "bfloat16")


@dataclass(frozen=True)
class PrecisionCheck:
    """The last step of a build that rounds, or that names its backend or device."""

    worker: Worker
    job: Job
    folder: Path
    """For the samples."""
    demanded: Sequence[Choice[BackendSpec]]
    """The job's backend, or those of its device. With none, whichever runs it will do."""

    def of_variant(self, draft: Record, parent: Record) -> Record:
        """`parent` is what the passes of `draft` started from."""
        model, proof = draft.model, parent.model.verification
        floor = self.job.least_cosine()
        assert floor is not None
        try:
            samples = self._samples(parent)
        except ZooError as error:
            if self.demanded:
                raise
            return without_proof(draft, error)
        names = dict.fromkeys([DEFAULT_BACKEND, proving_backend(parent.model), REFERENCE_BACKEND])
        backends = self.demanded or [choose(BackendSpec, name) for name in names]
        backend, outcome = self._measured(samples, model, backends, floor)
        if outcome.accuracy is None:
            obstacle = outcome.as_error()
            obstacle.hint = f"`zoo coverage report {model.name}` names what is in the way"
            return without_proof(draft, obstacle)
        limits = [self._in_true_halves(model, floor) if backend.spec.device == "cpu" else None]
        cases = keep_cases(self.folder, lambda case: not case.transient)
        rule = Approximation(floor=floor, samples=samples.description, errors=outcome.errors)
        approximate_cases(self.folder, rule)
        verdict = verdict_by_accuracy(outcome, cases)
        if proof.status == "unverified":
            verdict = structs.replace(verdict, hint=proof.hint)
            limits.insert(0, f"it is near its parent, which is unverified: {proof.detail}")
        detail = "; ".join(filter(None, [verdict.detail, *limits])) or None
        verdict = structs.replace(verdict, detail=detail)
        proven = with_proof(draft, verdict, str(self.folder), parent.evidence)
        return structs.replace(proven, trouble=parent.trouble)

    def of_exact(self, record: Record) -> Record:
        """A proven float32 build, on the backend or device that it is meant for."""
        model, proof = record.model, record.model.verification
        if self.job.floor is None:
            return self._on_the_device(record)
        parent = self.job.stored_parent or record
        backends = self.demanded or [choose(BackendSpec, proving_backend(model))]
        if record.cases is not None and str(backends[0]) != proving_backend(model):
            folder = Path(record.cases)
            progress(f"checking {model.name} on {backends[0]}")
            there = check(self.worker, backends[0], model.graphs, folder, read_index(folder))
            if there.status == "mismatch":  # The backend rounds, and does not say so.
                variant = self.of_variant(record, parent)
                return structs.replace(variant, evidence=record.evidence)
            if not there.matched:
                raise there.as_error()
            proof = structs.replace(proof, backend=there.backend, max_error=there.max_error)
        _, outcome = self._measured(self._samples(parent), model, backends, self.job.floor)
        verdict = structs.replace(proof, accuracy=outcome.accuracy)
        if outcome.precision is not None and proof.status != "unverified":
            verdict = verdict_by_accuracy(outcome, read_index(self.folder))
        return with_proof(record, verdict, record.cases, record.evidence)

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

    def _samples(self, parent: Record) -> ParentSamples:
        """A parent that is itself a variant hands on the float32 values that it was held to."""
        own = Path(parent.cases) if parent.cases else None
        first = next(iter(read_index(own)), None) if own else None
        if own and first and first.approximation and first.origin == "parent":
            return ParentSamples(copy_folder(own, self.folder), first.approximation.samples)
        model = structs.replace(parent.model, name=self.job.parent or parent.model.name)
        return sample_parent(self.worker, pinned(model, self.job.pins()), self.folder, own)

    def _measured(
        self,
        samples: ParentSamples,
        model: Model,
        backends: Sequence[Choice[BackendSpec]],
        floor: float,
    ) -> tuple[Choice[BackendSpec], Outcome]:
        """On the first backend that runs it. Raises if it is not near enough."""
        refusals = []
        for backend in backends:
            progress(f"measuring {model.name} on {backend}")
            outcome = run_samples(self.worker, samples, model.graphs, backend, floor)
            if outcome.matched:
                return backend, outcome
            if outcome.status == "mismatch" or (outcome.loaded and not self.demanded):
                raise self._failure(outcome)
            refusals.append(outcome)
        if self.demanded:
            raise refusals[0].as_error()
        return backends[0], refusals[0]

    def _in_true_halves(self, model: Model, floor: float) -> str | None:
        """A CPU runtime widens half precision unasked, which hides the overflows of a GPU.

        The evaluator rounds every tensor to its own type. Gives what the proof leaves out.
        """
        halves = [graph for graph in model.graphs if graph.precision in _HALVES]
        if not halves:
            return None
        progress(f"checking that {model.name} stays finite in {halves[0].precision}")
        rule = Approximation(floor=floor, samples="")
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
        return VerificationError(
            f"{self.job.name} failed against its float32 parent on {outcome.backend}{how}: "
            f"{outcome.detail}",
            "; ".join([*self._other_ways(), "--no-verify imports it unchecked"]),
        )

    def _other_ways(self) -> list[str]:
        rounding = self.job.rounding()
        if not rounding:
            return []
        spec = rounding[-1].spec
        others = [shlex.quote(f"{spec.name}:{options}") for options in spec.alternatives]
        ways = [f"try --pass {' or '.join(others)} in its place"] if others else []
        is_coarser = spec.floor < floor_of("float16")
        return [*ways, *["--dtype float16 loses less"] * is_coarser]


def _most_telling(cases: Sequence[CaseInfo]) -> list[CaseInfo]:
    """The evaluator is slow, so it gets the last sample, the largest, and the fully masked one."""
    usual = [case for case in cases if not case.transient]
    largest = max(usual, key=lambda case: math.prod(size or 1 for size in case.dims.values()))
    return [case for case in cases[::-1] if case.transient or case in (usual[-1], largest)]
