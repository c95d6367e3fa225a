"""Writing an export's graphs and the files around them. Runs in a worker."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from zoo._contract.exporters import ExportRequest
from zoo._contract.importers import Graph
from zoo._contract.specs import ExporterSpec, PassSpec
from zoo._errors import ZooError
from zoo._events import note
from zoo._exporting.readme import readme
from zoo._exporting.sizing import with_named_dims
from zoo._graphs.finishing import check_sizes, finish, load_graphs, save_graphs
from zoo._graphs.rewriting import run_pass
from zoo._host.targets import Choice, choose
from zoo._model import Accuracy, DimRange, GraphInfo, Model
from zoo._npz import write_npz
from zoo._results import ExportResult
from zoo._scratch import copy_folder
from zoo._tasks.predictor import Predictor
from zoo._verification.bundle_files import UNPROVEN, approximate_comment
from zoo._verification.case_files import case_inputs, case_outputs
from zoo._verification.case_index import CaseInfo, read_index


def write_graphs(
    model: Model,
    room: Path,
    folder: Path,
    exporter: Choice[ExporterSpec],
    dims: Mapping[str, DimRange],
    passes: Sequence[Choice[PassSpec]],
    newest_opset: int | None,
) -> tuple[tuple[GraphInfo, ...], bool]:
    """Gives the exported graphs, and whether any was brought down to `newest_opset`."""
    graphs = load_graphs(model.graphs)
    for graph in graphs.values():
        check_sizes({dim: size.low for dim, size in dims.items()}, graph)
        check_sizes({dim: size.high for dim, size in dims.items() if size.high}, graph)
    pins = {dim: size.low for dim, size in dims.items() if size.low == size.high}
    if exporter.spec.fixed_sizes:
        pins = {}
    graphs = finish(graphs, pins, passes)
    older = {name: _at_most(graph, newest_opset) for name, graph in graphs.items()}
    lowered = any(older[name] is not graph for name, graph in graphs.items())
    infos = save_graphs(older, room / "rewritten") if pins or passes or lowered else model.graphs
    exported = []
    for info in infos:
        if exporter.spec.fixed_sizes:
            info = with_named_dims(structs.replace(model, graphs=(info,))).graphs[0]
        symbolic = {dim for tensor in info.inputs for dim in tensor.shape or ()}
        sizes = {dim: size for dim, size in (info.dims | dict(dims)).items() if dim in symbolic}
        request = ExportRequest(
            graph=Path(info.path),
            folder=folder,
            name=info.name,
            dims=sizes,
            task=model.task,
            labels=model.labels,
        )
        path = exporter.create().export(request)
        exported.append(structs.replace(info, path=str(path), dims=sizes))
    return tuple(exported), lowered


def write_companions(
    model: Model,
    graphs: tuple[GraphInfo, ...],
    written: tuple[GraphInfo, ...],
    folder: Path,
    cases: Path,
    result: ExportResult,
) -> None:
    """io.npz, the preprocessing files, the labels and the README.

    `written` is `graphs` with the inputs and outputs that their files have.
    """
    for graph in graphs:
        own = [case for case in read_index(cases) if case.graph == graph.name]
        name = "io.npz" if len(graphs) == 1 else f"{graph.name}.io.npz"
        if own:
            case = max(own, key=_rows) if written == graphs else max(own[::-1], key=_extent)
            figures = model.verification.accuracy if case.approximation else None
            write_case(folder / name, cases, case, proven=bool(case.reference), figures=figures)
    if model.assets.exists():
        copy_folder(model.assets, folder)
    if model.labels:
        lines = "".join(f"{' '.join(label.splitlines())}\n" for label in model.labels)
        (folder / "labels.txt").write_text(lines, encoding="utf-8")
    sample = Predictor(structs.replace(model, graphs=graphs), lambda *_: {}).sample()
    exported = structs.replace(model, graphs=written)
    if sample is not None and written != graphs:
        taken = {info.name for graph in exported.graphs for info in graph.inputs}
        sample = sample[0], {name: ids for name, ids in sample[1].items() if name in taken}
    files = sorted(path.name for path in folder.iterdir())
    text = readme(exported, structs.replace(result, files=tuple(files)), sample)
    (folder / "README.md").write_text(text, encoding="utf-8")


def _at_most(graph: Graph, opset: int | None) -> Graph:
    own = graph.model.opset_imports.get("", 0)
    if opset is None or own <= opset:
        return graph
    try:
        older = run_pass(graph.model.clone(), choose(PassSpec, f"opset:version={opset}")).model
    except ZooError as error:
        note(f"the graph stays at opset {own}: {error.message}")
        return graph
    return replace(graph, model=older)


def _rows(case: CaseInfo) -> int:
    """A case of several rows has padding, and so tests the most."""
    return next(iter(case.dims.values()), 1)


def _extent(case: CaseInfo) -> int:
    """Of cases that have one row and one size, the later ones have padding."""
    return sum(case.dims.values())


def write_case(
    path: Path, cases: Path, case: CaseInfo, *, proven: bool, figures: Accuracy | None = None
) -> None:
    inputs, outputs = case_inputs(cases, case), case_outputs(cases, case)
    tensors: dict[str, Any] = {k: v for k, v in outputs.items() if isinstance(v, np.ndarray)}
    if (tensors or not outputs) and all(isinstance(value, np.ndarray) for value in inputs.values()):
        comment = approximate_comment(figures) if figures else ""
        write_npz(path, inputs | tensors, comment if proven else UNPROVEN)
    else:
        # An .npz cannot hold sequences and maps.
        copy_folder(cases / case.folder, path.with_name("test_data_set_0"))
