"""The oldest version of ONNX's file format that can hold a model."""

from collections.abc import Iterator

import onnx
import onnx_ir as ir

from zoo.graph import all_graphs, root_graphs, tensors_of, values_of

# From the history of `Version` in onnx.proto.
_ADDED_IN = {
    "BFLOAT16": 4,
    "FLOAT8E4M3FN": 9,
    "FLOAT8E4M3FNUZ": 9,
    "FLOAT8E5M2": 9,
    "FLOAT8E5M2FNUZ": 9,
    "INT4": 10,
    "UINT4": 10,
    "FLOAT4E2M1": 11,
    "FLOAT8E8M0": 12,
    "INT2": 13,
    "UINT2": 13,
}


def lowest_ir_version(model: ir.Model) -> int:
    """Annotations, such as the metadata of nodes, do not count: an older reader skips them."""
    return max(3, *_opset_needs(model), *_function_needs(model), *_graph_needs(model))


def _opset_needs(model: ir.Model) -> Iterator[int]:
    for root in root_graphs(model):
        for domain, version in root.opset_imports.items():
            releases = {
                opset: ir_version
                for (name, opset), ir_version in onnx.helper.OP_SET_ID_VERSION_MAP.items()
                if name == (domain or "ai.onnx")
            }
            if releases:
                fitting = [needed for opset, needed in releases.items() if opset >= version]
                yield min(fitting, default=model.ir_version)


def _function_needs(model: ir.Model) -> Iterator[int]:
    for function in model.functions.values():
        yield 10 if function.overload else 8
        if any(attribute.value is not None for attribute in function.attributes.values()):
            yield 9


def _graph_needs(model: ir.Model) -> Iterator[int]:
    if model.device_configurations:
        yield 11
    for graph in all_graphs(model):
        if not all(value.is_graph_input() for value in graph.initializers.values()):
            yield 4
        yield from (_element_need(tensor.dtype) for tensor in tensors_of(graph))
        for value in values_of(graph):
            if isinstance(value.type, ir.OptionalType | ir.SparseTensorType):
                yield 8
            if value.dtype is not None:
                yield _element_need(value.dtype)


def _element_need(dtype: ir.DataType) -> int:
    if dtype <= ir.DataType.COMPLEX128:
        return 3
    return _ADDED_IN.get(dtype.name, onnx.IR_VERSION)
