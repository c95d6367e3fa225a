"""Computing the nodes that no input changes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx import ValueInfoProto, helper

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
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    feed = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True) if name}
    results = [f"y{index}" for index in range(len(node.outputs))]
    alone = helper.make_node(node.op_type, names, results, domain=node.domain)
    alone.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    graph = helper.make_graph([alone], "fold", declared, [ValueInfoProto(name=y) for y in results])
    imports = [helper.make_opsetid(*entry) for entry in {node.domain: 1, "": opset}.items()]
    model = helper.make_model(graph, ir_version=10, opset_imports=imports)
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
