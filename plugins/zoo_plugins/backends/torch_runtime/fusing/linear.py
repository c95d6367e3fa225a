"""Products with a constant matrix: with their bias, and packed where they share an input."""

from collections import defaultdict
from collections.abc import Hashable

import torch
from torch.nn import functional

from zoo_plugins.backends.torch_runtime.graph import Graph, Links, Node, Value
from zoo_plugins.backends.torch_runtime.kernels.table import Kernel
from zoo_plugins.backends.torch_runtime.tensors import HALVES, Tensor, view_key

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
    """Queries, keys and values become one product, whose parts are views.

    A vocabulary seldom has an aligned size, so its product gets a few idle columns the same way.
    """
    groups: dict[Value, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.kernel is _LINEAR:
            groups[node.inputs[0]].append(node)
    packed: dict[Node, list[Node]] = {}
    shared: dict[Hashable, tuple[Value, Value | None]] = {}
    for x, group in groups.items():
        weights = [node.inputs[1].constant for node in group]
        if len(group) == 1 and not _idle_rows(weights):
            continue
        key = tuple(v and view_key(v.constant) for node in group for v in node.inputs[1:])
        if key not in shared:
            shared[key] = _joined(weights, [n.inputs[2] and n.inputs[2].constant for n in group])
        whole, names = Value(), tuple(name for node in group for name in node.names)
        widths = (*map(len, weights), _idle_rows(weights))
        packed |= {node: [] for node in group}
        packed[group[0]] = [
            Node("Linear", _LINEAR, [x, *shared[key]], [whole], names=names),
            Node("Split", _COLUMNS, [whole], [n.outputs[0] for n in group], {"widths": widths}),
        ]
    graph.nodes = [new for node in graph.nodes for new in packed.get(node, [node])]


def _idle_rows(weights: list[Tensor]) -> int:
    return -sum(map(len, weights)) % _ALIGNMENT if weights[0].dtype in HALVES else 0


def _joined(weights: list[Tensor], biases: list[Tensor]) -> tuple[Value, Value | None]:
    weights = [*weights, weights[0].new_zeros(_idle_rows(weights), weights[0].shape[1])]
    # Joining in the layout that the weights already have is a plain copy.
    is_by_row = weights[0].is_contiguous()
    weight = torch.cat(weights) if is_by_row else torch.cat([w.T for w in weights], 1).T
    if all(bias is None for bias in biases):
        return Value(weight), None
    pairs = zip(weights, [*biases, None], strict=True)
    bias = torch.cat([w.new_zeros(len(w)) if b is None else b for w, b in pairs])
    return Value(weight), Value(bias)
