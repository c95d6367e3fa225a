"""Turning a plain function into an operator of the evaluator."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx.reference.op_run import OpRun


class Node(OpRun):
    """What a kernel gets first. Its attributes have the defaults of the model's own opset."""

    def __init__(self, onnx_node: onnx.NodeProto, run_params: dict[str, Any]) -> None:
        self.opset: int = run_params["opsets"][onnx_node.domain]
        key = (onnx_node.op_type, self.opset, onnx_node.domain)
        # onnxruntime's optimiser writes LayerNormalization into opsets that do not have it yet.
        schema = onnx.defs.get_schema(*key) if onnx.defs.has(*key) else None
        super().__init__(onnx_node, run_params, schema)

    def need_context(self) -> bool:
        return self.has_subgraph

    def _check_and_fix_outputs(self, res: tuple[Any, ...]) -> tuple[Any, ...]:
        # The evaluator's own check refuses None, which is an empty optional.
        return tuple(np.asarray(value) if isinstance(value, np.generic) else value for value in res)


Operator = type[Node]


def operator(op_type: str, kernel: Callable[..., Any], domain: str = "") -> Operator:
    """The kernel takes the node, the inputs by position and the attributes by name."""

    def run(node: Node, *inputs: Any, **attributes: Any) -> tuple[Any, ...]:
        given = {name: value for name, value in attributes.items() if value is not None}
        result = kernel(node, *inputs, **given)
        return result if isinstance(result, tuple) else (result,)

    return type(op_type, (Node,), {"op_domain": domain, "_run": run})


def widened(array: np.ndarray) -> np.ndarray:
    """Half precision as float32: numpy is slow in it, and rounds after every step."""
    return array.astype(np.float32) if array.dtype.name in ("float16", "bfloat16") else array
