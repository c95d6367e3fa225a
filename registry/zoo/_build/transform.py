"""Transforming: a draft's sizes are pinned, and its graphs go through the passes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import structs

from zoo._base.events import collected_notes, note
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
    return transform_by(workspace, order, start, entry, passes_after(start, entry), folder)[0]


def passes_after(start: Record, entry: Entry) -> list[Choice[PassSpec]]:
    return [choose(PassSpec, text) for text in entry.passes[len(start.entry.passes) :]]


def transform_by(
    workspace: Workspace,
    order: Order,
    start: Record,
    entry: Entry,
    passes: Sequence[Choice[PassSpec]],
    folder: Path,
) -> tuple[Record, frozenset[str]]:
    """Also gives the places of the items that a pass calibrated on."""
    dims = {dim: size for dim, size in entry.dims.items() if dim not in start.entry.dims}
    if not (dims or passes) and start is not order.job.stored_parent:
        return start, frozenset()
    data = workspace.data_for(entry)
    with workspace.worker() as worker:
        built, spent = worker.call(
            "running the passes", _rewrite, start, folder, dims, passes, data
        )
    return draft_of(order, entry, built), spent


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
        card=built.card,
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
        card=model.card,
    )


def _rewrite(
    start: Record,
    folder: Path,
    dims: Mapping[str, int],
    passes: Sequence[Choice[PassSpec]],
    data: Path | None,
) -> tuple[Converted, frozenset[str]]:
    """Runs in a worker."""
    from zoo._graph.files import load_graphs, save_graphs
    from zoo._graph.passes import finish
    from zoo._verify.calibration import Calibration
    from zoo._verify.case_sets import with_pins

    cases = Path(start.cases) if start.cases else None
    calibration = Calibration(with_pins(start.model, dims), data, cases)
    with collected_notes() as notes:
        graphs = finish(load_graphs(start.model.graphs), dims, passes, calibration.inputs)
        if used := calibration.used:
            note(f"it was calibrated on {used.description}, and is not judged on those")
        infos = save_graphs(graphs, folder, f"writing {start.model.name}")
    if start.model.assets.exists():
        copy_folder(start.model.assets, folder / "assets")
    built = structs.replace(
        as_converted(start),
        graphs=infos,
        contents=contents_of(folder),
        notes=(*start.model.notes, *notes),
    )
    return built, used.places if used else frozenset()
