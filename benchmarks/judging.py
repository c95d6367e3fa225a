"""How far right imports, and ones with the other GELU, are from what the judge allows.

Usage: python benchmarks/judging.py NAME... for stored encoders that transformers has verified.
"""

import sys
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
import onnx_ir as ir

from zoo import Zoo
from zoo._graph.builder import Builder
from zoo._graph.files import load_graph, save_graph
from zoo._plugins.choice import choose
from zoo._runtime.backend import Runtime
from zoo._store.cases import read_index
from zoo._verify.case_files import Case
from zoo._verify.judge import float_noise
from zoo._verify.sensitivity import _LoadedTwin
from zoo._verify.tolerance import MARGIN, ROUNDING
from zoo.plugin import BackendSpec

CASES, RUNS = 3, 13


def gelu_input(tanh: ir.Node) -> ir.Value | None:
    """The result of the dense layer before it."""
    value = tanh.inputs[0]
    while value is not None and (node := value.producer()) and node.op_type in ("Add", "Mul"):
        sources = [each for each in node.predecessors() if each.op_type != "Constant"]
        if any(each.op_type == "MatMul" for each in sources):
            return value
        value = sources[0].outputs[0]
    return None


def with_other_gelu(path: Path, folder: Path) -> Path:
    model = load_graph(path)
    for node in list(model.graph):
        op = Builder(f"{node.name}/swapped")
        if node.op_type == "Gelu":
            is_tanh = node.attributes.get_string("approximate", "none") == "tanh"
            node.attributes.add(ir.AttrString("approximate", "none" if is_tanh else "tanh"))
        elif node.op_type == "Erf":
            z = node.inputs[0]  # x over the root of 2
            cubic = op.Mul(op.Mul(z, op.Mul(z, z)), op.constant(2 * 0.044715))
            node.replace_input_with(0, op.Mul(op.Add(z, cubic), op.constant(2 / np.pi**0.5)))
            model.graph.insert_before(node, op.nodes)
            node.op_type = "Tanh"
        elif node.op_type == "Tanh" and (x := gelu_input(node)) is not None:
            node.replace_input_with(0, op.Mul(x, op.constant(0.5**0.5)))
            model.graph.insert_before(node, op.nodes)
            node.op_type = "Erf"
    save_graph(model, swapped := folder / "swapped.onnx")
    return swapped


def report(name: str, folder: Path) -> None:
    graph = Zoo().model(name).graphs[0]
    path = Path(graph.path)
    stored = Path(Zoo()._workspace().store.get(name).cases)
    infos = [info for info in read_index(stored) if info.origin == "original"]
    cases = [Case.read(stored, info) for info in infos[:CASES]]
    output, twin = graph.outputs[0].name, _LoadedTwin(path, None)
    allowed = [
        MARGIN * np.ptp([run[output] for run in islice(twin.runs(case.inputs), RUNS)], axis=0)
        + MARGIN * ROUNDING["float32"] * np.abs(case.expected[output])
        for case in cases
    ]
    contenders = [(backend, path) for backend in ("onnxruntime", "openvino", "tract")]
    for backend, file in [*contenders, ("onnxruntime", with_other_gelu(path, folder))]:
        with Runtime(choose(BackendSpec, backend)).load(file) as loaded:
            results = [loaded.run(case.inputs) for case in cases]
        ratio = max(
            (np.abs(result[output] - case.expected[output]) / limit).max()
            for case, result, limit in zip(cases, results, allowed, strict=True)
        )
        rule = float_noise(file)
        fails = any(rule(*pair).difference for pair in zip(cases, results, strict=True))
        what = backend if file == path else "other GELU"
        print(f"{name:16} {what:12} {ratio:8.2g} {'fails' if fails else 'passes'}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as folder:
            report(name, Path(folder))
