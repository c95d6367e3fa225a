"""What each convolution costs: how far the outputs move when it alone runs in integers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from zoo_plugins.passes.precision.convolutions.activations import Feeds, session_of
from zoo_plugins.passes.precision.convolutions.layers import Layer
from zoo_plugins.passes.precision.convolutions.writing import Rounding, write
from zoo_plugins.passes.precision.editing import Editor


def costs(
    model: ir.Model, convolutions: Sequence[Layer], rounding: Rounding, feeds: Feeds
) -> list[float]:
    """One graph serves all of them, with an input that says which is rounded."""
    copy = model.clone()
    editor, named = Editor(copy), ir.convenience.create_value_mapping(copy.graph)
    which = ir.val(editor.names.claim("rounded_layer"), ir.DataType.INT64, ())
    copy.graph.inputs.append(which)
    for at, layer in enumerate(convolutions):
        is_on = editor.node("is_on", "Equal", [which, editor.constant(at, np.int64)], {})
        _add_a_switch(editor, named, layer, rounding, is_on)
    totals = np.zeros(len(convolutions))
    with session_of(copy) as session:
        for feed in feeds:
            exact = session.run(None, {**feed, str(which.name): np.array(-1, np.int64)})
            for at in range(len(convolutions)):
                found = session.run(None, {**feed, str(which.name): np.array(at, np.int64)})
                totals[at] += sum(map(_error, exact, found))
    return [float(total) for total in totals]


def _add_a_switch(
    editor: Editor, named: dict[str, ir.Value], layer: Layer, rounding: Rounding, is_on: ir.Node
) -> None:
    x, exact = (named[str(value.name)] for value in (layer.inputs[0], layer.output))
    readers = list(exact.uses())
    twin = editor.node("rounded", "Conv", [x], dict(layer.node.attributes))
    branches = {"then_branch": twin, "else_branch": editor.node("exact", "Identity", [exact], {})}
    for node in branches.values():
        node.outputs[0].dtype = ir.DataType.FLOAT
    graphs = {k: ir.Graph([], n.outputs, nodes=[n], name=n.name) for k, n in branches.items()}
    switch = editor.node("switch", "If", is_on.outputs, graphs)
    graph, result = exact.graph, switch.outputs[0]
    assert isinstance(graph, ir.Graph)
    graph.insert_after(exact.producer() or graph[0], [is_on, switch])
    for reader, index in readers:
        reader.replace_input_with(index, result)
    if exact.is_graph_output():
        graph.outputs[graph.outputs.index(exact)] = result
    named[str(exact.name)] = result
    twins = {x: layer.inputs[0], twin.outputs[0]: layer.output}
    own = Rounding(
        {new: rounding.grids[old] for new, old in twins.items()},
        {new: rounding.balances[old] for new, old in twins.items()},
        {twin: rounding.kernels[layer.node]},
    )
    write(editor, [replace(layer, nodes=(twin,))], own)


def _error(exact: object, found: object) -> float:
    """As a share of the output's power. Other boxes or labels count as a whole error."""
    if not (isinstance(exact, np.ndarray) and isinstance(found, np.ndarray)):
        return 0.0
    if exact.shape != found.shape or exact.dtype.kind != "f":
        return float(not np.array_equal(exact, found))
    power = np.square(exact, dtype=np.float64).sum()
    error = np.square(found - exact, dtype=np.float64).sum()
    return float(error / power) if error < power else float(error > 0)
