"""An import, from top to bottom: resolve, convert, transform, verify, publish."""

import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from zoo._base.errors import UsageError, VerificationError, ZooError
from zoo._base.events import warn
from zoo._build.convert import Reader
from zoo._build.job import CALIBRATED_PREFIX, Job, Policy, data_digest, job_of_record
from zoo._build.pins import pin_for
from zoo._build.publish import check_the_name_is_free, publish, reuse, stored_build
from zoo._build.resolve import Order, order_of, recall, resolve, resolved_of, starting_point
from zoo._build.transform import draft_of, transform
from zoo._build.verify import verify
from zoo._store.disk import flush_ahead
from zoo._store.record import Record
from zoo._store.source_files import remember_source
from zoo._store.workspace import Workspace
from zoo._worker.worker import Worker

Executor = Callable[[Workspace, Order, Path], Record]
"""Makes an order's model in a folder: `make`, or a cluster's worker that runs `make`."""


def make(workspace: Workspace, order: Order, folder: Path) -> Record:
    """Convert, transform and verify. What lowers the precision is measured against the rest."""
    job = order.job
    start, has_fallback = job.stored_parent, False
    if start is None:
        start, has_fallback = convert(order, folder / "converted")
    if not order.policy.verify:
        return transform(workspace, order, start, job.entry, folder / "model")
    try:
        exact = _proven_before_rounding(workspace, order, start, folder)
    except VerificationError as error:
        if not has_fallback:
            raise
        exact = _proven_by_fallback(workspace, order, folder, error)
    if not (job.rounding() or order.backends):
        return exact
    from zoo._build.precision import PrecisionCheck
    from zoo._build.rounding import round_until_it_holds

    with workspace.worker() as worker:
        precision = PrecisionCheck(workspace, worker, job, folder / "samples", order.backends)
        if not job.rounding():
            return precision.of_exact(exact)
        return round_until_it_holds(precision, order, exact, folder / "rounded")


def build(workspace: Workspace, job: Job, policy: Policy, executor: Executor = make) -> Record:
    """Use what the store has, and make only what it lacks."""
    store, began = workspace.store, time.time_ns()
    job = job.afresh() if policy.force else job
    pin = pin_for(job, locked=policy.locked)
    if job.source.location.remote and not policy.force:
        check_the_name_is_free(workspace, job, None)  # Before anything is downloaded.
    if (known := recall(workspace, job, policy, pin)) and (record := _reused(workspace, known)):
        return record
    with workspace.worker("converting") as worker:
        try:
            order = resolve(workspace, job, policy, pin, worker)
        except (UsageError, VerificationError):
            raise
        except ZooError as error:
            if known and (record := _reused_as_built_earlier(workspace, known, error)):
                return record
            raise
        if policy.force or (record := _reused(workspace, order)) is None:
            record = _made_and_published(workspace, order, executor, worker)
    if order.reader is not None:
        remember_source(store, record, began)
    return record


def convert(order: Order, folder: Path, *, by_fallback: bool = False) -> tuple[Record, bool]:
    """The source as ONNX, before the job's pins and passes, and whether there is another way."""
    assert order.reader is not None
    entry = order.job.entry
    converted = order.reader.call(f"converting {entry.source}", Reader.convert, folder, by_fallback)
    settled = {dim: size for dim, size in converted.fixed.items() if dim in entry.dims}
    for dim, size in settled.items():
        if entry.dims[dim] != size:
            raise UsageError(
                f"{dim} cannot be {entry.dims[dim]} in this model", f"it is always {size}"
            )
    draft = draft_of(order, structs.replace(entry, dims=settled, passes=()), converted)
    return draft, converted.has_fallback


def prove(workspace: Workspace, job: Job, record: Record) -> Record:
    """Check a stored model against whatever references have come to hand since."""
    store, resolved = workspace.store, resolved_of(record)
    if record.model.verification.status == "unverified" and job.rounding() and job.parent:
        parent = store.readable(job.parent)
        if parent and parent.recipe.files == record.recipe.files and job.continues(parent.entry):
            job = replace(job, stored_parent=prove_parent(workspace, parent))
    job = replace(job, stored_parent=starting_point(store, job))
    if proved := reuse(workspace, order_of(workspace, job, Policy(), None, resolved), record):
        return proved
    if proved := _measured_on_new_data(workspace, job, record):
        return proved
    if job.source.location.remote:
        job = replace(job, source=job.source.at(record.model.revision))
    with workspace.worker("converting") as worker:
        order = resolve(workspace, job, Policy(), None, worker, resolved.base)
        if not order.resolved.has_the_files_of(resolved):
            raise ZooError(f"{record.model.source} has changed since the import", "import it again")
        if order.reader and (proved := reuse(workspace, order, record)):
            return proved
        return _made_and_published(workspace, order, make, worker)


