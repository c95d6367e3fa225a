"""The small graphs that checks use, and what they compute."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from zoo._conformance.checks import Fault, require
from zoo._graph.builder import parse_model
from zoo._graph.files import load_graph, save_graph
from zoo._graph.signature import graph_info
from zoo._plugins.choice import choose
from zoo._runtime.backend import Runtime, cause_of
from zoo._types.importers import Graph
from zoo._types.model import DEFAULT_BACKEND, REFERENCE_BACKEND, GraphInfo
from zoo._types.specs import BackendSpec
from zoo._verify.tolerance import Array, compare

Values = Mapping[str, Any]

UNKNOWN_OPERATOR = "g (float[2, 3] x) => (float[2, 3] y) { y = org.example.NoSuchOperator (x) }"


class CannotRun(Exception):
    """Neither onnxruntime nor the reference evaluator runs the graph."""


def read(sample: str | Path) -> onnx.ModelProto:
    return parse_model(sample) if isinstance(sample, str) and "=>" in sample else onnx.load(sample)


def stored(model: onnx.ModelProto | ir.Model, folder: Path) -> Path:
    """Saved as the store does it, with all but the smallest weights in a file beside it."""
    save_graph(model if isinstance(model, ir.Model) else load_graph(model), folder / "model.onnx")
    return folder / "model.onnx"


def floats(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def perceptron() -> onnx.ModelProto:
    """Its names are out of alphabetical order, and its weights are large enough to be external."""
    return parse_model(
        """g (float[batch, 32] x, float[batch, 16] a) => (float[batch, 16] y, float[batch, 16] h) {
            p = MatMul (x, w)  h = Add (p, a)  y = Relu (h)
        }""",
        w=floats(32, 16),
    )


def info_of(path: Path) -> GraphInfo:
    return graph_info("model", path, Graph(model=load_graph(path)))


def computed(path: Path, cases: list[dict[str, Any]]) -> list[Values]:
    """By onnxruntime if it can, since the reference evaluator leans on the lowering passes."""
    causes = []
    for backend in (DEFAULT_BACKEND, REFERENCE_BACKEND):
        try:
            with Runtime(choose(BackendSpec, backend)).load(path) as loaded:
                return [loaded.run(inputs) for inputs in cases]
        except Exception as error:
            causes.append(cause_of(error))
    raise CannotRun(causes[0])


def require_valid(path: Path, what: str) -> None:
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise Fault(f"{what} is not valid ONNX: {cause_of(error)}") from error


def require_same(
    expected: Values, actual: Values, situation: str, precision: str | None = None
) -> None:
    for name, value in expected.items():
        require(name in actual, f"{situation}, there is no output {name}, only {list(actual)}")
        difference = compare(name, value, actual[name], precision=precision).difference
        require(not difference, f"{situation}, {difference}")
