"""Transforming: a draft's sizes are pinned, and its graphs go through the passes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import structs

from zoo._base.events import collected_notes
from zoo._base.scratch import copy_folder
from zoo._build.convert import Converted
from zoo._build.resolve import Order
from zoo._catalog.entry import Entry
from zoo._plugins.choice import Choice, choose
from zoo._store.integrity import contents_of, digest_of
from zoo._store.record import Record
from zoo._store.workspace import Workspace
from zoo._types.model import Model, Verification
from zoo._types.specs import PassSpec


def transform(
    workspace: Workspace, order: Order, start: Record, entry: Entry, folder: Path
) -> Record:
    """`start` with the pins and passes of `entry` that it lacks."""
    dims = {dim: size for dim, size in entry.dims.items() if dim not in start.entry.dims}
    passes = [choose(PassSpec, text) for text in entry.passes[len(start.entry.passes) :]]
    if not (dims or passes) and start is not order.job.stored_parent:
        return start
    with workspace.worker() as worker:
        rewritten = worker.call("running the passes", _rewrite, start, folder, dims, passes)
    return draft_of(order, entry, rewritten)


def draft_of(order: Order, entry: Entry, built: Converted) -> Record:
    """The record of a build that has no proof yet."""
    job, resolved = order.job, order.resolved
    skipped = Verification(
        "unverified", detail="it was imported with --no-verify", hint=f"run `zoo verify {job.name}`"
    )
    model = Model(
        name=job.name,
        source=job.entry.source,
        revision=resolved.revision,
        importer=resolved.importer,
        task=resolved.task,
        verification=skipped,
        graphs=built.graphs,
        path=str(Path(built.graphs[0].path).parent),
        digest=digest_of(built.contents),
        size=sum(file.size for file in built.contents.values()),
        labels=built.labels,
        parent=job.parent,
        passes=entry.passes,
        backend=job.backend,
        repairs=built.repairs,
        notes=built.notes,
    )
    return Record(
        model=model,
        recipe=order.recipe(entry),
        contents=built.contents,
        model_files=resolved.model_files,
        already_onnx=built.already_onnx,
        entry=entry,
        spelling=job.spelling,
    )


def as_converted(record: Record) -> Converted:
    model = record.model
    return Converted(
        graphs=model.graphs,
        contents=record.contents,
        labels=model.labels,
        already_onnx=record.already_onnx,
        repairs=model.repairs,
        notes=model.notes,
    )


def _rewrite(
    start: Record, folder: Path, dims: Mapping[str, int], passes: Sequence[Choice[PassSpec]]
) -> Converted:
    """Runs in a worker."""
    from zoo._graph.files import load_graphs, save_graphs
    from zoo._graph.passes import finish

    with collected_notes() as notes:
        graphs = finish(load_graphs(start.model.graphs), dims, passes)
        infos = save_graphs(graphs, folder, f"writing {start.model.name}")
    if start.model.assets.exists():
        copy_folder(start.model.assets, folder / "assets")
    return structs.replace(
        as_converted(start),
        graphs=infos,
        contents=contents_of(folder),
        notes=(*start.model.notes, *notes),
    )
