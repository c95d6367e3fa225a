"""Moves the keys and values of cross-attention from the encoder to the decoder's first step.

transformers.js takes only the hidden states from an encoder.
"""

from collections.abc import Iterable, Mapping

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from zoo.graph import Builder, Names, constant_of, cut, free_values, operands
from zoo.plugin import ZooError, kv_cache

EARLIER_SOURCE = "past_encoder_sequence"
"""The length of that cache as an input: 0 in the first step."""


def merge_first_step(encoder: ir.Model, decoder: ir.Model) -> bool:
    """Changes both. False if the encoder makes no cache, as one from optimum does not."""
    made = {kv_cache.as_input(str(value.name)): value for value in encoder.graph.outputs}
    pasts = [v for v in decoder.graph.inputs if v.name in made and kv_cache.is_cache(str(v.name))]
    if not pasts:
        return False
    hidden, presents = made["last_hidden_state"], [made[str(past.name)] for past in pasts]
    graph, names = decoder.graph, Names(decoder.graph)
    states = _input(graph, "encoder_hidden_states", hidden, pasts[0])
    first = _projections(encoder, hidden, presents, states, graph, names)
    branch = ir.val(kv_cache.BRANCH, ir.DataType.BOOL, [1])
    graph.inputs.append(branch)

    readers = [list(past.uses()) for past in pasts]
    op = Builder("cross_attention")
    later = _handing_on(pasts)
    chosen = op.node("If", branch, outputs=2 * len(pasts), then_branch=later, else_branch=first)
    names.adopt(op.nodes[0])
    graph.insert_before(graph[0], op.nodes)
    for at, (past, present) in enumerate(zip(pasts, presents, strict=True)):
        used, given = chosen[at], chosen[len(pasts) + at]
        for node, index in readers[at]:
            node.replace_input_with(index, used)
        assert past.shape is not None
        batch, heads, _, width = past.shape
        used.type, used.shape = past.type, past.shape
        given.name, given.type = present.name, past.type
        given.shape = ir.Shape([batch, heads, "new_encoder_sequence", width])
        past.shape = ir.Shape([batch, heads, EARLIER_SOURCE, width])
        graph.outputs.append(given)
        encoder.graph.outputs.remove(present)
    for domain, version in encoder.opset_imports.items():
        decoder.opset_imports.setdefault(domain, version)
    RemoveUnusedNodesPass()(encoder)
    return True


def _input(graph: ir.Graph, name: str, hidden: ir.Value, past: ir.Value) -> ir.Value:
    if (found := next((value for value in graph.inputs if value.name == name), None)) is None:
        assert hidden.shape is not None and past.shape is not None
        shape = ir.Shape([past.shape[0], past.shape[2], hidden.shape[2]])
        graph.inputs.append(found := ir.Value(name=name, type=hidden.type, shape=shape))
    return found


def _projections(
    encoder: ir.Model,
    hidden: ir.Value,
    presents: list[ir.Value],
    states: ir.Value,
    decoder: ir.Graph,
    names: Names,
) -> ir.Graph:
    """The first step's branch, which gives each tensor twice: to attend to, and to keep."""
    op, same = Builder("states"), {hidden: states}
    axes = {dim: axis for axis, dim in enumerate(hidden.shape or ()) if not isinstance(dim, int)}
    # In float16 the projections read the states before the cast that makes them an output.
    while (last := hidden.producer()) and last.op_type in ("Cast", "Identity"):
        assert last.inputs[0] is not None
        hidden = last.inputs[0]
        same[hidden] = op.Cast(states, to=hidden.dtype) if hidden.dtype else states
    for node in filter(_is_always_true, encoder.graph):
        same[node.outputs[0]] = op.Greater(op.Size(states), op.constant(-1))
    nodes = _makers(encoder.graph, presents, same)
    branch = cut(nodes, encoder, presents).graph
    for original, copy in zip(free_values(nodes), list(branch.inputs), strict=True):
        if original in same:
            outer = same[original]
        elif original.const_value is not None:
            outer = ir.Value(name=names.claim(str(original.name)), const_value=original.const_value)
            decoder.register_initializer(outer)
        else:
            outer = _of_that_shape(op, copy, states, axes)
        copy.replace_all_uses_with(outer)
    branch.inputs.clear()
    branch.insert_before(branch[0], op.nodes)
    for value in (value for node in branch for value in node.outputs):
        value.shape = None  # The encoder has its own names for sizes.
        value.name = f"first/{value.name}"
    kept = Builder("kept")
    copies = [kept.Identity(value) for value in branch.outputs]
    branch.extend(kept.nodes)
    branch.outputs.extend(copies)
    return branch


def _is_always_true(node: ir.Node) -> bool:
    """`Size(x) > -1`, of which int8 makes a 1 that is not folded. Any `x` serves."""
    if node.op_type != "Greater":
        return False
    size, bound = operands(node)
    maker, number = size.producer(), constant_of(bound)
    if maker is not None and maker.op_type == "Cast":
        maker = operands(maker)[0].producer()
    is_negative = number is not None and bool((number.numpy() < 0).all())
    return maker is not None and maker.op_type == "Size" and is_negative


def _of_that_shape(
    op: Builder, given: ir.Value, states: ir.Value, axes: Mapping[ir.SymbolicDim, int]
) -> ir.Value:
    """Stands in for an input of the encoder, where a trace has read the sizes off that."""
    is_measured = all(node.op_type == "Shape" for node in given.consumers())
    dims = list(given.shape or ())
    if not (is_measured and dims and all(isinstance(dim, int) or dim in axes for dim in dims)):
        raise ZooError(
            f"the cache for cross-attention depends on the encoder's {given.name}, which "
            "transformers.js does not give to the decoder"
        )
    sizes = [
        op.constant([dim])
        if isinstance(dim, int)
        else op.Gather(op.Shape(states), op.constant([axes[dim]]))
        for dim in dims
    ]
    return op.ConstantOfShape(op.Concat(*sizes, axis=0))


def _makers(graph: ir.Graph, wanted: list[ir.Value], given: Iterable[ir.Value]) -> list[ir.Node]:
    """The nodes that lead from `given` to `wanted`, in their order."""
    needed, known, nodes = set(wanted), set(given), []
    for node in reversed(graph):
        if needed.intersection(node.outputs) - known:
            nodes.append(node)
            needed.update(free_values([node]))
    return nodes[::-1]


def _handing_on(pasts: list[ir.Value]) -> ir.Graph:
    """The branch of later steps. The loader keeps the first step's, so it is given empty ones."""
    op = Builder("later")
    zero, axis = op.constant([0]), op.constant([2])
    outputs = [op.Identity(past) for past in pasts]
    outputs += [op.Slice(past, zero, zero, axis) for past in pasts]
    return ir.Graph([], outputs, nodes=op.nodes, name="later")
