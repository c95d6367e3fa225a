"""A copy of a graph that also gives out some of its inner values."""

import os
from collections.abc import Iterator, Set
from contextlib import contextmanager
from pathlib import Path

import onnx


@contextmanager
def twin_giving(model: onnx.ModelProto, path: Path, inner: Set[str]) -> Iterator[Path]:
    """`model` was read from `path` without its weights, and gains the outputs."""
    added = sorted(inner - {output.name for output in model.graph.output})
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in added)
    # Beside the original, so that both use one file of weights.
    twin = path.with_name(f".{os.getpid()}-{path.name}")
    try:
        onnx.save(model, twin, format="protobuf")
        yield twin
    finally:
        twin.unlink(missing_ok=True)
