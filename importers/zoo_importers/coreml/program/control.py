"""Branches, loops, the lists that loops fill, states, and the end of a classifier."""

from collections.abc import Sequence

import onnx_ir as ir

from zoo.graph import Builder
from zoo_importers.coreml.program.calls import INT64, Call, Converter, Refusal

_BOOL = ir.DataType.BOOL


def _subgraph(
    op: Builder,
    inputs: Sequence[ir.Value],
    outputs: Sequence[ir.Value],
    dtypes: Sequence[ir.DataType],
) -> ir.Graph:
    # A subgraph may not give out an outer value as it is.
    own = [op.Identity(value) for value in outputs]
    for value, dtype in zip(own, dtypes, strict=True):
        value.dtype = dtype
    return ir.Graph(inputs, own, nodes=op.nodes, name=op.unique_name("graph"))


def _cond(call: Call) -> Sequence[ir.Value]:
    dtypes, branches = [result.dtype for result in call.results], {}
    for name, block in zip(("then_branch", "else_branch"), call.blocks, strict=True):
        inner = Builder(call.op.unique_name(name))
        branches[name] = _subgraph(inner, [], block(inner, []), dtypes)
    return call.op.node("If", call.cast("pred", _BOOL), outputs=len(dtypes), **branches)


def _while_loop(call: Call) -> Sequence[ir.Value]:
    (condition, body), initial = call.blocks, call.values("loop_vars")
    inner, dtypes = Builder(call.op.unique_name("body")), [each.dtype for each in call.results]

    def goes_on(op: Builder, values: Sequence[ir.Value]) -> ir.Value:
        return op.Reshape(condition(op, values)[0], op.constant([], INT64))

    counters = [
        ir.val(inner.unique_name("counter"), dtype, ir.Shape([])) for dtype in (INT64, _BOOL)
    ]
    carried = [ir.val(inner.unique_name("carried"), dtype) for dtype in dtypes]
    updated = body(inner, carried)
    outputs = [goes_on(inner, updated), *updated]
    graph = _subgraph(inner, [*counters, *carried], outputs, [_BOOL, *dtypes])
    first = goes_on(call.op, initial)
    return call.op.node("Loop", None, first, *initial, outputs=len(dtypes), body=graph)


def _make_list(call: Call) -> ir.Value:
    """A list is one tensor, with its elements along the first axis."""
    call.ignore("dynamic_length", "elem_shape", "dtype")
    sizes = [size for size in call.results[0].shape if size is not None]
    if len(sizes) != len(call.results[0].shape) - 1:
        raise Refusal("with elements of a flexible shape")
    op = call.op
    length = op.Reshape(call.cast("init_length"), call.ints(1)) if "init_length" in call else 1
    return op.Expand(call.number(0), call.ints(length, *sizes))


def _written(call: Call, indices: str, elements: ir.Value) -> ir.Value:
    op, rank = call.op, call.rank("ls")
    places = op.Reshape(call.cast(indices), call.ints(-1, 1))
    needed = op.Add(op.ReduceMax(places, keepdims=0), call.ints(1))
    missing = op.Max(op.Sub(needed, op.Shape(call["ls"], end=1)), call.ints(0))
    grown = op.Pad(call["ls"], call.ints(*[0] * rank, missing, *[0] * (rank - 1)))
    return op.ScatterND(grown, places, elements)


def _list_length(call: Call) -> ir.Value:
    op = call.op
    return op.Cast(op.Gather(op.Shape(call["ls"]), op.constant(0)), to=ir.DataType.INT32)


def _write_state(call: Call) -> Sequence[ir.Value]:
    if call.op is not call.root:
        raise Refusal("inside a branch or a loop")
    call.operand("input").value = call["data"]
    return []


def _classify(call: Call) -> Sequence[ir.Value]:
    op, classes = call.op, call.array("classes")
    probabilities = op.Reshape(call["probabilities"], call.ints(-1, classes.size))
    best = op.Gather(call["classes"], op.ArgMax(probabilities, axis=1, keepdims=0))
    call.results[0].shape, call.results[1].shape = (None,), (None, classes.size)
    return [best, probabilities]


CONVERTERS: dict[str, Converter] = {
    "classify": _classify,
    "cond": _cond,
    "list_gather": lambda c: c.op.Gather(c["ls"], c.cast("indices")),
    "list_length": _list_length,
    "list_read": lambda c: c.op.Gather(c["ls"], c.op.Squeeze(c.cast("index"))),
    "list_scatter": lambda c: _written(c, "indices", c["value"]),
    "list_write": lambda c: _written(c, "index", c.op.Unsqueeze(c["value"], c.ints(0))),
    "make_list": _make_list,
    "read_state": lambda c: c["input"],
    "while_loop": _while_loop,
    "write_state": _write_state,
}
