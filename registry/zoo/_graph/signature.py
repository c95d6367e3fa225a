"""A graph's inputs and outputs, as records and messages show them."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from zoo._base.errors import UsageError, ZooError
from zoo._graph.queries import all_nodes
from zoo._types.importers import Graph
from zoo._types.model import GraphInfo, TensorInfo, described

MAX_ELEMENTS = 2**32
_MOST_AXES = 64


def graph_info(name: str, path: Path, graph: Graph) -> GraphInfo:
    """Describe a graph that has been saved at `path`."""
    proto = onnx.load(path, format="protobuf", load_external_data=False).graph
    inputs = _inputs(proto)
    symbolic = {dim for info in inputs for dim in info.shape or ()}
    return GraphInfo(
        name=name,
        path=str(path),
        inputs=inputs,
        outputs=tuple(_tensor_info(value) for value in proto.output),
        dims={dim: valid for dim, valid in graph.dims.items() if dim in symbolic},
        conditions=tuple(graph.conditions),
        values=dict(graph.values),
        thresholds={dim: tuple(at) for dim, at in graph.thresholds.items() if dim in symbolic},
        precision=_reduced_precision(inputs, graph.model),
        route=graph.route,
    )


def inputs_of(path: Path) -> tuple[TensorInfo, ...]:
    return _inputs(onnx.load(path, format="protobuf", load_external_data=False).graph)


def _inputs(graph: onnx.GraphProto) -> tuple[TensorInfo, ...]:
    weights = {tensor.name for tensor in graph.initializer}
    return tuple(_tensor_info(value) for value in graph.input if value.name not in weights)


def _reduced_precision(inputs: Sequence[TensorInfo], model: ir.Model) -> str | None:
    casts = (node.attributes.get("to") for node, _ in all_nodes(model) if node.op_type == "Cast")
    types = {element_name(to.value) for to in casts if to and isinstance(to.value, int)}
    types |= {info.dtype for info in inputs}
    return next((name for name in ("bfloat16", "float16") if name in types), None)


def type_name(value_type: onnx.TypeProto) -> str:
    match value_type.WhichOneof("value"):
        case "tensor_type":
            return element_name(value_type.tensor_type.elem_type)
        case "sparse_tensor_type":
            return f"sparse({element_name(value_type.sparse_tensor_type.elem_type)})"
        case "sequence_type":
            return f"seq({type_name(value_type.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({type_name(value_type.optional_type.elem_type)})"
        case "map_type":
            key, value = value_type.map_type.key_type, value_type.map_type.value_type
            return f"map({element_name(key)},{type_name(value)})"
    return "unknown"


def element_name(element_type: int) -> str:
    if element_type == onnx.TensorProto.STRING:
        return "string"
    try:
        return onnx.helper.tensor_dtype_to_np_dtype(element_type).name
    except KeyError:
        return "unknown"


def declare_inputs(model: ir.Model, declared: Sequence[TensorInfo]) -> None:
    """Fill in the shapes that `--input` gives. They may add to the graph's, never contradict it."""
    inputs = {value.name: value for value in model.graph.inputs}
    for info in declared:
        if (value := inputs.get(info.name)) is None:
            raise UsageError(
                f"the model has no input called {info.name}",
                f"its inputs are {', '.join(map(str, inputs))}",
            )
        own = _tensor_info(ir.serde.serialize_value(value))
        shape = info.shape if info.shape is not None else own.shape
        if own.dtype != info.dtype or not _narrows(own.shape, shape):
            raise UsageError(
                f"{info.name} is {described(own)} in the model, not {described(info)}",
                "--input can name or fix the sizes that are free, and change nothing else",
            )
        value.shape = None if shape is None else ir.Shape(shape)


def _narrows(own: Sequence[object] | None, declared: Sequence[object] | None) -> bool:
    if own is None or declared is None:
        return True
    return len(own) == len(declared) and all(
        old == new or not isinstance(old, int) for old, new in zip(own, declared, strict=True)
    )


def _tensor_info(value: onnx.ValueInfoProto) -> TensorInfo:
    tensor = value.type.tensor_type
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )
    return TensorInfo(
        value.name, type_name(value.type), shape if tensor.HasField("shape") else None
    )


def check_declared_sizes(model: ir.Model, source: str) -> None:
    for node, _ in all_nodes(model):
        if not node.domain and _least_elements(node) > MAX_ELEMENTS:
            name = node.name or next((value.name for value in node.outputs), "")
            raise ZooError(
                f"{source}: the {node.op_type} node {name!r} makes a tensor of more than the "
                f"limit of {MAX_ELEMENTS:,} elements",
                "check the sizes that the model was exported with",
            )


def _least_elements(node: ir.Node) -> float:
    """Zero where that depends on the inputs."""
    match node.op_type, node.inputs:
        case ("ConstantOfShape", [sizes]) | ("Expand" | "Tile", [_, sizes]):
            return math.prod(_numbers(sizes) or [0])
        case "Range", [_, _, _]:
            match [_numbers(value) for value in node.inputs]:
                case [[start], [limit], [step]] if step:
                    return (limit - start) / step
        case (("RandomNormal" | "RandomUniform"), _) if "shape" in node.attributes:
            attribute = node.attributes["shape"]
            if attribute.type == ir.AttributeType.INTS and not attribute.is_ref():
                return math.prod(attribute.as_ints()[:_MOST_AXES])
    return 0


def _numbers(value: ir.Value | None) -> list[float]:
    """Those of a small constant."""
    if value is None:
        return []
    content = value.const_value
    if (node := value.producer()) is not None and node.op_type == "Constant":
        content = next((attribute.value for attribute in node.attributes.values()), None)
    if isinstance(content, ir.TensorProtocol):
        content = content.numpy().ravel().tolist() if content.size <= _MOST_AXES else None
    listed: Sequence[Any] = content if isinstance(content, list | tuple) else [content]
    return list(listed[:_MOST_AXES]) if all(isinstance(x, int | float) for x in listed) else []
