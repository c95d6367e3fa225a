"""Small ONNX graphs for tests: written as text, saved, and run on onnxruntime."""

import os
from pathlib import Path

import onnx
import onnx.parser
import onnx_ir as ir
import onnxruntime


def parse(text, opset=17, *, ir_version=None, domains=None) -> onnx.ModelProto:
    """A model from a graph in ONNX's text syntax, which local functions may follow.

    `domains` gives the versions of other domains, as in `{"com.microsoft": 1}`.
    """
    if ir_version is None:
        ir_version = max(
            8, onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
        )
    imports = ", ".join(f'"{name}": {n}' for name, n in {"": opset, **(domains or {})}.items())
    return onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{imports}]>\n{text}")


def save(model, path) -> Path:
    """Write a proto or an `ir.Model` as it is, making the folders on the way."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(_proto(model).SerializeToString())
    return path


def run(model, inputs) -> dict:
    """The outputs by name of a file, proto or `ir.Model`, on onnxruntime without its optimiser."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    is_file = isinstance(model, str | os.PathLike)
    source = str(model) if is_file else _proto(model).SerializeToString()
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, dict(inputs)), strict=True))


def _proto(model):
    return ir.to_proto(model) if isinstance(model, ir.Model) else model
