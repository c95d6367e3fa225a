"""One import: reuse what the store has, or else build, check and publish."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from msgspec import structs

from zoo._catalog.lock import LockedValues, Pin, values_for
from zoo._contract.specs import BackendSpec
from zoo._errors import (
    SPACE_HINT,
    VerificationError,
    ZooError,
    tells_of_a_full_disk,
    tells_of_a_kill,
)
from zoo._events import note
from zoo._host.targets import Choice, choose
from zoo._importing import pinning
from zoo._importing.built import Built, as_built
from zoo._importing.devices import backends_on, is_verified_on
from zoo._importing.drafts import record_of, with_proof
from zoo._importing.job import Job, job_of_record
from zoo._importing.recipes import Resolved, recipe_of, resolved_of, starting_point, stored_build
from zoo._importing.source_worker import SourceWorker
from zoo._model import GraphInfo
from zoo._scratch import copy_folder
from zoo._store.flushing import flush_ahead
from zoo._store.integrity import changed_file
from zoo._store.record import Record
from zoo._verification.bundle_files import given_bundle
from zoo._verification.evidence import Evidence
from zoo._workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class Policy:
    verify: bool = True
    force: bool = False
    locked: bool = False
    floor: float | None = None
    """The cosine to hold against the parent, in place of its precision's own floor."""
    backend: str | None = None
    """With its options: the model is measured there, and keeps it as `Model.backend`."""
    device: str | None = None
    """Where the model is verified, if not on the CPU."""
    device_backends: tuple[Choice[BackendSpec], ...] = ()
    """Those that work there, which `on_its_device` finds."""


def on_its_device(workspace: Workspace, policy: Policy) -> Policy:
    """Raises, before any work is done, if the device is not on this machine."""
    if policy.device in (None, "cpu"):
        return replace(policy, device=None)
    return replace(policy, device_backends=backends_on(workspace, str(policy.device)))


def import_job(workspace: Workspace, job: Job, policy: Policy) -> Record:
    floor = job.floor if policy.floor is None else policy.floor
    job = replace(job, floor=floor, backend=policy.backend or job.backend)
    with closing(_Import(workspace, job, policy)) as work:
        return work.run()


def prove_stored(workspace: Workspace, job: Job, record: Record) -> Record:
    """Check a stored model against whatever references have come to hand since."""
    if record.model.verification.status == "unverified" and job.rounding() and job.parent:
        parent = workspace.store.readable(job.parent)
        if parent and parent.recipe.files == record.recipe.files and job.continues(parent.entry):
            job = replace(job, stored_parent=prove_parent(workspace, parent))
    with closing(_Import(workspace, job, Policy())) as work:
        return work.prove(record)


def prove_parent(workspace: Workspace, parent: Record) -> Record:
    """An unverified parent gets another try, since its variant can claim no more than it does."""
    if parent.model.verification.status != "unverified":
        return parent
    try:
        return prove_stored(workspace, job_of_record(parent), parent)
    except VerificationError:
        raise
    except ZooError:
        return parent


