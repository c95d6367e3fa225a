"""Writes sparse constants out in full, as onnxruntime does on loading. onnx-ir would lose them."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from zoo.plugin import ZooError, note
from zoo_importers.onnx.protos import all_bodies
from zoo_importers.onnx.weights import open_external
from zoo_importers.onnx.wiring import EXPORT_AGAIN

_MOST_ELEMENTS = 2**28


def densify(model: onnx.ModelProto, file: str, sidecars: Mapping[str, Path]) -> None:
    graphs = [body for body in all_bodies(model) if isinstance(body, onnx.GraphProto)]
    constants = [
        attribute
        for body in all_bodies(model)
        for node in body.node
        for attribute in node.attribute
        if node.op_type == "Constant" and attribute.HasField("sparse_tensor")
    ]
    sparse = [tensor for graph in graphs for tensor in graph.sparse_initializer]
    sparse += [attribute.sparse_tensor for attribute in constants]
    if not sparse:
        return
    if sum(abs(math.prod(tensor.dims)) for tensor in sparse) > _MOST_ELEMENTS:
        raise ZooError(
            f"{file}: its sparse tensors have more than the limit of {_MOST_ELEMENTS:,} elements",
            "export the model with dense weights, as external data",
        )
    for graph in graphs:
        graph.initializer.extend(_dense(each, file, sidecars) for each in graph.sparse_initializer)
        graph.ClearField("sparse_initializer")
    for attribute in constants:
        dense = _dense(attribute.sparse_tensor, file, sidecars)
        attribute.CopyFrom(onnx.helper.make_attribute("value", dense))
    note("sparse tensors are stored in full")


def _dense(
    sparse: onnx.SparseTensorProto, file: str, sidecars: Mapping[str, Path]
) -> onnx.TensorProto:
    values, indices = _read(sparse.values, sidecars), _read(sparse.indices, sidecars)
    try:
        dense = np.full(sparse.dims, b"" if values.dtype == object else 0, values.dtype)
        # An index is a row of coordinates, or a position in the flattened tensor.
        coordinates, shape = (
            (indices.T, dense.shape) if indices.ndim == 2 else ([indices], dense.size)
        )
        positions = np.ravel_multi_index(tuple(coordinates), shape)
        dense.flat[positions] = values.reshape(positions.shape)
    except (ValueError, TypeError) as error:
        raise ZooError(
            f"{file}: the indices of the sparse tensor {sparse.values.name!r} do not fit its "
            "shape or values",
            EXPORT_AGAIN,
        ) from error
    return onnx.numpy_helper.from_array(dense, sparse.values.name)


def _read(proto: onnx.TensorProto, sidecars: Mapping[str, Path]) -> np.ndarray:
    tensor = ir.serde.deserialize_tensor(proto)
    if isinstance(tensor, ir.ExternalTensor):
        tensor = open_external(tensor, sidecars)
    return tensor.numpy()
