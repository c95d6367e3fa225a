"""Trying passes on a model without running it. Runs in a worker."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import onnx_ir as ir

from zoo._base.errors import ZooError
from zoo._base.events import collected_notes
from zoo._graph.files import load_graphs, save_graphs
from zoo._graph.passes import finish, run_pass
from zoo._graph.queries import all_nodes
from zoo._plugins.choice import choose
from zoo._plugins.discovery import discover
from zoo._probes.fixes import FOLDING, Fix, Prospects, Reach, Step
from zoo._probes.sites import rare_collections, survey, type_names
from zoo._report.report import OperatorCoverage
from zoo._types.importers import Graph
from zoo._types.model import GraphInfo
from zoo._types.specs import PassSpec

_OLDER_OPSETS = (17, 13, 11)


@rare_collections()
def prospects_of(
    graphs: Sequence[GraphInfo],
    blockers: Sequence[OperatorCoverage],
    pins: Mapping[str, int],
    reach: Reach,
) -> Prospects:
    """Each pass is tried alone, and after those before it, which may bring out work for it."""
    original = latest = _Form([graph.model for graph in load_graphs(graphs).values()])
    lowerings = [spec.name for spec in discover().specs(PassSpec) if spec.kind == "lower"]
    every = frozenset(range(len(blockers)))
    steps, left = [], every
    with collected_notes() as notes:
        for name in [_aimed(name, blockers) for name in lowerings if name != FOLDING]:
            alone = original.after(name)
            after = alone if latest is original else latest.after(name)
            removes = every - alone.present(blockers) if alone else frozenset()
            if after is not None:
                still = every - removes if after is alone else after.present(blockers)
                latest, left, removes = after, still, removes | (left - still)
            if alone or after:
                steps.append(Step(Fix((name,)), removes))
    with collected_notes():
        for name in _other_opsets(original) if reach >= Reach.OPSETS else ():
            if form := latest.after(name):
                steps.append(Step(Fix((name,)), left and left - form.present(blockers)))
        if reach >= Reach.FOLDING_AND_PINS:
            for fix, form in _simplified(latest, graphs, pins):
                # These change no types, so a blocker stays for as long as its operator's nodes do.
                is_same = not left or form.count(blockers) == latest.count(blockers)
                steps.append(Step(fix, frozenset() if is_same else left - form.present(blockers)))
    return Prospects(tuple(steps), left, tuple(notes))


@rare_collections()
def apply_fix(graphs: Sequence[GraphInfo], fix: Fix, folder: Path) -> tuple[GraphInfo, ...]:
    with collected_notes():
        passes = [choose(PassSpec, text) for text in fix.passes]
        return save_graphs(finish(load_graphs(graphs), fix.dims, passes), folder)


class _Form:
    """A model's graphs after some passes."""

    def __init__(self, models: Sequence[ir.Model]) -> None:
        self.models = models
        self._spare: list[ir.Model] = []

    def after(self, text: str) -> "_Form | None":
        """None if the pass has nothing to do, or cannot do it."""
        copies = self.copies()
        try:
            results = [run_pass(model, choose(PassSpec, text)) for model in copies]
        except ZooError:
            return None
        if any(result.modified for result in results):
            return _Form([result.model for result in results])
        self._spare = copies  # Most passes have nothing to do, and take far less than a copy does.
        return None

    def copies(self) -> list[ir.Model]:
        spare, self._spare = self._spare, []
        return spare or [model.clone() for model in self.models]

    def count(self, blockers: Sequence[OperatorCoverage]) -> Counter[ir.OperatorIdentifier]:
        return Counter(node.op_identifier() for node in self._nodes_of(blockers))

    def present(self, blockers: Sequence[OperatorCoverage]) -> frozenset[int]:
        nodes = self._nodes_of(blockers)
        # Inference costs the whole graph, and a pass that changes types mostly does it by a Cast.
        is_typed = all(_is_typed(value) for node in nodes for value in node.inputs if value)
        if nodes and (not is_typed or any(model.functions for model in self.models)):
            nodes = [site.node for model in self.copies() for site in survey(model)[1]]
        found = {
            (node.domain or "ai.onnx", node.op_type, type_names(node.inputs)) for node in nodes
        }
        return frozenset(
            number
            for number, op in enumerate(blockers)
            if (op.domain, op.op_type, op.dtypes.inputs) in found
        )

    def _nodes_of(self, blockers: Sequence[OperatorCoverage]) -> list[ir.Node]:
        """Those of the blockers' operators, whatever their types."""
        wanted = {(op.domain, op.op_type) for op in blockers}
        nodes = (node for model in self.models for node, _ in all_nodes(model))
        return [node for node in nodes if (node.domain or "ai.onnx", node.op_type) in wanted]


def _is_typed(value: ir.Value) -> bool:
    """A Cast's output gets its type here."""
    node = value.producer()
    if value.type is None and node is not None and node.op_identifier() == ("", "Cast", ""):
        to = node.attributes.get("to")
        value.type = ir.TensorType(ir.DataType(to.value)) if to and type(to.value) is int else None
    return value.type is not None


def _aimed(name: str, blockers: Sequence[OperatorCoverage]) -> str:
    """Decomposing is kept to the operators in the way, since a runtime's own kernel is faster."""
    blocked = sorted({op.op_type for op in blockers if op.domain == "ai.onnx"})
    return f"{name}:operators={'+'.join(blocked)}" if name == "decompose" and blocked else name


def _other_opsets(form: _Form) -> list[str]:
    """An old graph goes up to the first of them; a new one may have to go down to any."""
    own = max(model.opset_imports.get("", 0) for model in form.models)
    newest = _OLDER_OPSETS[0]
    versions = [version for version in _OLDER_OPSETS if version < own] + [newest] * (own < newest)
    return [f"opset:version={version}" for version in versions]


def _simplified(
    form: _Form, graphs: Sequence[GraphInfo], pins: Mapping[str, int]
) -> Iterator[tuple[Fix, _Form]]:
    if folded := form.after(FOLDING):
        yield Fix((FOLDING,)), folded
    if pins:
        copies = {g.name: Graph(model=m) for g, m in zip(graphs, form.copies(), strict=True)}
        pinned = _Form([graph.model for graph in finish(copies, pins, ()).values()])
        yield Fix((), dict(pins)), pinned
        if folded := pinned.after(FOLDING):
            yield Fix((FOLDING,), dict(pins)), folded
