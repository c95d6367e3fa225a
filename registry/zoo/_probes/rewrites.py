"""Trying passes on a model without running it. Runs in a worker."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import onnx_ir as ir

from zoo._base.errors import ZooError
from zoo._base.events import collected_notes
from zoo._graph.passes import finish, load_graphs, run_pass, save_graphs
from zoo._plugins.choice import choose
from zoo._plugins.discovery import discover
from zoo._probes.fixes import Prospects, Remedy, Step
from zoo._probes.sites import operator_key, survey
from zoo._report.report import OperatorCoverage
from zoo._types.importers import Graph
from zoo._types.model import GraphInfo
from zoo._types.specs import PassSpec

_OLDER_OPSETS = (17, 13, 11)
_FOLDING = "fold-constants"


def prospects_of(
    graphs: Sequence[GraphInfo],
    blockers: Sequence[OperatorCoverage],
    pins: Mapping[str, int],
    keep_opset: bool,
) -> Prospects:
    """Each pass is tried alone, and after those before it, which may bring out work for it."""
    models = [graph.model for graph in load_graphs(graphs).values()]
    lowerings = [spec.name for spec in discover().specs(PassSpec) if spec.kind == "lower"]
    steps, latest, left = [], models, _present(blockers, models)
    with collected_notes() as notes:
        for name in [_aimed(name, blockers) for name in lowerings if name != _FOLDING]:
            alone = _rewritten(models, name)
            after = alone if latest is models else _rewritten(latest, name)
            removes = set(range(len(blockers))) - _present(blockers, alone) if alone else set()
            if after is not None:
                latest, before, left = after, left, _present(blockers, after)
                removes |= before - left
            if alone or after:
                steps.append(Step(Remedy((name,)), frozenset(removes)))
    with collected_notes():
        for remedy in _last_resorts(models, pins, keep_opset):
            if result := _remedied(graphs, remedy, latest):
                gone = set(range(len(blockers))) - _present(blockers, result)
                steps.append(Step(remedy, frozenset(gone & left)))
    return Prospects(tuple(steps), frozenset(left), tuple(notes))


def apply_remedy(
    graphs: Sequence[GraphInfo], remedy: Remedy, folder: Path
) -> tuple[GraphInfo, ...]:
    with collected_notes():
        passes = [choose(PassSpec, text) for text in remedy.passes]
        return save_graphs(finish(load_graphs(graphs), remedy.dims, passes), folder)


def _aimed(name: str, blockers: Sequence[OperatorCoverage]) -> str:
    """Decomposing is kept to the operators in the way, since a runtime's own kernel is faster."""
    blocked = sorted({op.op_type for op in blockers if op.domain == "ai.onnx"})
    return f"{name}:operators={'+'.join(blocked)}" if name == "decompose" and blocked else name


def _last_resorts(
    models: Sequence[ir.Model], pins: Mapping[str, int], keep_opset: bool
) -> Iterator[Remedy]:
    own = max(model.opset_imports.get("", 0) for model in models)
    if not keep_opset:
        # An old graph goes up to the first of these; a new one may have to go down to any.
        for version in [v for v in _OLDER_OPSETS if v < own] + [_OLDER_OPSETS[0]] * (own < 17):
            yield Remedy((f"opset:version={version}",))
    yield Remedy((_FOLDING,))
    if pins:
        yield Remedy((), dict(pins))
        yield Remedy((_FOLDING,), dict(pins))


def _remedied(
    graphs: Sequence[GraphInfo], remedy: Remedy, models: Sequence[ir.Model]
) -> list[ir.Model] | None:
    result = list(models)
    if remedy.dims:
        copies = {info.name: Graph(model=m.clone()) for info, m in zip(graphs, models, strict=True)}
        result = [graph.model for graph in finish(copies, remedy.dims, ()).values()]
    return _rewritten(result, remedy.passes[0]) if remedy.passes else result


def _rewritten(models: Sequence[ir.Model], text: str) -> list[ir.Model] | None:
    """None if the pass has nothing to do, or cannot do it."""
    try:
        results = [run_pass(model.clone(), choose(PassSpec, text)) for model in models]
    except ZooError:
        return None
    return [result.model for result in results] if any(r.modified for r in results) else None


def _present(blockers: Sequence[OperatorCoverage], models: Sequence[ir.Model]) -> set[int]:
    keys = {operator_key(site) for model in models for site in survey(model.clone())[1]}
    types = {(domain, op_type, inputs) for domain, op_type, _, inputs, _ in keys}
    return {
        number
        for number, op in enumerate(blockers)
        if (op.domain, op.op_type, op.dtypes.inputs) in types
    }
