"""Making a job's model afresh: convert or derive it, judge it, and publish it."""

import time
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from msgspec import structs
from zoo._catalog.lock import LockedValues
from zoo._catalog.lock import Pin
from zoo._catalog.lock import values_for
from zoo._types.specs import BackendSpec
from zoo._build.built import Built
from zoo._build.resolved import Resolved
from zoo._build.source_worker import SourceWorker
from zoo._base.errors import SPACE_HINT
from zoo._base.errors import VerificationError
from zoo._base.errors import ZooError
from zoo._base.errors import tells_of_a_full_disk
from zoo._base.errors import tells_of_a_kill
from zoo._plugins.choice import Choice
from zoo._plugins.choice import choose
from zoo._build import lock_checks
from zoo._build.drafts import record_of
from zoo._build.drafts import with_proof
from zoo._build.job import Job
from zoo._build.policy import Policy
from zoo._build.recipes import recipe_of
from zoo._build.recipes import starting_point
from zoo._types.model import GraphInfo
from zoo._base.scratch import copy_folder
from zoo._store.disk import flush_ahead
from zoo._store.record import Record
from zoo._store.source_files import remember_source
from zoo._verify.bundle_files import given_bundle
from zoo._store.cases import Evidence
from zoo._store.workspace import Workspace





