"""One graph from several traces, which chooses among them by the sizes of its inputs."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir
from onnx_ir.passes import common

from zoo.graph import Builder, build_model
from zoo_importers._calls.finishing import infer_shapes_again
from zoo_importers._calls.signature import Signature
from zoo_importers.module.guards import Guard, in_graph
from zoo_importers.module.traces import Trace


def joined(branches: Sequence[tuple[Guard, Trace]], signature: Signature) -> ir.Model:
    models = [trace.as_onnx(signature) for _, trace in branches]
    if len(models) == 1:
        return models[0]
    for slot, *ways in zip(signature.outputs, *(one.graph.outputs for one in models), strict=True):
        if len({len(value.shape or ()) for value in ways}) > 1:
            signature.observed_shapes.pop(slot.name, None)  # Those runs all took one way.
    inputs = [
        ir.Value(name=slot.name, type=value.type, shape=ir.Shape(slot.shape))
        for slot, value in zip(signature.inputs, models[0].graph.inputs, strict=True)
    ]
    op = Builder("sizes")
    sizes = _sizes(inputs, op)
    tests = [in_graph(guard, sizes, op) for guard, _ in branches[:-1]]
    *graphs, rest = (_as_branch(one.graph, inputs, f"way{at}") for at, one in enumerate(models))
    for at, (test, graph) in reversed(list(enumerate(zip(tests, graphs, strict=True)))):
        inner = Builder(f"choice{at}") if at else op
        outputs = inner.node(
            "If", test, outputs=len(rest.outputs), then_branch=graph, else_branch=rest
        )
        for value, like in zip(outputs, graph.outputs, strict=True):
            value.type = like.type
        if at:
            rest = ir.Graph([], outputs, nodes=inner.nodes, name=f"choice{at}")
    opsets = {domain: version for one in models for domain, version in one.opset_imports.items()}
    model = build_model(op.nodes, inputs, outputs, opsets=opsets, ir_version=models[0].ir_version)
    common.LiftSubgraphInitializersToMainGraphPass()(model)
    common.DeduplicateHashedInitializersPass(size_limit=2**62)(model)
    infer_shapes_again(model)
    return model


def _sizes(inputs: Sequence[ir.Value], op: Builder) -> Mapping[str, ir.Value]:
    sizes: dict[str, ir.Value] = {}
    for value in inputs:
        for axis, dim in enumerate(value.shape or ()):
            if not isinstance(dim, int) and str(dim) not in sizes:
                size = op.Gather(op.Shape(value), op.constant(axis))
                sizes[str(dim)] = op.Cast(size, to=ir.DataType.DOUBLE)
    return sizes


def _as_branch(graph: ir.Graph, inputs: Sequence[ir.Value], name: str) -> ir.Graph:
    # A branch may not give an input or a weight as it is.
    for place, value in enumerate(graph.outputs):
        graph.append(copy := ir.node("Identity", [value]))
        copy.outputs[0].type = value.type
        graph.outputs[place] = copy.outputs[0]
    for own, outer in zip(graph.inputs, inputs, strict=True):
        own.replace_all_uses_with(outer)
    graph.inputs.clear()
    graph.name = name
    nodes = list(ir.traversal.RecursiveGraphIterator(graph))
    for node in nodes:
        node.name = f"{name}/{node.name}"
    for value in (
        *graph.initializers.values(),
        *(value for node in nodes for value in node.outputs),
    ):
        value.name = f"{name}/{value.name}"
    return graph
