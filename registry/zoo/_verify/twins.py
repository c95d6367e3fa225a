"""A graph's twin: an edited copy that lasts for one check, and shares the graph's weights."""

import os
from collections.abc import Iterator, Set
from contextlib import ExitStack, contextmanager
from pathlib import Path

import onnx

from zoo._base.scratch import scratch_folder
from zoo._verify.uses import graphs_in


@contextmanager
def twin_giving(
    model: onnx.ModelProto, path: Path, inner: Set[str] = frozenset()
) -> Iterator[Path]:
    """`model` was read from `path` without its weights, and gains the outputs."""
    added = sorted(inner - {output.name for output in model.graph.output})
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in added)
    with ExitStack() as stack:
        # Runtimes look for external weights beside the graph, and nowhere else.
        folder = path.parent if _has_sidecar(model) else stack.enter_context(scratch_folder())
        twin = folder / f".{os.getpid()}-{path.name}"
        stack.callback(twin.unlink, missing_ok=True)
        onnx.save(model, twin, format="protobuf")
        yield twin


def _has_sidecar(model: onnx.ModelProto) -> bool:
    graphs = list(graphs_in(model.graph))
    attributes = (each for graph in graphs for node in graph.node for each in node.attribute)
    tensors = [*(t for graph in graphs for t in graph.initializer), *(a.t for a in attributes)]
    return bool(model.functions) or any(tensor.external_data for tensor in tensors)