class Construction:
    def __init__(self, workspace: Workspace, job: Job, policy: Policy) -> None:
        self.workspace, self.store = workspace, workspace.store
        self.job, self.policy = replace(job, stored_parent=starting_point(self.store, job)), policy
        self.workers, self.folders = ExitStack(), ExitStack()
        self.bundle = tuple(given_bundle(Path(job.entry.bundle))) if job.entry.bundle else ()
        self.began = time.time_ns()
        self.pin: Pin | None = None
        self.source: SourceWorker | None = None

    def close(self) -> None:
        # Workers go first, or one might write into a folder that is being removed.
        with self.folders:
            self.workers.close()

    def _read_source(self) -> Resolved:
        job = self.job
        job.passes()  # A misspelt pass is refused before anything is downloaded.
        worker = self.workers.enter_context(self.workspace.worker("converting"))
        self.source = SourceWorker(worker, job.entry, *lock_checks.pinned_sources(job, self.pin))
        resolved = self.source.resolve()
        if self.pin is not None:
            lock_checks.check_files(job, self.pin, resolved, locked=self.policy.locked)
        return resolved

    def _build(self, resolved: Resolved) -> Record:
        job = self.job
        job.passes()
        if not self.policy.verify or not (job.rounding() or self._demanded):
            return self._publish(self._exact(job, resolved))
        from zoo._build.approximating import Assessment

        start = self._before_rounding(resolved) if job.rounding() else self._exact(job, resolved)
        with self.workspace.worker() as worker:
            assessment = Assessment(worker, job, self._staging / "samples", self._demanded)
            if job.rounding():
                built = self._derive(job, start, "rounded")
                draft = record_of(job, resolved, built, recipe_of(job, resolved))
                flush_ahead(Path(draft.model.path))
                record = assessment.of_variant(draft, start)
            else:
                record = assessment.of_exact(start)
        return self._publish(record)  # Windows renames no folder whose weights a worker maps.

    def _before_rounding(self, resolved: Resolved) -> Record:
        """What the first precision pass is given, proven as any import is."""
        job, parent = self.job, self.job.stored_parent
        exact = replace(job, entry=structs.replace(job.entry, passes=job.exact_passes()))
        if parent is None:
            return self._exact(exact, resolved)
        to_run = len(exact.entry.passes) - len(parent.entry.passes)
        met = self._evidence(resolved).digests() <= set(parent.evidence)
        if to_run < 0 or (not to_run and met and parent.entry.dims == job.entry.dims):
            return parent
        record = self._exact(exact, resolved)
        return structs.replace(record, evidence=tuple(sorted({*record.evidence, *parent.evidence})))

    def _exact(self, job: Job, resolved: Resolved) -> Record:
        evidence = self._evidence(resolved)
        if job.stored_parent is not None:
            built = self._derive(job, job.stored_parent, "model")
            self._inherit_cases(job.stored_parent, evidence)
        else:
            assert self.source is not None
            keep_base = self.policy.verify and (job.entry.dims or job.entry.passes)
            base = self._staging / "base" if keep_base else None
            built = self.source.convert(self._staging / "model", base, job.entry.dims, job.passes())
        draft = record_of(job, resolved, built, recipe_of(job, resolved))
        if not self.job.rounding():
            flush_ahead(Path(draft.model.path))
        return self._judged(job, draft, built.base, evidence) if self.policy.verify else draft

    def _derive(self, job: Job, parent: Record, folder: str) -> Built:
        from zoo._build.deriving import derive

        dims = {d: size for d, size in job.entry.dims.items() if d not in parent.entry.dims}
        passes = job.passes()[len(parent.entry.passes) :]
        with self.workspace.worker() as worker:
            return worker.call(
                "running the passes",
                derive,
                parent,
                self._staging / folder,
                dims,
                passes,
            )

    def _judged(
        self, job: Job, draft: Record, base: tuple[GraphInfo, ...], given: Evidence
    ) -> Record:
        from zoo._verify.verdict import Subject
        from zoo._verify.verdict import judge

        evidence, add_original = given, None
        cases, pins = self._staging / "cases", job.pins()
        if self.source is not None:
            evidence = replace(given, bundle=given.bundle or self.source.bundle())
            if not cases.exists() and self.source.has_original():
                add_original = partial(self.source.add_original, cases, base, pins)
        subject = Subject(
            name=self.job.name,
            graphs=draft.model.graphs,
            base=base,
            cases=cases,
            pins=pins,
            evidence=evidence,
            already_onnx=draft.already_onnx,
            add_original=add_original,
        )
        with self.workspace.worker() as worker:
            try:
                verification = judge(worker, subject)
            except VerificationError as error:
                # A bundle may feed an input whose default a repair has made a constant.
                repairs = "; ".join(draft.model.repairs)
                hint = f"{error.hint} (it was repaired: {repairs})" if repairs else error.hint
                raise VerificationError(error.message, hint) from None
        if verification.status == "unverified":
            return with_proof(draft, verification)
        return with_proof(draft, verification, str(cases), tuple(sorted(given.digests())))

    def _evidence(self, resolved: Resolved) -> Evidence:
        if (
            (pin := self.pin)
            and pin.values
            and not lock_checks.differing_files(pin, resolved.files)
        ):
            locked: LockedValues | None = pin.values
        else:
            locked = values_for(self.workspace.pins(), resolved.model_hashes(), resolved.task)
        if self.job.stored_parent is not None and self.job.stored_parent.cases:
            return Evidence(bundle=self.bundle)  # The rest is among the parent's cases.
        return Evidence(bundle=self.bundle, locked=locked, expect=self.job.entry.expect)

    def _inherit_cases(self, record: Record, evidence: Evidence) -> None:
        """Start from a stored model's cases, but for those that the evidence brings afresh."""
        from zoo._store.cases import keep_cases

        if record.cases is None:
            return
        fresh = {"bundle": evidence.bundle, "lock": evidence.locked, "published": evidence.expect}
        cases = copy_folder(record.cases, self._staging / "cases")
        keep_cases(cases, lambda case: not fresh.get(case.origin))

    def _publish(self, record: Record) -> Record:
        self._require_a_fair_trial(record)
        self._require_proof(record)
        if self.source is not None:
            remember_source(self.store, record, self.began)
        return self.store.publish(record)

    def _require_a_fair_trial(self, record: Record) -> None:
        """Trouble on this machine must not cost a name its proven model."""
        name, verification = self.job.name, record.model.verification
        if verification.status != "unverified":
            return
        message = f"{name} could not be checked: {verification.detail}"
        if tells_of_a_full_disk(message):
            raise ZooError(message, SPACE_HINT)
        old = self.store.readable(name) if tells_of_a_kill(message) else None
        if old is not None and old.model.verification.status != "unverified":
            raise ZooError(message, "the stored model is kept: try again, or give --no-verify")

    def _require_proof(self, record: Record) -> None:
        verification = record.model.verification
        if self.policy.locked and verification.status == "unverified":
            raise VerificationError(
                f"{self.job.name} is not verified, which --locked requires: {verification.detail}",
                verification.hint,
            )

    @property
    def _demanded(self) -> tuple[Choice[BackendSpec], ...]:
        backend = self.job.backend
        return (choose(BackendSpec, backend),) if backend else self.policy.device_backends

    @cached_property
    def _staging(self) -> Path:
        return self.folders.enter_context(self.store.staging())
