"""A model's graphs as a set: pinning them, rewriting them and saving them together."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from zoo._contract.graphs import load_graph
from zoo._contract.importers import Graph
from zoo._contract.specs import PassSpec
from zoo._errors import UsageError, ZooError
from zoo._events import note, progress
from zoo._graphs.files import save_graph
from zoo._graphs.rewriting import pinning, run_pass
from zoo._graphs.signature import graph_info
from zoo._host.targets import Choice
from zoo._model import GraphInfo, check_dim_names


def load_graphs(infos: Sequence[GraphInfo]) -> dict[str, Graph]:
    return {
        info.name: Graph(
            model=load_graph(Path(info.path)),
            dims=info.dims,
            values=info.values,
            thresholds=info.thresholds,
        )
        for info in infos
    }


def save_graphs(
    graphs: Mapping[str, Graph], folder: Path, step: str | None = None
) -> tuple[GraphInfo, ...]:
    infos = []
    for name, graph in graphs.items():
        if not name.replace("-", "_").isidentifier():
            raise ZooError(f"{name} cannot name a graph", "use letters, digits, - and _")
        save_graph(graph.model, path := folder / f"{name}.onnx", step)
        infos.append(graph_info(name, path, graph))
    return tuple(infos)


def finish(
    graphs: Mapping[str, Graph], dims: Mapping[str, int], passes: Sequence[Choice[PassSpec]]
) -> dict[str, Graph]:
    """Pin each dimension in the graphs that have it, then run the passes on all."""
    symbolic = {name: _symbolic_dims(graph) for name, graph in graphs.items()}
    # A dimension that tracing fixed can still be pinned to that size.
    fixed = {d for graph in graphs.values() for d, r in graph.dims.items() if r.low == r.high}
    check_dim_names(dims.keys() - fixed, {dim for names in symbolic.values() for dim in names})
    finished = {}
    for name, graph in graphs.items():
        model = graph.model
        check_sizes(dims, graph)
        if pins := {dim: size for dim, size in dims.items() if dim in symbolic[name]}:
            model = run_pass(model, pinning(pins)).model
        for choice in passes:
            progress(f"running the pass {choice}")
            result = run_pass(model, choice)
            model = result.model
            if not result.modified:
                note(f"the pass {choice} changed nothing")
        finished[name] = replace(graph, model=model)
    return finished


def check_sizes(sizes: Mapping[str, int], graph: Graph) -> None:
    for dim, size in sizes.items():
        if (valid := graph.dims.get(dim)) and not valid.low <= size <= (valid.high or size):
            raise UsageError(
                f"{dim} cannot be {size} in this model",
                f"choose a size from {valid.low} to {valid.high or 'any'}",
            )


def _symbolic_dims(graph: Graph) -> set[str]:
    shapes = (value.shape or () for value in graph.model.graph.inputs)
    dims = (dim for shape in shapes for dim in shape if not isinstance(dim, int))
    return {dim.value for dim in dims if dim.value}
