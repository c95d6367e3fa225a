"""An import whose building and checking happen on a cluster's worker.

The caller still reads the lock, the source's listing and its own store, so what is up to date never
leaves it. The worker gets no catalogue and no credentials, and reads only what it was sent.
"""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath, PureWindowsPath
from msgspec import structs
from zoo._base.addresses import is_masked
from zoo._types.sources import FileInfo
from zoo._types.sources import Snapshot
from zoo._types.specs import ImporterSpec
from zoo._build.resolved import Resolved
from zoo._base.errors import ZooError
from zoo._base.events import progress
from zoo._plugins.sources import Located
from zoo._plugins.choice import check_requirements
from zoo._plugins.choice import choose
from zoo._build.construction import Construction
from zoo._build.job import Job
from zoo._build.pipeline import Import
from zoo._build.policy import Policy
from zoo._build.policy import on_its_device
from zoo._jobs.parcels import Contents
from zoo._jobs.parcels import keep_parcel
from zoo._jobs.parcels import relocated
from zoo._jobs.station import Station
from zoo._jobs.station import Unsuited
from zoo._store.integrity import contents_of
from zoo._store.record import Record
from zoo._store.cases import Evidence
from zoo._store.workspace import Workspace





def import_through(station: Station, workspace: Workspace, job: Job, policy: Policy) -> Record:
    if policy.device == "cpu":
        policy = replace(policy, device=None)
    job = replace(job, floor=job.floor if policy.floor is None else policy.floor)
    with closing(_Delegated(workspace, job, policy, station)) as work:
        return work.run()


@dataclass(frozen=True)
class _SentSource(Located):
    """Its location is the caller's, and only names it."""

    root: Path
    names: tuple[str, ...]
    file: str | None
    revision: str | None

    def snapshot(self) -> Snapshot:
        files = {name: FileInfo(size=(self.root / name).stat().st_size) for name in self.names}
        file = self.file if self.file in files else None
        return Snapshot(root=self.root, files=files, revision=self.revision, file=file)


class _Delegated(Import):
    """The caller's half."""

    def __init__(self, workspace: Workspace, job: Job, policy: Policy, station: Station) -> None:
        super().__init__(workspace, job, policy)
        self._station = station
        self._origins: dict[Path, Path] = {}

    def _build(self, resolved: Resolved) -> Record:
        station, name = self._station, self.job.name
        importer = resolved.importer if self.job.stored_parent is None else None
        if lacking := station.call(_lacks, importer, self._bare_job(), self.policy):
            raise Unsuited(f"no worker can import {name}: {lacking.message}", lacking.hint)
        notes = self.source.notes() if self.source and importer else ()
        job, evidence = self._sent_job(resolved), self._sent_evidence(resolved)
        self.workers.close()
        progress(f"importing {name} on {station.place}")
        try:
            record, cases = station.call(_build_here, job, self.policy, resolved, evidence)
        except ZooError as error:
            message = error.message
            for there, here in self._origins.items():
                for kind in (PurePosixPath, PureWindowsPath):
                    message = message.replace(str(kind(there.as_posix())), str(here))
            raise type(error)(message, error.hint) from None
        folder = station.fetch(Path(record.model.path), record.contents, self._staging / "built")
        proof = record.cases and station.fetch(Path(record.cases), cases, self._staging / "proof")
        record = relocated(record, folder, proof or None)
        model = structs.replace(record.model, notes=(*dict.fromkeys(notes + record.model.notes),))
        return self._publish(structs.replace(record, model=model, entry=self.job.entry))

    def _bare_job(self) -> Job:
        job = self.job
        return replace(
            job,
            entry=structs.replace(job.entry, bundle=None),
            source=_without_secrets(job.source),
            tokenizer=job.tokenizer and _without_secrets(job.tokenizer),
            listed=None,
            stored_parent=None,
        )

    def _sent_job(self, resolved: Resolved) -> Job:
        job, bare = self.job, self._bare_job()
        if (parent := job.stored_parent) is not None:
            folder = self._send(Path(parent.model.path), parent.contents)
            cases = self._send(Path(parent.cases)) if parent.cases else None
            return replace(bare, stored_parent=relocated(parent, folder, cases))
        return replace(
            bare,
            source=self._reachable(job.source, resolved.files, resolved.revision),
            tokenizer=job.tokenizer
            and self._reachable(
                job.tokenizer, resolved.tokenizer_files, resolved.tokenizer_revision, tokenizer=True
            ),
        )

    def _reachable(
        self,
        source: Located,
        names: Iterable[str],
        revision: str | None,
        *,
        tokenizer: bool = False,
    ) -> Located:
        """A worker downloads by itself, unless that takes the caller's credentials."""
        location = source.location
        if location.remote and location.address is None and not is_masked(location.source):
            return source.at(revision)
        assert self.source is not None
        root, file = self.source.fetched(names := tuple(names), tokenizer)
        location = _without_secrets(source).location
        return _SentSource(source.plugin, location, self._send(root, names), names, file, revision)

    def _sent_evidence(self, resolved: Resolved) -> Evidence:
        evidence = self._evidence(resolved)
        if not evidence.bundle:
            return evidence
        given = Path(self.job.entry.bundle or "")
        names = [path.relative_to(given.parent).as_posix() for path in evidence.bundle]
        there = self._send(given.parent, names)
        return replace(evidence, bundle=tuple(there / name for name in names))

    def _send(self, folder: Path, names: Iterable[str] | None = None) -> Path:
        self._origins[there := self._station.send(folder, names)] = folder
        return there


def _without_secrets(source: Located) -> Located:
    return Located(source.plugin, replace(source.location, address=None))


def _lacks(station: Station, importer: str | None, job: Job, policy: Policy) -> ZooError | None:
    """Runs on the cluster, before any file is sent."""
    try:
        importers = [choose(ImporterSpec, importer)] if importer else []
        for spec in (*(c.spec for c in importers), *(c.spec for c in job.passes())):
            check_requirements(spec)
        on_its_device(station.workspace, policy)
    except ZooError as error:
        return ZooError(error.message, error.hint)
    return None


def _build_here(
    station: Station, job: Job, policy: Policy, resolved: Resolved, evidence: Evidence
) -> tuple[Record, Contents]:
    """Runs on the cluster. Gives the record, and the files of its cases."""
    policy = on_its_device(station.workspace, policy)
    with closing(_Commissioned(station.workspace, job, policy, evidence)) as work:
        record = work.build(resolved)
        # Coverage will want these very files here.
        folder = keep_parcel(station, Path(record.model.path), record.contents)
        if record.cases is None:
            return relocated(record, folder, None), {}
        contents = contents_of(cases := Path(record.cases))
        return relocated(record, folder, keep_parcel(station, cases, contents)), contents


class _Commissioned(Construction):
    """The worker's half. It names nothing in the worker's own store."""

    def __init__(self, workspace: Workspace, job: Job, policy: Policy, given: Evidence) -> None:
        super().__init__(workspace, replace(job, stored_parent=None), policy)
        self.job, self._given = job, given

    def build(self, resolved: Resolved) -> Record:
        if self.job.stored_parent is None:
            found = self._read_source()
            if (found.files, found.tokenizer_files) != (resolved.files, resolved.tokenizer_files):
                raise ZooError(
                    f"the cluster finds other files in {self.job.entry.source} than this machine",
                    "import it again, or without --cluster",
                )
        return self._build(resolved)

    def _evidence(self, resolved: Resolved) -> Evidence:
        return self._given

    def _publish(self, record: Record) -> Record:
        return record