def prove_on_data(workspace: Workspace, job: Job, record: Record, folder: Path) -> Record:
    """A proven model held to its original on the user's data. The store is left as it is.

    Where the original cannot be had, the data checks only the graph.
    """
    resolved = resolved_of(record)
    if job.source.location.remote:
        job = replace(job, source=job.source.at(record.model.revision))
    with workspace.worker("converting") as worker:
        try:
            order = resolve(workspace, job, Policy(), None, worker, resolved.base)
        except ZooError:
            order = None
        if order and order.resolved.has_the_files_of(resolved) and not record.already_onnx:
            afresh = structs.replace(record, cases=None)
            tried = verify(workspace, order, record, afresh, folder / "afresh")
            if tried.cases is not None:
                return tried
    order = order_of(workspace, job, Policy(), None, resolved)
    return verify(workspace, order, record, record, folder / "cases")


def prove_parent(workspace: Workspace, parent: Record) -> Record:
    """An unverified parent gets another try, since its variant can claim no more than it does."""
    if parent.model.verification.status != "unverified":
        return parent
    try:
        return prove(workspace, job_of_record(parent), parent)
    except VerificationError:
        raise
    except ZooError:
        return parent


def _measured_on_new_data(workspace: Workspace, job: Job, record: Record) -> Record | None:
    """Building it again would calibrate it on that data, and so measure another model."""
    from zoo._build.precision import PrecisionCheck

    data, store = workspace.data_for(job.entry), workspace.store
    parent = store.readable(job.parent) if job.parent and job.rounding() else None
    if data is None or parent is None or record.model.verification.accuracy is None:
        return None
    is_its_own = parent.recipe.files == record.recipe.files and job.continues(parent.entry)
    if (
        not (is_its_own and data.exists())
        or CALIBRATED_PREFIX + data_digest(data) in record.evidence
    ):
        return None
    order = order_of(
        workspace, replace(job, stored_parent=parent), Policy(), None, resolved_of(record)
    )
    if not order.evidence.digests() <= set(record.evidence):
        return None
    with store.staging() as folder:
        with workspace.worker() as worker:
            check = PrecisionCheck(workspace, worker, order.job, folder / "samples", order.backends)
            measured = check.of_variant(record, parent)
        return publish(store, order, measured)


def _reused(workspace: Workspace, order: Order) -> Record | None:
    check_the_name_is_free(workspace, order.job, order.resolved.files)
    stored = stored_build(workspace.store, order)
    return stored and reuse(workspace, order, stored)


def _reused_as_built_earlier(workspace: Workspace, order: Order, why: ZooError) -> Record | None:
    """A store that matches the lock needs no source, even after its importer was revised."""
    stored = stored_build(workspace.store, order, any_revision=True)
    if stored and (stored := reuse(workspace, order, stored)):
        warn(f"{order.job.name} stays as an earlier importer built it, since {why.message}")
    return stored


def _made_and_published(
    workspace: Workspace, order: Order, executor: Executor, reader: Worker
) -> Record:
    with workspace.store.staging() as folder:
        with reader:  # It ends first, or it might hold a file of the folder that is moved.
            record = executor(workspace, order, folder)
        return publish(workspace.store, order, record)


def _proven_by_fallback(
    workspace: Workspace, order: Order, folder: Path, failure: VerificationError
) -> Record:
    """The first reader has ended, to make room for the verification that failed."""
    job, resolved = order.job, order.resolved
    if job.source.location.remote:
        job = replace(job, source=job.source.at(resolved.revision))
    for made in ("converted", "model", "cases"):
        shutil.rmtree(folder / made, ignore_errors=True)
    with workspace.worker("converting") as worker:
        try:
            again = resolve(workspace, job, Policy(), None, worker, resolved.base)
            if not again.resolved.has_the_files_of(resolved):
                raise failure
            order = replace(order, reader=again.reader)
            start, _ = convert(order, folder / "converted", by_fallback=True)
        except ZooError:
            raise failure from None
        return _proven_before_rounding(workspace, order, start, folder)


def _proven_before_rounding(
    workspace: Workspace, order: Order, start: Record, folder: Path
) -> Record:
    """What the first precision pass is given, or the whole model where there is none."""
    job = order.job
    entry = structs.replace(job.entry, passes=job.exact_passes())
    if rounds_a_parent := job.rounding() and start is job.stored_parent:
        to_run = len(entry.passes) - len(start.entry.passes)
        met = order.evidence.digests() <= set(start.evidence)
        if to_run < 0 or (not to_run and met and start.entry.dims == entry.dims):
            return start
    draft = transform(workspace, order, start, entry, folder / "model")
    if draft is not start and not job.rounding():  # A conversion is being flushed already.
        flush_ahead(Path(draft.model.path))
    record = verify(workspace, order, draft, start, folder / "cases")
    if not rounds_a_parent:
        return record
    return structs.replace(record, evidence=tuple(sorted({*record.evidence, *start.evidence})))
