"""Graphs of one node, and running a model that is in memory on the built-in backends."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import helper

from zoo_plugins.backends.ort.backend import CpuBackend
from zoo_plugins.backends.reference.backend import ReferenceBackend


def parse(text, opset=17):
    imports = f'"": {opset}, "com.microsoft": 1, "ai.onnx.ml": 3, "local": 1'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]>\n{text}")


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def single_node(op_type, arrays, outputs=("y",), *, opset=17, fixed=False, **attributes):
    """A model and its feed. `None` skips an input, and sizes are free unless `fixed`."""
    domain, _, op_type = op_type.rpartition(".")
    names = ["" if array is None else f"x{index}" for index, array in enumerate(arrays)]
    feed = {name: np.asarray(array) for name, array in zip(names, arrays, strict=True) if name}
    inputs = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(array.dtype),
            array.shape if fixed else [None] * array.ndim,
        )
        for name, array in feed.items()
    ]
    node = helper.make_node(op_type, names, outputs, "node", domain=domain, **attributes)
    results = [onnx.ValueInfoProto(name=name) for name in outputs if name]
    imports = [helper.make_opsetid(*entry) for entry in {domain: 1, "": opset}.items()]
    graph = helper.make_graph([node], "g", inputs, results)
    return helper.make_model(graph, ir_version=10, opset_imports=imports), feed


def run(backend, model, feed):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "model.onnx"))
        return backend.load(Path(folder, "model.onnx")).run(feed)


def on_onnxruntime(model, feed):
    """Unoptimised, so that no lowered graph is fused back into the kernel it is compared with."""
    return run(CpuBackend(threads=1, optimize="none"), model, feed)


def on_reference(model, feed):
    return run(ReferenceBackend(), model, feed)


def assert_same(actual, expected, tolerance=None):
    assert list(actual) == list(expected)
    for name, value in expected.items():
        if isinstance(value, np.ndarray) and value.dtype.kind == "f":
            limit = tolerance or (5e-3 if value.dtype == np.float16 else 2e-5)
            np.testing.assert_allclose(actual[name], value, limit, limit, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(actual[name], value, err_msg=name, strict=True)
