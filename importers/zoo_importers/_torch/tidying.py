"""Finishing the graph that torch wrote: its weights, and what it says twice or cannot know."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir as ir
from onnx_ir.passes import common
from onnx_ir.tensor_adapters import TorchTensor


def attach_weights(graph: ir.Graph, state: Mapping[str, Any], inputs: Sequence[str]) -> None:
    """Turn the inputs that stand for weights into initializers, without copying them."""
    weights = [value for value in graph.inputs if value.name not in inputs]
    real = [value for value in graph.inputs if value.name in inputs]
    graph.inputs.clear()
    graph.inputs.extend(real)
    for value in weights:
        value.const_value = TorchTensor(state[str(value.name)], name=value.name)
        graph.register_initializer(value)


def tidy(model: ir.Model) -> None:
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    _merge_constants(model.graph)
    _store_transposed(model.graph)
    common.RemoveUnusedNodesPass()(model)


def _merge_constants(graph: ir.Graph) -> None:
    """Keep one of each small integer constant. Weights keep their names, whatever they hold."""
    first: dict[tuple[object, ...], ir.Value] = {}
    for value in graph.initializers.values():
        tensor = value.const_value
        if tensor is None or isinstance(tensor, TorchTensor) or value.is_graph_output():
            continue
        if tensor.size <= 8 and tensor.dtype != ir.DataType.STRING:
            kept = first.setdefault((tensor.dtype, tuple(tensor.shape), tensor.tobytes()), value)
            if kept is not value:
                value.replace_all_uses_with(kept)


def _store_transposed(graph: ir.Graph) -> None:
    """Store a matrix as MatMul reads it, unless something else, such as a Gather, reads it too."""
    for value in graph.initializers.values():
        tensor, readers = value.const_value, value.consumers()
        if tensor is None or len(tensor.shape) != 2 or not readers or value.is_graph_output():
            continue
        if all(map(_is_inner_transpose, readers)):
            value.shape = ir.Shape(tensor.shape.numpy()[::-1])
            value.const_value = _transposed(tensor, value.shape)
            for node in readers:
                node.outputs[0].replace_all_uses_with(value)


def _is_inner_transpose(node: ir.Node) -> bool:
    return (
        node.op_type == "Transpose"
        and tuple(node.attributes.get_ints("perm", (1, 0))) == (1, 0)
        and not node.outputs[0].is_graph_output()
    )


def _transposed(tensor: ir.TensorProtocol, shape: ir.Shape) -> ir.TensorProtocol:
    def read() -> ir.TensorProtocol:
        if isinstance(tensor, TorchTensor):  # torch copies in blocks, several times as fast.
            return TorchTensor(tensor.raw.t().contiguous())
        return ir.Tensor(tensor.numpy().T.copy(), dtype=tensor.dtype)

    return ir.LazyTensor(read, tensor.dtype, shape, name=tensor.name)
