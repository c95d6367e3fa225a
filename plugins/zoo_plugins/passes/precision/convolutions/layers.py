"""Which nodes of a convolutional network can run in integers, and which values are then bytes."""

import math
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from zoo.graph import constant_of, nodes_under, operands
from zoo_plugins.passes.precision.editing import Array
from zoo_plugins.passes.precision.families import PRODUCTS

# onnxruntime has a kernel in bytes for each.
_BETWEEN_CONVOLUTIONS = frozenset({"Add", "Concat", "LeakyRelu", "MaxPool", "Mul", "Sigmoid"})
# A first layer has too few channels for the integer kernels, and its errors reach all the others.
_FEWEST_CHANNELS = 8
# A convolution uses each weight at many places, and a classifier's last layer uses its own once.
_LEAST_SHARE_OF_WEIGHTS = 0.25


@dataclass(frozen=True)
class Layer:
    nodes: tuple[ir.Node, ...]
    """An operator, and those after it that it absorbs: a batch norm, and a ReLU or a clip."""
    weight: Array | None = None
    bias: Array | None = None
    """Of a convolution, with its batch norm folded in."""
    limits: tuple[float, float] = (-math.inf, math.inf)

    @property
    def node(self) -> ir.Node:
        return self.nodes[0]

    @property
    def inputs(self) -> list[ir.Value]:
        return operands(self.node)[: None if self.weight is None else 1]

    @property
    def output(self) -> ir.Value:
        return self.nodes[-1].outputs[0]

    @property
    def filters(self) -> int:
        return 0 if self.weight is None else len(self.weight)

    @property
    def groups(self) -> int:
        return self.node.attributes.get_int("group", 1)


def is_convolutional(graph: ir.Graph) -> bool:
    """A transformer with a convolution at its start is not."""
    sizes = [
        (node.op_type == "Conv" and node.graph is graph, tensor.size)
        for node in nodes_under(graph)
        if node.op_type in PRODUCTS or node.op_type == "Attention"
        for tensor in map(constant_of, node.inputs[:2])
        if tensor is not None
    ]
    own = sum(size for is_convolution, size in sizes if is_convolution)
    return own > _LEAST_SHARE_OF_WEIGHTS * sum(size for _, size in sizes)


def candidates(graph: ir.Graph, kept: Set[ir.Node]) -> list[Layer]:
    """In the order of the graph."""
    layers = []
    for node in (node for node in graph if node.domain == "" and node not in kept):
        if node.op_type == "Conv" and (layer := _convolution(node, kept)):
            layers.append(_with_its_activation(layer, kept))
        elif node.op_type in _BETWEEN_CONVOLUTIONS and len(node.outputs) == 1:
            layer = Layer((node,))
            layers.append(layer if node.op_type == "MaxPool" else _with_its_activation(layer, kept))
    return layers


def in_integers(layers: Sequence[Layer], spared: Set[ir.Node] = frozenset()) -> list[Layer]:
    """The convolutions, and what lies on a way from one of them to another."""
    convolutions = {layer.node for layer in layers if layer.weight is not None} - spared
    in_bytes = {layer.inputs[0] for layer in layers if layer.node in convolutions}
    reached = []
    for layer in layers:
        is_between = layer.weight is None and in_bytes.issuperset(layer.inputs)
        if is_between or layer.node in convolutions:
            reached.append(layer)
            in_bytes.add(layer.output)
    needed: set[ir.Value] = set()
    chosen = []
    for layer in reversed(reached):
        if layer.weight is not None or layer.output in needed:
            chosen.append(layer)
            needed.update(layer.inputs)
    return chosen[::-1]


def values_of(layers: Iterable[Layer]) -> list[ir.Value]:
    return list(dict.fromkeys(v for layer in layers for v in (*layer.inputs, layer.output)))


def _convolution(node: ir.Node, kept: Set[ir.Node]) -> Layer | None:
    if not (arrays := _constants(node)) or arrays[0].dtype != np.float32 or not arrays[0].size:
        return None
    weight, bias = arrays[0], arrays[1] if arrays[1:] else np.zeros(len(arrays[0]), np.float32)
    nodes, norm = (node,), _only_reader(node.outputs[0], kept)
    if weight.shape[1] * node.attributes.get_int("group", 1) < _FEWEST_CHANNELS:
        return None
    is_norm = norm is not None and norm.op_type == "BatchNormalization" and len(norm.outputs) == 1
    if norm is None or not is_norm or not (statistics := _constants(norm)):
        return Layer(nodes, weight, bias)
    scale, shift, mean, variance = statistics
    factor = scale / np.sqrt(variance + norm.attributes.get_float("epsilon", 1e-5))
    weight = (weight.T * factor).T.astype(np.float32)
    return Layer((node, norm), weight, ((bias - mean) * factor + shift).astype(np.float32))


def _with_its_activation(layer: Layer, kept: Set[ir.Node]) -> Layer:
    """Rounding to bytes clips anyway."""
    after = _only_reader(layer.output, kept)
    if after is not None and after.op_type == "Relu":
        return Layer((*layer.nodes, after), layer.weight, layer.bias, (0, math.inf))
    if after is not None and after.op_type == "Clip":
        limits = [float(limit.item()) for limit in _constants(after)]
        if len(limits) == 2 and limits[0] == 0 < limits[1]:
            return Layer((*layer.nodes, after), layer.weight, layer.bias, (0, limits[1]))
    return layer


def _only_reader(value: ir.Value, kept: Set[ir.Node]) -> ir.Node | None:
    if value.is_graph_output() or len(uses := list(value.uses())) != 1:
        return None
    node, index = uses[0]
    is_plain = node.domain == "" and node.graph is value.graph and node not in kept
    return node if is_plain and index == 0 else None


def _constants(node: ir.Node) -> list[Array]:
    """Its inputs after the first, or none unless all are constants."""
    tensors = [constant_of(value) for value in operands(node)[1:]]
    return [] if None in tensors else [tensor.numpy() for tensor in tensors if tensor is not None]