class _Import:
    def __init__(self, workspace: Workspace, job: Job, policy: Policy) -> None:
        self.workspace, self.store = workspace, workspace.store
        self.job, self.policy = replace(job, stored_parent=starting_point(self.store, job)), policy
        self.workers, self.folders = ExitStack(), ExitStack()
        self.bundle = tuple(given_bundle(Path(job.entry.bundle))) if job.entry.bundle else ()
        self.pin: Pin | None = None
        self.source: SourceWorker | None = None

    def run(self) -> Record:
        job = self.job
        self.pin = pinning.pin_for(job, locked=self.policy.locked)
        if job.source.location.remote:
            self._check_the_name_is_free(None)
        if (parent := job.stored_parent) is not None:
            if changed_file(parent) is None and (
                self.pin is None or pinning.pins_files_of(self.pin, parent)
            ):
                return self._reuse_or_build(resolved_of(parent))
            self.job = replace(job, stored_parent=None)
        return self._reuse_by_the_lock() or self._reuse_or_build(self._read_source())

    def prove(self, record: Record) -> Record:
        resolved = resolved_of(record)
        if (proved := self._reuse(record, resolved)) is not None:
            return proved
        if (parent := self.job.stored_parent) is not None and changed_file(parent) is None:
            return self._build(resolved)
        self.job = replace(self.job, stored_parent=None)
        if self.job.source.location.remote:
            self.job = replace(self.job, source=self.job.source.at(record.model.revision))
        found = self._read_source()
        if (found.files, found.tokenizer_files) != (resolved.files, resolved.tokenizer_files):
            raise ZooError(f"{record.model.source} has changed since the import", "import it again")
        return self._reuse(record, found) or self._build(found)

    def close(self) -> None:
        # Workers go first, or one might write into a folder that is being removed.
        with self.folders:
            self.workers.close()

    def _reuse_by_the_lock(self) -> Record | None:
        """The lock says what the source holds, so this needs no worker, network or importer."""
        if self.pin is None or self.policy.force:
            return None
        resolved = pinning.resolved_by(self.pin)
        stored = stored_build(self.store, self.job.name, recipe_of(self.job, resolved))
        if stored is None or not pinning.local_files_match(self.job, self.pin):
            return None
        self._check_the_name_is_free(resolved)
        return self._reuse(stored, resolved)

    def _reuse_or_build(self, resolved: Resolved) -> Record:
        self._check_the_name_is_free(resolved)
        recipe = recipe_of(self.job, resolved)
        stored = None if self.policy.force else stored_build(self.store, self.job.name, recipe)
        return (stored and self._reuse(stored, resolved)) or self._build(resolved)

    def _read_source(self) -> Resolved:
        job = self.job
        job.passes()  # A misspelt pass is refused before anything is downloaded.
        worker = self.workers.enter_context(self.workspace.worker())
        self.source = SourceWorker(worker, job.entry, *pinning.pinned_sources(job, self.pin))
        resolved = self.source.resolve()
        if self.pin is not None:
            pinning.check_files(job, self.pin, resolved, locked=self.policy.locked)
        return resolved

    def _reuse(self, stored: Record, resolved: Resolved) -> Record | None:
        """The stored build under this job's name. None if its proof needs more than is at hand."""
        if not self._is_held_to_the_same(stored):
            return None
        evidence = self._evidence(resolved)
        draft = record_of(self.job, resolved, as_built(stored), stored.recipe)
        proven = self._is_settled(stored)
        met = evidence.digests() <= set(stored.evidence)
        if not self.policy.verify or (proven and met):
            record = with_proof(draft, stored.model.verification, stored.cases, stored.evidence)
            if proven and not met:  # The old proof says nothing about the new references.
                record = draft
            if record != stored:
                return self._publish(record)
            self._require_proof(stored)
            note(f"{self.job.name} is already imported and up to date")
            return stored
        # Pins and passes are checked through the graph before them, which the store does not keep.
        is_rewritten = stored.recipe.dims or stored.recipe.passes or self._demanded
        if is_rewritten or not (proven or evidence or self.source):
            return None
        self._inherit_cases(stored, evidence)
        return self._publish(self._judged(self.job, draft, stored.model.graphs, evidence))

    def _build(self, resolved: Resolved) -> Record:
        job = self.job
        job.passes()
        if not self.policy.verify or not (job.rounding() or self._demanded):
            return self._publish(self._exact(job, resolved))
        from zoo._importing.approximating import Assessment

        start = self._before_rounding(resolved) if job.rounding() else self._exact(job, resolved)
        with self.workspace.worker() as worker:
            assessment = Assessment(worker, job, self._staging / "samples", self._demanded)
            if not job.rounding():
                return self._publish(assessment.of_exact(start))
            draft = record_of(
                job, resolved, self._derive(job, start, "rounded"), recipe_of(job, resolved)
            )
            flush_ahead(Path(draft.model.path))
            return self._publish(assessment.of_variant(draft, start))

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
        dims = {d: size for d, size in job.entry.dims.items() if d not in parent.entry.dims}
        passes = job.passes()[len(parent.entry.passes) :]
        with self.workspace.worker() as worker:
            built: Built = worker.call(
                "running the passes",
                "zoo._importing.deriving:derive",
                *(parent, self._staging / folder, dims, passes),
            )
        return built

    def _judged(
        self, job: Job, draft: Record, base: tuple[GraphInfo, ...], given: Evidence
    ) -> Record:
        from zoo._verification.verdict import Subject, judge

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
        if self.pin is not None and self.pin.files == resolved.files and self.pin.values:
            locked: LockedValues | None = self.pin.values
        else:
            locked = values_for(self.workspace.pins(), resolved.model_hashes(), resolved.task)
        if self.job.stored_parent is not None and self.job.stored_parent.cases:
            return Evidence(bundle=self.bundle)  # The rest is among the parent's cases.
        return Evidence(bundle=self.bundle, locked=locked, expect=self.job.entry.expect)

    def _inherit_cases(self, record: Record, evidence: Evidence) -> None:
        """Start from a stored model's cases, but for those that the evidence brings afresh."""
        from zoo._verification.case_index import keep_cases

        if record.cases is None:
            return
        fresh = {"bundle": evidence.bundle, "lock": evidence.locked, "published": evidence.expect}
        cases = copy_folder(record.cases, self._staging / "cases")
        keep_cases(cases, lambda case: not fresh.get(case.origin))

    def _publish(self, record: Record) -> Record:
        self._require_a_fair_trial(record)
        self._require_proof(record)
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

    def _check_the_name_is_free(self, resolved: Resolved | None) -> None:
        """A local model that has only moved is still the same model."""
        if self.policy.force or (stored := self.store.get(self.job.name)) is None:
            return
        moved = resolved is not None and stored.recipe.files == resolved.files
        if stored.model.source != self.job.entry.source and not moved:
            raise ZooError(
                f"the name {self.job.name} is taken by a model from {stored.model.source}",
                "choose another with --name, or replace that model with --force",
            )

    def _is_held_to_the_same(self, stored: Record) -> bool:
        """One build may have met another floor, on another backend."""
        model, floor, device = stored.model, self.job.least_cosine(), self.policy.device
        accuracy = model.verification.accuracy
        return (
            model.backend == self.job.backend
            and (accuracy is None or floor in (None, accuracy.floor))
            and (device is None or not self.policy.verify or is_verified_on(model, device))
        )

    def _is_settled(self, stored: Record) -> bool:
        """A measured variant stays unverified for as long as its parent does."""
        proof, parent = stored.model.verification, self.job.stored_parent
        if proof.status != "unverified" or proof.accuracy is None:
            return proof.status != "unverified"
        return parent is None or parent.model.verification.status == "unverified"

    @property
    def _demanded(self) -> tuple[Choice[BackendSpec], ...]:
        backend = self.job.backend
        return (choose(BackendSpec, backend),) if backend else self.policy.device_backends

    @cached_property
    def _staging(self) -> Path:
        return self.folders.enter_context(self.store.staging())
