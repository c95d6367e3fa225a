"""Products with a constant matrix: with their bias, and packed where they share an input."""

from collections import defaultdict
from collections.abc import Hashable

import torch
from torch.nn import functional

from zoo_plugins.backends.torch_runtime.graph import Graph, Links, Node, Value
from zoo_plugins.backends.torch_runtime.kernels.table import Kernel
from zoo_plugins.backends.torch_runtime.tensors import HALVES, Tensor

# cuBLAS's fast half-precision kernels need rows of a multiple of 16 bytes.
_ALIGNMENT = 8


def _linear(x: Tensor, weight: Tensor, bias: Tensor = None) -> Tensor:
    return functional.linear(x, weight, bias)


def _columns(x: Tensor, *, widths: tuple[int, ...]) -> tuple[Tensor, ...]:
    return tuple(x.split_with_sizes(widths, -1))


_LINEAR, _COLUMNS = Kernel(_linear), Kernel(_columns, outputs=None)


def fuse_linear(node: Node, links: Links) -> list[Node] | None:
    if node.op == "MatMul":
        return _as_linear(node, None, node)
    if node.op == "Add":
        for product, bias in (node.inputs, node.inputs[::-1]):
            if bias.constant is not None and (matmul := links.private_maker(product, "MatMul")):
                return _as_linear(matmul, bias, node)
    return None


def _as_linear(matmul: Node, bias: Value | None, last: Node) -> list[Node] | None:
    x, matrix = matmul.inputs[0], matmul.inputs[1].constant
    if matrix is None or matrix.ndim != 2 or not matrix.is_floating_point():
        return None
    if bias is not None and bias.constant.shape != matrix.shape[1:]:
        return None
    names = matmul.names if last is matmul else matmul.names + last.names
    return [Node("Linear", _LINEAR, [x, Value(matrix.T), bias], last.outputs, names=names)]


def pack_linears(graph: Graph) -> None:
    """Queries, keys and values become one product, whose parts are views."""
    groups: dict[Hashable, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.kernel is _LINEAR:
            groups[node.inputs[0]].append(node)
    packed: dict[Node, list[Node]] = {}
    for group in groups.values():
        if len(group) > 1:
            packed |= {node: [] for node in group} | {group[0]: _joined(group)}
    graph.nodes = [new for node in graph.nodes for new in packed.get(node, [node])]


def align_linears(graph: Graph) -> None:
    """A vocabulary seldom has an aligned size, so its product gets a few idle columns."""

    def is_ragged(node: Node) -> bool:
        weight = node.inputs[1].constant
        return weight.dtype in HALVES and len(weight) % _ALIGNMENT != 0

    graph.nodes = [
        new
        for node in graph.nodes
        for new in (_joined([node]) if node.kernel is _LINEAR and is_ragged(node) else [node])
    ]


def _joined(group: list[Node]) -> list[Node]:
    weights = [node.inputs[1].constant for node in group]
    biases = [node.inputs[2] and node.inputs[2].constant for node in group]
    if weights[0].dtype in HALVES and (idle := -sum(map(len, weights)) % _ALIGNMENT):
        weights.append(weights[0].new_zeros(idle, weights[0].shape[1]))
        biases.append(None)
    bias = None
    if any(each is not None for each in biases):
        pairs = zip(weights, biases, strict=True)
        bias = Value(torch.cat([w.new_zeros(len(w)) if b is None else b for w, b in pairs]))
    # Joining in the layout that the weights already have is a plain copy.
    is_by_row = weights[0].is_contiguous()
    weight = torch.cat(weights) if is_by_row else torch.cat([w.T for w in weights], 1).T
    whole, names = Value(), tuple(name for node in group for name in node.names)
    parts = [node.outputs[0] for node in group]
    return [
        Node("Linear", _LINEAR, [group[0].inputs[0], Value(weight), bias], [whole], names=names),
        Node("Split", _COLUMNS, [whole], parts, {"widths": tuple(map(len, weights))}),
    ]
