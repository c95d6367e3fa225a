"""Making a model on a cluster's worker.

The caller still reads the lock, the source's listing and its own store, so what is up to date never
leaves it. The worker gets no catalogue and no credentials, and reads only what it was sent.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath, PureWindowsPath

from msgspec import structs

from zoo._base.addresses import is_masked
from zoo._base.errors import ZooError
from zoo._base.events import note, progress
from zoo._build.build import make
from zoo._build.convert import Reader, read_source
from zoo._build.job import Job, Policy, on_its_device
from zoo._build.resolve import Order
from zoo._jobs.parcels import Contents, keep_parcel, relocated
from zoo._jobs.station import Station, Unsuited
from zoo._plugins.choice import check_requirements, choose
from zoo._plugins.sources import Located
from zoo._store.cases import Evidence
from zoo._store.integrity import contents_of
from zoo._store.record import Record
from zoo._store.source_files import is_part
from zoo._store.workspace import Workspace
from zoo._types.sources import FileInfo, Snapshot
from zoo._types.specs import ImporterSpec

Send = Callable[[Path, Iterable[str] | None], Path]


def make_on(station: Station, workspace: Workspace, order: Order, folder: Path) -> Record:
    """An executor: `make` runs at the station, and its result comes back into the folder."""
    job, reader = order.job, order.reader
    if workspace.data_for(job.entry) is not None:
        note(f"{job.name} is imported on this machine, since its data is sent nowhere")
        return make(workspace, order, folder)
    if reader and is_part(Path(job.entry.source), order.resolved.files):
        note(f"{job.name} is imported on this machine, where its code finds what it reads")
        return make(workspace, order, folder)
    importer = order.resolved.importer if reader else None
    if lacking := station.call(_lacks, importer, _bare(job), order.policy):
        raise Unsuited(f"no worker can import {job.name}: {lacking.message}", lacking.hint)
    origins: dict[Path, Path] = {}

    def send(here: Path, names: Iterable[str] | None) -> Path:
        origins[there := station.send(here, names)] = here
        return there

    sent = replace(
        order, job=_sent_job(order, send), evidence=_sent_evidence(order, send), reader=None
    )
    notes = reader.call(f"reading {job.entry.source}", Reader.notes) if reader else ()
    if reader is not None:
        reader.worker.close()
    progress(f"importing {job.name} on {station.place}")
    try:
        record, cases = station.call(_make_here, sent)
    except ZooError as error:
        message = error.message
        for there, here in origins.items():
            for kind in (PurePosixPath, PureWindowsPath):
                message = message.replace(str(kind(there.as_posix())), str(here))
        raise type(error)(message, error.hint) from None
    built = station.fetch(Path(record.model.path), record.contents, folder / "built")
    proof = record.cases and station.fetch(Path(record.cases), cases, folder / "proof")
    record = relocated(record, built, proof or None)
    model = structs.replace(record.model, notes=(*dict.fromkeys(notes + record.model.notes),))
    return structs.replace(record, model=model, entry=job.entry)


def _make_here(station: Station, order: Order) -> tuple[Record, Contents]:
    """Runs on the cluster. Gives the record, and the files of its cases. It names nothing there."""
    workspace, job = station.workspace, order.job
    order = replace(order, policy=on_its_device(workspace, order.policy))
    with workspace.store.staging() as staging:
        with workspace.worker("converting") as worker:
            if job.stored_parent is None:
                reader = read_source(
                    worker, job.entry, job.source, job.tokenizer, order.resolved.base
                )
                found = reader.call(f"reading {job.entry.source}", Reader.resolve)
                if not found.has_the_files_of(order.resolved):
                    raise ZooError(
                        f"the cluster finds other files in {job.entry.source} than this machine",
                        "import it again, or without --cluster",
                    )
                order = replace(order, reader=reader)
            record = make(workspace, order, staging)
        # Coverage will want these very files here.
        folder = keep_parcel(station, Path(record.model.path), record.contents)
        if record.cases is None:
            return relocated(record, folder, None), {}
        contents = contents_of(cases := Path(record.cases))
        return relocated(record, folder, keep_parcel(station, cases, contents)), contents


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


def _bare(job: Job) -> Job:
    return replace(
        job,
        entry=structs.replace(job.entry, bundle=None),
        source=_without_secrets(job.source),
        tokenizer=job.tokenizer and _without_secrets(job.tokenizer),
        listed=None,
        stored_parent=None,
    )


def _sent_job(order: Order, send: Send) -> Job:
    job, resolved = order.job, order.resolved
    if (parent := job.stored_parent) is not None:
        folder = send(Path(parent.model.path), parent.contents)
        cases = send(Path(parent.cases), None) if parent.cases else None
        return replace(_bare(job), stored_parent=relocated(parent, folder, cases))

    def reachable(source: Located, files: Iterable[str], revision: str | None) -> Located:
        """A worker downloads by itself, unless that takes the caller's credentials."""
        location, names = source.location, tuple(files)
        if location.remote and location.address is None and not is_masked(location.source):
            return source.at(revision)
        assert order.reader is not None
        is_tokenizer = source is job.tokenizer
        root, file = order.reader.call(
            f"reading {location.source}", Reader.fetched, names, is_tokenizer
        )
        location = _without_secrets(source).location
        return _SentSource(source.plugin, location, send(root, names), names, file, revision)

    return replace(
        _bare(job),
        source=reachable(job.source, resolved.files, resolved.revision),
        tokenizer=job.tokenizer
        and reachable(job.tokenizer, resolved.tokenizer_files, resolved.tokenizer_revision),
    )


def _sent_evidence(order: Order, send: Send) -> Evidence:
    evidence = order.evidence
    if not evidence.bundle:
        return evidence
    given = Path(order.job.entry.bundle or "")
    names = [path.relative_to(given.parent).as_posix() for path in evidence.bundle]
    there = send(given.parent, names)
    return replace(evidence, bundle=tuple(there / name for name in names))


def _without_secrets(source: Located) -> Located:
    return Located(source.plugin, replace(source.location, address=None))
