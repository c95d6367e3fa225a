"""The checks of shapes that torch's recurrent layers make in Python, and tracing loses.

Without them, an input of the wrong size gives nonsense or kills the process. They change no value.
"""

from typing import Any

import torch

from zoo_importers._torch.editing import (
    INT,
    TENSOR,
    Builder,
    Node,
    Value,
    named_inputs,
)

RECURRENT_LAYERS = ("aten::lstm", "aten::gru", "aten::rnn_tanh", "aten::rnn_relu")


def check_recurrent_shapes(module: Any) -> None:
    """To be called before the module first runs."""
    graph = module.forward.graph
    torch._C._jit_pass_inline(graph)
    for node in (node for kind in RECURRENT_LAYERS for node in graph.findAllNodes(kind)):
        if "batch_first" in named_inputs(node):
            _check(Builder(graph, node), node)
        else:
            _check_packed(Builder(graph, node), node)


def _check_packed(build: Builder, node: Node) -> None:
    given = {name: value for name, (_, value) in named_inputs(node).items()}
    x, weight = given["data"], build.op("aten::__getitem__", [given["params"], 0])
    sizes = build.op("aten::size", [x, 0], INT), build.op("aten::size", [weight, 1], INT)
    node.replaceInput(0, _exactly(build, x, *sizes))


def _exactly(build: Builder, tensor: Value, *sizes: Value) -> Value:
    # `expand` refuses every wrong size but 1, and `reshape_as` then refuses that.
    expanded = build.op("aten::expand", [tensor, build.list_of(sizes, INT), False])
    return build.op("aten::reshape_as", [tensor, expanded])


def _check(build: Builder, node: Node) -> None:
    given = {name: value for name, (_, value) in named_inputs(node).items()}

    def size(tensor: Value, axis: Any) -> Value:
        return build.op("aten::size", [tensor, axis], INT)

    def item(items: Value, place: int) -> Value:
        return build.op("aten::__getitem__", [items, place])

    def number(flag: str) -> Value:
        return build.op("aten::Int", [given[flag]], INT)

    x, (x_weight, h_weight) = given["input"], (item(given["params"], place) for place in (0, 1))
    node.replaceInput(0, _exactly(build, x, size(x, 0), size(x, 1), size(x_weight, 1)))
    batch = size(x, build.op("aten::sub", [1, number("batch_first")], INT))
    directions = build.op("aten::add", [1, number("bidirectional")], INT)
    layers = build.op("aten::mul", [given["num_layers"], directions], INT)
    if node.kind() == "aten::lstm":
        cell_size = build.op("aten::floordiv", [size(h_weight, 0), 4], INT)
        hidden = _exactly(build, item(given["hx"], 0), layers, batch, size(h_weight, 1))
        cell = _exactly(build, item(given["hx"], 1), layers, batch, cell_size)
        node.replaceInput(1, build.list_of([hidden, cell], TENSOR))
    else:
        node.replaceInput(1, _exactly(build, given["hx"], layers, batch, size(h_weight, 1)))
