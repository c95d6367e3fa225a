"""Graphs for passes: ones that they were not written for, and harder forms of the sample."""

from typing import Any

import onnx
from onnx import helper

BYSTANDERS = {
    "a lone Relu": "g (float[2] x) => (float[2] y) { y = Relu (x) }",
    "a graph of integers": """g (int64[n, 3] x) => (int64[n, 3] y, int64[2] size) {
        y = Add (x, x)  size = Shape (y)
    }""",
    "a loop": """g (float[n] x) => (float[n] y) <int64 count = {3}, bool go = {1}> {
        y = Loop (count, go, x) <body = b (int64 i, bool c, float[n] v) => (bool d, float[n] w) {
            d = Identity (c)  w = Add (v, x)
        }>
    }""",
    "a local function": """g (float[2] x) => (float[2] y) { y = org.example.Twice (x) }
        <domain: "org.example", opset_import: ["": 13]> Twice (a) => (b) { b = Add (a, a) }""",
}


def inside_a_branch(model: onnx.ModelProto) -> onnx.ModelProto:
    """The graph as both branches of an If. Its inputs and weights stay outside."""
    graph = model.graph
    branches: dict[str, Any] = {}
    for side in ("then_branch", "else_branch"):
        prefixed = onnx.compose.add_prefix_graph(
            graph, f"{side}_", rename_inputs=False, rename_initializers=False
        )
        outside = [v.name for v in graph.input] + [w.name for w in graph.initializer]
        outer = {f"{side}_{name}": name for name in outside}
        for node in prefixed.node:
            node.input[:] = [outer.get(name, name) for name in node.input]
        branches[side] = helper.make_graph(prefixed.node, side, [], prefixed.output)
    names = [output.name for output in graph.output]
    del graph.node[:], graph.value_info[:]
    graph.node.append(helper.make_node("If", ["which_branch"], names, **branches))
    graph.input.append(helper.make_tensor_value_info("which_branch", onnx.TensorProto.BOOL, []))
    return model


def with_every_value_an_output(model: onnx.ModelProto) -> onnx.ModelProto:
    """Those whose type and rank can be inferred, since an output has to declare them."""
    graph = model.graph
    inner = {name for node in graph.node for name in node.output} - {o.name for o in graph.output}
    graph.output.extend(
        value
        for value in onnx.shape_inference.infer_shapes(model).graph.value_info
        if value.name in inner and value.type.tensor_type.HasField("shape")
    )
    return model
