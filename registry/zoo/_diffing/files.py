"""A diff's cases and its reproduction on disk. Runs in a worker."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from zoo._contract.exporters import ExportRequest
from zoo._contract.specs import BackendSpec, ExporterSpec
from zoo._coverage.probe import Probe
from zoo._exporting.writing import write_case
from zoo._host.targets import Choice, choose
from zoo._markdown import code, text
from zoo._model import GraphInfo
from zoo._results import Diff
from zoo._running.loading import Runtime
from zoo._verification.case_files import add_case, case_inputs
from zoo._verification.case_index import judge_alike, read_index


def outputs_on(backend: Choice[BackendSpec], probe: Probe) -> Mapping[str, Any]:
    (case,) = read_index(probe.cases)
    with Runtime(backend).load(Path(probe.graphs[0].path)) as loaded:
        return dict(loaded.run(case_inputs(probe.cases, case)))


def recompute_cases(
    backend: Choice[BackendSpec], graphs: Sequence[GraphInfo], cases: Path, folder: Path
) -> None:
    """The same inputs, with this backend's outputs as the ones to expect."""
    runtime = Runtime(backend)
    for graph in graphs:
        with runtime.load(Path(graph.path)) as loaded:
            for case in read_index(cases):
                if case.graph == graph.name:
                    inputs = case_inputs(cases, case)
                    outputs = loaded.run(inputs)
                    add_case(
                        folder, graph, inputs, outputs, origin="backend", reference=runtime.label
                    )
    judge_alike(folder, cases)


def write_repro(probe: Probe, folder: Path, diff: Diff) -> None:
    assert diff.node is not None
    request = ExportRequest(graph=Path(probe.graphs[0].path), folder=folder)
    choose(ExporterSpec, "onnx").create().export(request)
    (case,) = read_index(probe.cases)
    write_case(folder / "io.npz", probe.cases, case, proven=True)
    expected = f", and the outputs that {text(diff.against)} gives" if case.outputs else ""
    lines = [
        f"# {text(diff.node.op_type)} on {text(diff.backend)}: {diff.status}",
        text(diff.detail or ""),
        f"`model.onnx` is cut from a larger model at the node {code(diff.node.name)}. "
        f"`io.npz` holds its inputs{expected}, each under its name.",
    ]
    (folder / "README.md").write_text("\n\n".join(lines) + "\n", encoding="utf-8")
