"""Writing probes: those cut from a model, the watch list, and stand-ins. Runs in a worker."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from zoo._graph.builder import parse_model
from zoo._graph.files import load_graph, save_graph
from zoo._graph.signature import graph_info
from zoo._probes.probe import Probe
from zoo._probes.watch_list import watch_list
from zoo._report.report import OperatorCoverage, OperatorTypes
from zoo._runtime.backend import Runtime
from zoo._types.importers import Graph
from zoo._verify.case_files import add_case

_DEFINITION = "the operator's definition"

# Each passes x through, so that only the construct itself can be at fault.
_STAND_INS = {
    "If": """y = If (c) <
        then_branch = t () => (float[2, 3] a) { a = Identity (x) },
        else_branch = e () => (float[2, 3] b) { b = Identity (x) }>""",
    "Loop": """n = Constant <value = int64 {2}> ()
        y = Loop (n, c, x) <body = b (int64 i, bool go, float[2, 3] s) => (bool on, float[2, 3] t) {
            on = Identity (go)  t = Identity (s) }>""",
    "Scan": """y = Scan (x) <num_scan_inputs = 1,
        body = b (float[3] row) => (float[3] same) { same = Identity (row) }>""",
    "call": "y = local.Same (x)",
}
_FUNCTION = '<domain: "local", opset_import: ["": 17]> Same (a) => (b) { b = Identity (a) }'


def write_probe(
    folder: Path,
    model: ir.Model,
    inputs: Mapping[str, Any],
    expected: Mapping[str, Any],
    by: Runtime | str | None,
    *,
    trustworthy: bool = True,
) -> Probe:
    """`by` is the runtime that computed `expected`, or the name of an independent reference."""
    save_graph(model, path := folder / "model.onnx")
    graph = graph_info("model", path, Graph(model=model))
    add_case(
        folder,
        graph,
        inputs,
        expected,
        origin="backend" if isinstance(by, Runtime) else "published",
        reference=by if isinstance(by, str) else None,
        computed_by=by.label if isinstance(by, Runtime) else None,
    )
    return Probe((graph,), folder, trustworthy)


def write_watch_list(folder: Path) -> list[tuple[OperatorCoverage, Probe]]:
    written = []
    for number, watched in enumerate(watch_list()):
        model = load_graph(watched.model)
        node = model.graph[-1]
        probe = write_probe(
            folder / str(number), model, watched.inputs, watched.expected, _DEFINITION
        )
        types = (
            tuple(value.dtype.numpy().name if value and value.dtype else "" for value in values)
            for values in (node.inputs, node.outputs)
        )
        operator = OperatorCoverage(
            graph=None,
            domain=watched.domain,
            op_type=watched.op_type,
            opset=model.opset_imports[node.domain],
            dtypes=OperatorTypes(*types),
            count=1,
        )
        written.append((operator, probe))
    return written


def write_stand_in(construct: str, folder: Path) -> Probe | None:
    """An If, Loop, Scan or call of a function with a harmless body."""
    if construct not in _STAND_INS:
        return None
    inputs: dict[str, Any] = {"x": np.arange(6, dtype=np.float32).reshape(2, 3)}
    if construct in ("If", "Loop"):
        inputs["c"] = np.array(True)
    graph = f"""g (float[2, 3] x{", bool c" * ("c" in inputs)}) => (float[2, 3] y) {{
        {_STAND_INS[construct]}
    }}"""
    proto = parse_model(graph + _FUNCTION * (construct == "call"), 17)
    return write_probe(folder, load_graph(proto), inputs, {"y": inputs["x"]}, _DEFINITION)
