"""Writing an export's graphs and the files around them. Runs in a worker."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from zoo._base.errors import VerificationError, ZooError
from zoo._base.events import note, progress
from zoo._base.scratch import copy_folder
from zoo._commands.export.model_card import graph_card
from zoo._commands.export.sizes import with_named_dims
from zoo._graph.files import load_graphs, save_graphs
from zoo._graph.passes import check_sizes, finish, run_pass
from zoo._plugins.choice import Choice, choose
from zoo._runtime.backend import Runtime
from zoo._store.cases import CaseInfo, read_index
from zoo._types.exporters import ExportRequest
from zoo._types.importers import Graph
from zoo._types.model import DimRange, GraphInfo, Model, TensorInfo
from zoo._types.results import ExportResult
from zoo._types.specs import BackendSpec, ExporterSpec, PassSpec
from zoo._verify.accuracy import flaw_of
from zoo._verify.case_files import add_case, case_inputs, case_outputs, complete_case, write_case
from zoo._verify.judge import Case, Rule, float_noise, outputs_on, run_cases
from zoo._verify.samples import text_sample
from zoo._verify.tolerance import Comparison

Signature = Mapping[str, TensorInfo]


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
        for dim, own in info.dims.items():
            if dim in sizes and sizes[dim].low != sizes[dim].high:
                sizes[dim] = structs.replace(sizes[dim], step=own.step)
        request = ExportRequest(
            graph=Path(info.path),
            folder=folder,
            name=info.name,
            dims=sizes,
            task=model.task,
            labels=model.labels,
            conditions=info.conditions,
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
        # The user's own rows are among them only if they were asked for.
        if own := [case for case in own if case.is_the_users] or [c for c in own if not c.extreme]:
            case = max(own, key=_rows) if written == graphs else max(own[::-1], key=_extent)
            figures = model.verification.accuracy if case.approximation else None
            write_case(folder / name, cases, case, proven=bool(case.reference), figures=figures)
    if model.assets.exists():
        copy_folder(model.assets, folder)
    if model.labels:
        lines = "".join(f"{' '.join(label.splitlines())}\n" for label in model.labels)
        (folder / "labels.txt").write_text(lines, encoding="utf-8")
    sample = text_sample(structs.replace(model, graphs=graphs))
    exported = structs.replace(model, graphs=written)
    if sample is not None and written != graphs:
        taken = {info.name for graph in exported.graphs for info in graph.inputs}
        sample = sample[0], {name: ids for name, ids in sample[1].items() if name in taken}
    files = sorted(path.name for path in folder.iterdir())
    text = graph_card(exported, structs.replace(result, files=tuple(files)), sample)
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


def evaluate(
    exporter: Choice[ExporterSpec],
    graphs: Sequence[GraphInfo],
    sources: Sequence[GraphInfo],
    cases: Path,
) -> str | None:
    """Check files that are no ONNX, made from `sources`. Gives what ran them.

    `cases` then has their names and types.
    """
    plugin = exporter.create()
    if not hasattr(plugin, "evaluate"):
        return None
    name, fitted = str(exporter), cases.with_name("fitted-cases")
    for graph in graphs:
        session, signature = plugin.evaluate(Path(graph.path)), _signature(plugin, graph)
        name, precision = getattr(session, "name", name), getattr(session, "precision", None)
        coarse = None if precision == "float32" else precision
        own = [case for case in read_index(cases) if case.graph == graph.name]
        source = next(Path(each.path) for each in sources if each.name == graph.name)
        rule = partial(_compared, float_noise(source, coarse), cases)
        for result in run_cases(session, _fitted_cases(cases, own, signature), rule):
            if difference := result.comparison.difference:
                raise VerificationError(
                    f"the export differs from the model: {difference}",
                    "nothing was written" + "; a higher precision may pass" * bool(coarse),
                )
            case = result.case
            # Rounded weights give results of their own, which are the ones to expect of the files.
            kept = {key: result.outputs[key] for key in case.expected} if coarse else case.expected
            add_case(
                fitted,
                graph,
                case.inputs,
                kept,
                origin=case.info.origin,
                reference=case.info.reference,
                inputs_from=case.info.inputs_from,
                approximation=case.info.approximation,
            )
    shutil.rmtree(cases)
    fitted.rename(cases)
    return name


def _fitted_cases(
    folder: Path, infos: Sequence[CaseInfo], signature: Signature | None
) -> Iterator[Case]:
    for number, info in enumerate(infos, 1):
        progress(f"checking the export on case {number} of {len(infos)}")
        case = Case.read(folder, info)
        yield Case(fitted_to(case.inputs, signature), fitted_to(case.expected, signature), info)


def _compared(exact: Rule, folder: Path, case: Case, outputs: Mapping[str, Any]) -> Comparison:
    """Each case of a variant has to reach the floor by itself."""
    if (approximation := case.info.approximation) is None:
        # Rounding is measured on the ONNX graph, which takes the inputs as they were.
        return exact(replace(case, inputs=case_inputs(folder, case.info)), outputs)
    return Comparison(difference=flaw_of(case.expected, outputs, approximation.floor))


def own_results(backend: Choice[BackendSpec], graphs: Sequence[GraphInfo], cases: Path) -> None:
    """Put what the graphs give in place of what the cases expect."""
    runtime = Runtime(backend)
    for _, result in outputs_on(runtime, graphs, cases):
        own = {name: result.outputs[name] for name in result.case.expected}
        complete_case(cases, result.case.info, own, runtime.label)


def drop_outputs(cases: Path, names: Sequence[str]) -> None:
    for case in read_index(cases):
        kept = {name: v for name, v in case_outputs(cases, case).items() if name not in names}
        if len(kept) < len(case.outputs):
            complete_case(cases, case, kept, case.computed_by or "")


def as_written(exporter: Choice[ExporterSpec], graph: GraphInfo) -> GraphInfo:
    """The graph with the inputs and outputs that its file has."""
    signature = _signature(exporter.create(), graph)
    if signature is None:
        return graph

    def written(info: TensorInfo) -> TensorInfo:
        own = signature[info.name]
        if own.shape is None or info.shape is None or len(own.shape) != len(info.shape):
            return structs.replace(own, shape=own.shape or info.shape)
        pairs = zip(own.shape, info.shape, strict=True)
        return structs.replace(own, shape=tuple(size or name for size, name in pairs))

    return structs.replace(
        graph,
        inputs=tuple(written(info) for info in graph.inputs if info.name in signature),
        outputs=tuple(written(info) for info in graph.outputs if info.name in signature),
        dims={dim: size for dim, size in graph.dims.items() if size.low != size.high},
    )


def _signature(plugin: Any, graph: GraphInfo) -> Signature | None:
    return plugin.signature(Path(graph.path)) if hasattr(plugin, "signature") else None


def fitted_to(values: Mapping[str, Any], signature: Signature | None) -> dict[str, Any]:
    if signature is None:
        return dict(values)
    return {
        info.name: np.array(values[name], info.dtype, ndmin=len(info.shape or ()))
        for name, info in signature.items()
        if name in values
    }
