"""One import: reuse what the store has, or else build, check and publish."""

import shutil
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from msgspec import structs

from zoo._catalog.lock import LockedValues, Pin, values_for
from zoo._errors import VerificationError, ZooError
from zoo._events import note
from zoo._importing import pinning
from zoo._importing.built import Built, as_built
from zoo._importing.job import Job
from zoo._importing.recipes import Resolved, recipe_of, resolved_of, stored_build
from zoo._importing.source_worker import SourceWorker
from zoo._model import Model, Verification
from zoo._store.integrity import digest_of
from zoo._store.record import Record
from zoo._verification.bundle_files import given_bundle
from zoo._verification.evidence import Evidence
from zoo._workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class Policy:
    verify: bool = True
    force: bool = False
    locked: bool = False


def import_job(workspace: Workspace, job: Job, policy: Policy) -> Record:
    with closing(_Import(workspace, job, policy)) as work:
        return work.run()


def prove_stored(workspace: Workspace, job: Job, record: Record) -> Record:
    """Check a stored model against whatever references have come to hand since."""
    with closing(_Import(workspace, job, Policy())) as work:
        return work.prove(record)


class _Import:
    def __init__(self, workspace: Workspace, job: Job, policy: Policy) -> None:
        self.workspace, self.store = workspace, workspace.store
        self.job, self.policy = job, policy
        self.workers, self.folders = ExitStack(), ExitStack()
        self.bundle = tuple(given_bundle(Path(job.entry.bundle))) if job.entry.bundle else ()
        self.pin: Pin | None = None
        self.source: SourceWorker | None = None

    def run(self) -> Record:
        job = self.job
        self.pin = pinning.pin_for(job, locked=self.policy.locked)
        if job.source.location.remote:
            self._check_the_name_is_free(None)
        if job.stored_parent is not None:
            return self._from(resolved_of(job.stored_parent))
        if self.pin is not None and not self.policy.force:
            resolved = pinning.resolved_by(self.pin)
            stored = stored_build(self.store, job.name, recipe_of(job, resolved))
            if stored is not None and pinning.local_files_match(job, self.pin):
                self._check_the_name_is_free(resolved)
                if (record := self._reuse(stored, resolved)) is not None:
                    return record
        return self._from(self._read_source())

    def prove(self, record: Record) -> Record:
        resolved = resolved_of(record)
        if (proved := self._reuse(record, resolved)) is not None:
            return proved
        if self.job.source.location.remote:
            self.job = replace(self.job, source=self.job.source.at(record.model.revision))
        if (found := self._read_source()).files != resolved.files:
            raise ZooError(f"{record.model.source} has changed since the import", "import it again")
        return self._reuse(record, found) or self._build(found)

    def close(self) -> None:
        # Workers go first, or one might write into a folder that is being removed.
        with self.folders:
            self.workers.close()

    def _from(self, resolved: Resolved) -> Record:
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
        evidence = self._evidence(resolved)
        proven = stored.model.verification.status != "unverified"
        if not self.policy.verify or (proven and evidence.digests() <= set(stored.evidence)):
            record = self._record(resolved, as_built(stored), stored.model.verification)
            record = structs.replace(
                record, recipe=stored.recipe, cases=stored.cases, evidence=stored.evidence
            )
            if record == stored:
                note(f"{self.job.name} is already imported and up to date")
                self._require_proof(record)
                return stored
            return self._publish(record)
        # Pins and passes are checked through the graph before them, which the store does not keep.
        if stored.recipe.dims or stored.recipe.passes or not (proven or evidence or self.source):
            return None
        if stored.cases is not None:
            self._inherit_cases(stored, evidence)
        return self._judge_and_publish(resolved, as_built(stored))

    def _build(self, resolved: Resolved) -> Record:
        entry, parent = self.job.entry, self.job.stored_parent
        folder = self._staging / "model"
        if self.source is not None:
            keep_base = self.policy.verify and (entry.dims or entry.passes)
            base = self._staging / "base" if keep_base else None
            built = self.source.convert(folder, base, entry.dims, self.job.passes())
        else:
            assert parent is not None
            dims = {dim: size for dim, size in entry.dims.items() if dim not in parent.entry.dims}
            passes = self.job.passes()[len(parent.entry.passes) :]
            with self.workspace.worker() as worker:
                built = worker.call(
                    "running the passes",
                    "zoo._importing.deriving:derive",
                    parent,
                    folder,
                    dims,
                    passes,
                )
            if parent.cases is not None:
                self._inherit_cases(parent, self._evidence(resolved))
        if self.policy.verify:
            return self._judge_and_publish(resolved, built)
        skipped = Verification(
            "unverified",
            detail="it was imported with --no-verify",
            hint=f"run `zoo verify {self.job.name}`",
        )
        return self._publish(self._record(resolved, built, skipped))

    def _judge_and_publish(self, resolved: Resolved, built: Built) -> Record:
        from zoo._verification.verdict import Subject, judge

        evidence = given = self._evidence(resolved)
        cases, pins = self._staging / "cases", self.job.pins()
        add_original = None
        if self.source is not None:
            evidence = replace(evidence, bundle=evidence.bundle or self.source.bundle())
            if not cases.exists() and self.source.has_original():
                add_original = partial(self.source.add_original, cases, built.base, pins)
        subject = Subject(
            name=self.job.name,
            graphs=built.graphs,
            base=built.base,
            cases=cases,
            pins=pins,
            evidence=evidence,
            already_onnx=built.already_onnx,
            add_original=add_original,
        )
        with self.workspace.worker() as worker:
            verification = judge(worker, subject)
        record = self._record(resolved, built, verification)
        if verification.status != "unverified":
            digests = tuple(sorted(given.digests()))
            record = structs.replace(record, cases=str(cases), evidence=digests)
        return self._publish(record)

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

        assert record.cases is not None
        fresh = {"bundle": evidence.bundle, "lock": evidence.locked, "published": evidence.expect}
        cases = Path(shutil.copytree(record.cases, self._staging / "cases"))
        keep_cases(cases, lambda case: not fresh.get(case.origin))

    def _record(self, resolved: Resolved, built: Built, verification: Verification) -> Record:
        job = self.job
        model = Model(
            name=job.name,
            source=job.entry.source,
            revision=resolved.revision,
            importer=resolved.importer,
            task=resolved.task,
            verification=verification,
            graphs=built.graphs,
            path=str(Path(built.graphs[0].path).parent),
            digest=digest_of(built.contents),
            size=sum(file.size for file in built.contents.values()),
            labels=built.labels,
            parent=job.parent,
            passes=job.entry.passes,
            repairs=built.repairs,
            notes=built.notes,
        )
        return Record(
            model=model,
            recipe=recipe_of(job, resolved),
            contents=built.contents,
            model_files=resolved.model_files,
            already_onnx=built.already_onnx,
            entry=job.entry,
            spelling=job.spelling,
        )

    def _publish(self, record: Record) -> Record:
        self._require_proof(record)
        return self.store.publish(record)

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

    @cached_property
    def _staging(self) -> Path:
        return self.folders.enter_context(self.store.staging())
