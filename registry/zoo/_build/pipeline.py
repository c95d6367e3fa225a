"""One import: reuse what the store has, and build only what it lacks."""

from contextlib import closing
from dataclasses import replace
from msgspec.structs import replace as replace_fields
from zoo._build.built import as_built
from zoo._build.resolved import Resolved
from zoo._build.resolved import resolved_of
from zoo._base.errors import VerificationError
from zoo._base.errors import ZooError
from zoo._base.events import note
from zoo._build import lock_checks
from zoo._build.construction import Construction
from zoo._build.devices import is_verified_on
from zoo._build.drafts import record_of
from zoo._build.drafts import with_proof
from zoo._build.job import Job
from zoo._build.job import job_of_record
from zoo._build.policy import Policy
from zoo._build.recipes import recipe_of
from zoo._build.recipes import stored_build
from zoo._store.integrity import changed_file
from zoo._store.ownership import entry_behind
from zoo._store.record import Record
from zoo._store.workspace import Workspace





def import_job(workspace: Workspace, job: Job, policy: Policy) -> Record:
    job = job.afresh() if policy.force else job
    floor = job.floor if policy.floor is None else policy.floor
    job = replace(job, floor=floor, backend=policy.backend or job.backend)
    with closing(Import(workspace, job, policy)) as work:
        return work.run()


def prove_stored(workspace: Workspace, job: Job, record: Record) -> Record:
    """Check a stored model against whatever references have come to hand since."""
    if record.model.verification.status == "unverified" and job.rounding() and job.parent:
        parent = workspace.store.readable(job.parent)
        if parent and parent.recipe.files == record.recipe.files and job.continues(parent.entry):
            job = replace(job, stored_parent=prove_parent(workspace, parent))
    with closing(Import(workspace, job, Policy())) as work:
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


class Import(Construction):
    def run(self) -> Record:
        job = self.job
        self.pin = lock_checks.pin_for(job, locked=self.policy.locked)
        if job.source.location.remote:
            self._check_the_name_is_free(None)
        if (parent := job.stored_parent) is not None:
            if changed_file(parent) is None and (
                self.pin is None or lock_checks.pins_files_of(self.pin, parent)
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

    def _reuse_by_the_lock(self) -> Record | None:
        """The lock says what the source holds, so this needs no worker, network or importer."""
        if self.pin is None or self.policy.force:
            return None
        resolved = lock_checks.resolved_by(self.pin)
        stored = stored_build(self.store, self.job.name, recipe_of(self.job, resolved))
        if stored is None or not lock_checks.local_files_match(self.job, self.pin):
            return None
        self._check_the_name_is_free(resolved)
        return self._reuse(stored, resolved)

    def _reuse_or_build(self, resolved: Resolved) -> Record:
        self._check_the_name_is_free(resolved)
        recipe = recipe_of(self.job, resolved)
        stored = None if self.policy.force else stored_build(self.store, self.job.name, recipe)
        return (stored and self._reuse(stored, resolved)) or self._build(resolved)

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
            if (
                replace_fields(record, project=stored.project, entry_stamp=stored.entry_stamp)
                != stored
            ):
                return self._publish(record)
            self._require_proof(stored)
            if self.store.claimed(stored) != stored and self.store.is_writable():
                stored = self.store.publish(stored)
            note(f"{self.job.name} is already imported and up to date")
            return stored
        # Pins and passes are checked through the graph before them, which the store does not keep.
        is_rewritten = stored.recipe.dims or stored.recipe.passes or self._demanded
        if is_rewritten or not (proven or evidence or self.source):
            return None
        self._inherit_cases(stored, evidence)
        return self._publish(self._judged(self.job, draft, stored.model.graphs, evidence))

    def _check_the_name_is_free(self, resolved: Resolved | None) -> None:
        """An entry's name is its own, and a local model that has only moved is still the same."""
        if self.policy.force or (stored := self.store.get(self.job.name)) is None:
            return
        if entry_behind(self.workspace.project, self.job.name) and self.job.listed:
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
