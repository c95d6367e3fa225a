"""The pieces of a traced graph that a diff runs on the backend. Runs in a worker."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from zoo._base.wording import code, text
from zoo._graph.cuts import free_values
from zoo._plugins.choice import Choice, choose
from zoo._probes.cutter import ProbeCutter
from zoo._probes.probe import Probe
from zoo._probes.sites import Site, operator_key
from zoo._runtime.backend import Runtime
from zoo._store.cases import judge_alike, read_index
from zoo._types.exporters import ExportRequest
from zoo._types.model import GraphInfo
from zoo._types.results import Diff, DiffNode
from zoo._types.specs import BackendSpec, ExporterSpec
from zoo._verify.case_files import add_case, write_case
from zoo._verify.judge import outputs_on
from zoo._verify.tolerance import compare

_LONGEST_ATTRIBUTE = 16


class Pieces(ProbeCutter):
    """A cutter that also joins nodes as they are in the model."""

    def children(self, parent: int | None) -> list[int]:
        """The main graph's nodes, or those in the bodies of a node."""
        return [site.number for site in self.trace.sites if site.parent == parent]

    def each_alone(
        self, numbers: Sequence[int], folder: Path, symbolic: bool, taken_only: bool
    ) -> Probe:
        """The nodes side by side, so that an error is a node's own.

        A branch that the case does not take can keep a model from loading, but explains no wrong
        number.
        """
        pieces = {}
        for site in map(self.trace.sites.__getitem__, numbers):
            given = self.trace.inputs_of([site.node])
            if not all(traced.real for traced in given) and site.parent is None:
                continue  # Behind a guess, nothing says what the node should give.
            made = (self.trace.value(value) for value in site.node.outputs if value.name)
            if taken_only and not all(traced.real for traced in made):
                continue
            static = [traced.static for traced in given]
            pieces[site.number] = self.piece([site], site.node.outputs, static, symbolic=symbolic)
        return self.side_by_side(pieces, folder, "the reference")

    def span(
        self, numbers: Sequence[int], folder: Path, symbolic: bool, wanted: Sequence[str] | None
    ) -> Probe:
        """Nodes joined as in the model. It gives `wanted`, or else all that later nodes read."""
        sites = [self.trace.sites[number] for number in numbers]
        made = [value for site in sites for value in site.node.outputs]
        if wanted is None:
            later = [site.node for site in self.trace.main.sites if site.number > numbers[-1]]
            needed = {*free_values(later), *self.trace.model.graph.outputs, *sites[-1].node.outputs}
            outputs = [value for value in made if value in needed]
            # tract has no number for a symbolic size, and fails at an output that holds one.
            outputs = [v for v in outputs if not (symbolic and self.trace.value(v).sized)]
        else:
            outputs = [value for value in made if value.name in wanted]
            sites = _ancestors(sites, outputs)
        static = [traced.static for traced in self.trace.inputs_of([s.node for s in sites])]
        return self.cut(sites, outputs, static, folder, symbolic=symbolic)

    def inherits_its_error(
        self, number: int, before: Mapping[str, Any], after: Mapping[str, Any]
    ) -> bool:
        """Whether the reference, given the backend's inputs to a node, gets its outputs too."""
        computed = self.trace.recompute(self.trace.sites[number], before)
        return computed is not None and not any(
            compare(name, value, after[name]).difference for name, value in computed.items()
        )

    def describe(self, number: int) -> DiffNode:
        site = self.trace.sites[number]
        domain, op_type, opset, *_ = operator_key(site)
        return DiffNode(
            name=site.name,
            domain=domain,
            op_type=op_type,
            opset=opset,
            attributes={name: _shown(value) for name, value in site.node.attributes.items()},
            inputs=tuple(self.trace.info(value) for value in site.node.inputs if value),
            outputs=tuple(self.trace.info(value) for value in site.node.outputs if value.name),
        )


def _ancestors(sites: Sequence[Site], outputs: Sequence[ir.Value]) -> list[Site]:
    needed, kept = set(outputs), []
    for site in reversed(sites):
        if needed.intersection(site.node.outputs):
            kept.append(site)
            needed.update(free_values([site.node]))
    return kept[::-1]


def _shown(attribute: ir.Attr) -> Any:
    value = attribute.value
    if isinstance(value, ir.Graph):
        return f"a graph of {len(value)} nodes"
    if attribute.type == ir.AttributeType.TENSOR:
        small = value.size <= _LONGEST_ATTRIBUTE and value.dtype.numpy().kind in "biuf"
        return value.numpy().tolist() if small else f"{value.dtype.numpy()}{list(value.shape)}"
    if isinstance(value, float):
        return float(f"{value:.7g}")
    if isinstance(value, list | tuple):
        plain = all(isinstance(item, int | float | str) for item in value)
        return list(value) if plain and len(value) <= _LONGEST_ATTRIBUTE else f"{len(value)} values"
    return value if isinstance(value, int | str) else str(value)


def probe_outputs(backend: Choice[BackendSpec], probe: Probe) -> dict[str, Any]:
    results = outputs_on(Runtime(backend), probe.graphs, probe.cases)
    return {name: value for _, result in results for name, value in result.outputs.items()}


def recompute_cases(
    backend: Choice[BackendSpec], graphs: Sequence[GraphInfo], cases: Path, folder: Path
) -> None:
    """The same inputs, with this backend's outputs as the ones to expect."""
    runtime = Runtime(backend)
    for graph, result in outputs_on(runtime, graphs, cases):
        info = result.case.info
        add_case(
            folder,
            graph,
            result.case.inputs,
            result.outputs,
            origin="backend",
            reference=runtime.label,
            inputs_from=info.inputs_from,
            extreme=info.extreme,
            doubted=info.doubted,
            fixed_noise=info.fixed_noise,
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
