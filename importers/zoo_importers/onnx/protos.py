"""Walking a ModelProto, before onnx-ir has read it."""

from collections.abc import Iterable, Iterator

import onnx

Body = onnx.GraphProto | onnx.FunctionProto


def subgraphs_of(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return _graphs_in(node.attribute)


def default_graphs(function: onnx.FunctionProto) -> Iterator[onnx.GraphProto]:
    return _graphs_in(function.attribute_proto)


def _graphs_in(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.GraphProto]:
    for attribute in attributes:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def bodies_under(body: Body) -> Iterator[Body]:
    yield body
    for subgraph in _graphs_in(attributes_of(body)):
        yield from bodies_under(subgraph)


def all_bodies(model: onnx.ModelProto) -> Iterator[Body]:
    yield from bodies_under(model.graph)
    for function in model.functions:
        yield from bodies_under(function)


def attributes_of(body: Body) -> Iterator[onnx.AttributeProto]:
    for node in body.node:
        yield from node.attribute
    if isinstance(body, onnx.FunctionProto):
        yield from body.attribute_proto


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for body in all_bodies(model):
        sparse: list[onnx.SparseTensorProto] = []
        if isinstance(body, onnx.GraphProto):
            yield from body.initializer
            sparse += body.sparse_initializer
        for attribute in attributes_of(body):
            if attribute.HasField("t"):
                yield attribute.t
            yield from attribute.tensors
            if attribute.HasField("sparse_tensor"):
                sparse.append(attribute.sparse_tensor)
            sparse += attribute.sparse_tensors
        for tensor in sparse:
            yield from (tensor.values, tensor.indices)
