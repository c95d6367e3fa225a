"""Holding a traced graph to the sizes at which it is right. Runs in a worker."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from zoo._contract.backends import Session
from zoo._contract.importers import Graph
from zoo._contract.specs import BackendSpec
from zoo._defaults import DEFAULT_BACKEND
from zoo._events import note
from zoo._graphs.finishing import save_graphs
from zoo._host.targets import choose
from zoo._model import DimRange
from zoo._running.loading import Runtime
from zoo._scratch import scratch_folder
from zoo._verification.narrowing import Narrowing


def narrowed(name: str, graph: Graph, original: Session) -> tuple[Graph, list[dict[str, Any]]]:
    """The graph with its true ranges, and inputs that its verification has to include."""
    with scratch_folder() as folder:
        (info,) = save_graphs({name: graph}, folder)
        try:
            converted = Runtime(choose(BackendSpec, DEFAULT_BACKEND)).load(Path(info.path))
        except Exception:
            note(f"{DEFAULT_BACKEND} does not load it, so its ranges of sizes are untried")
            return graph, []
        with converted:
            narrowing = Narrowing(info, graph.traced_at, original, converted)
            dims = narrowing.dims()
    changed = {dim: valid for dim, valid in dims.items() if valid != info.dims.get(dim, DimRange())}
    if changed:
        limits = ", ".join(_described(dim, valid) for dim, valid in changed.items())
        subject = "it" if name == "model" else f"its {name}"
        note(f"{subject} matches the original only with {limits}; other sizes are refused")
    _fix(graph.model, {dim: valid.low for dim, valid in dims.items() if valid.low == valid.high})
    return replace(graph, dims={**graph.dims, **changed}), narrowing.witnesses


def _described(dim: str, valid: DimRange) -> str:
    if valid.low == valid.high:
        return f"{dim}={valid.low}"
    return f"{dim} from {valid.low}" + (f" to {valid.high}" if valid.high else " up")


def _fix(model: ir.Model, sizes: Mapping[str, int]) -> None:
    for value in (*model.graph.inputs, *model.graph.outputs):
        if value.shape is not None:
            value.shape = ir.Shape(
                [d if isinstance(d, int) else sizes.get(d.value or "", d) for d in value.shape]
            )
