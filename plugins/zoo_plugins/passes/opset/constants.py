"""The contents of small values that are known before the graph runs, such as a list of axes."""

from typing import Any

import numpy.typing as npt
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

_MOST_ELEMENTS = 1024
_MOST_STEPS = 6
# What exporters pass a list of axes through. None of them gives more than it takes.
_ARITHMETIC = frozenset(
    {"Add", "Cast", "Concat", "Identity", "Mul", "Neg", "Reshape", "Squeeze", "Sub", "Unsqueeze"}
)


def literal_of(value: ir.Value) -> ir.TensorProtocol | None:
    """The tensor of a small initializer or Constant node."""
    tensor = ir.convenience.get_const_tensor(value)
    return tensor if tensor is not None and tensor.size <= _MOST_ELEMENTS else None


def evaluated(value: ir.Value, opset: int, steps: int = _MOST_STEPS) -> npt.NDArray[Any] | None:
    """`opset` is that of the nodes which have no version of their own."""
    if (tensor := literal_of(value)) is not None:
        return tensor.numpy()
    node = value.producer()
    if node is None or node.domain or node.op_type not in _ARITHMETIC or not steps:
        return None
    inputs = {given.name: evaluated(given, opset, steps - 1) for given in node.inputs if given}
    if any(array is None for array in inputs.values()):
        return None
    evaluator = ReferenceEvaluator(
        ir.serde.serialize_node(node), opsets={"": node.version or opset}
    )
    outputs: Any = evaluator.run(None, inputs)  # type: ignore[arg-type]
    array: npt.NDArray[Any] = outputs[0]
    return array
