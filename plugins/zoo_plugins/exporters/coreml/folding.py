"""Computing the nodes that no input changes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from zoo.graph import isolate
from zoo_plugins.backends.ort.backend import onnxruntime  # type: ignore[attr-defined]
from zoo_plugins.exporters.coreml.program import Array, Unsupported

_RANDOM = ("Random", "Bernoulli", "Multinomial")


def fold(node: ir.Node, inputs: Sequence[Any], opset: int) -> list[Array]:
    # These give views, so that a weight is not copied and a tied one is known again.
    if node.op_type == "Identity":
        return [inputs[0]]
    if node.op_type == "Transpose":
        return [np.transpose(inputs[0], node.attributes.get_ints("perm"))]
    if node.op_type == "Constant" and "value" in node.attributes:
        return [node.attributes["value"].as_tensor().numpy()]
    if node.op_type.startswith(_RANDOM):
        raise Unsupported("it draws random numbers")
    return _computed(node, inputs, opset)


def _computed(node: ir.Node, inputs: Sequence[Any], opset: int) -> list[Array]:
    feed = {f"x{index}": np.asarray(x) for index, x in enumerate(inputs) if x is not None}
    declared = {
        name: ir.val(name, ir.DataType.from_numpy(x.dtype), x.shape) for name, x in feed.items()
    }
    stand_ins = [declared.get(f"x{index}") for index in range(len(inputs))]
    results = [f"y{index}" for index in range(len(node.outputs))]
    model = ir.to_proto(isolate(node, stand_ins, results, opset))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_cpu_mem_arena = False
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        values: list[Array] = session.run(None, feed)
    except Exception as error:
        raise Unsupported(f"its constant result cannot be computed: {error}") from error
    if not all(isinstance(value, np.ndarray) for value in values):
        raise Unsupported("its result is no tensor")
    return values
