"""Which of a node's float32 inputs and outputs its schema allows to be float16."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cache
from typing import Any

import onnx
import onnx_ir as ir
from onnxruntime.capi import onnxruntime_pybind11_state

_HALF = "tensor(float16)"
# Coordinates, which float16 may hold but not finely enough.
_FIXED = {"Resize": (1, 2), "Upsample": (1,), "Dropout": (1,)}


@dataclass(frozen=True)
class Slots:
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class _Signature:
    inputs: Sequence[str]
    """The type parameter of each. The last stands for any further ones."""
    outputs: Sequence[str]
    may_be_half: Set[str]


def half_slots(node: ir.Node, opsets: Mapping[str, int], floats: Set[ir.Value]) -> Slots | None:
    """None where the node has no float16 form. `floats` are the float32 tensors."""
    signature = _signature(node.domain, node.op_type, opsets.get(node.domain, 1))
    if signature is None or not signature.inputs:
        return None
    if node.op_type == "Cast":
        return Slots((0,) if node.inputs[0] in floats else (), (0,))
    inputs = {
        index: parameter
        for index, value in enumerate(node.inputs)
        if value in floats
        and (parameter := _at(signature.inputs, index)) in signature.may_be_half
        and index not in _FIXED.get(node.op_type, ())
    }
    bound = set(inputs.values())
    outputs = [i for i in range(len(node.outputs)) if _at(signature.outputs, i) in bound]
    if not bound or (node.outputs[0] in floats and 0 not in outputs):
        return None
    return Slots(tuple(inputs), tuple(outputs))


def _at(parameters: Sequence[str], index: int) -> str:
    return parameters[min(index, len(parameters) - 1)]


@cache
def _signature(domain: str, op_type: str, opset: int) -> _Signature | None:
    if onnx.defs.has(op_type, opset, domain):
        schema = onnx.defs.get_schema(op_type, opset, domain)
        inputs, outputs = ([p.type_str for p in each] for each in (schema.inputs, schema.outputs))
        return _Signature(inputs, outputs, _half_parameters(schema))
    if (own := _onnxruntime_schemas().get((domain, op_type))) is None:
        return None
    inputs, outputs = ([p.typeStr for p in each] for each in (own.inputs, own.outputs))
    return _Signature(inputs, outputs, _half_parameters(own))


def _half_parameters(schema: Any) -> set[str]:
    return {c.type_param_str for c in schema.type_constraints if _HALF in c.allowed_type_strs}


@cache
def _onnxruntime_schemas() -> dict[tuple[str, str], Any]:
    schemas = onnxruntime_pybind11_state.get_all_operator_schema()
    oldest_last = sorted(schemas, key=lambda schema: -schema.since_version)
    return {(schema.domain, schema.name): schema for schema in oldest_last}
