"""Branches and loops, whose inner networks read and overwrite the blobs around them."""

from collections.abc import Callable, Iterator, Sequence

import onnx_ir as ir
from onnx_ir import Value

from zoo.plugin import ZooError
from zoo_importers.coreml.features import Message
from zoo_importers.coreml.networks.blobs import Blobs
from zoo_importers.coreml.networks.network import FLOAT, INT64, Network, Params, shape

Run = Callable[[Message, Blobs], None]
"""Converts the layers of an inner network."""
Sizes = list[int | None]

_BOOL = ir.DataType.BOOL
_SMALLEST_TRUTH = 1e-6


def inner_networks(layer: Message) -> list[Message]:
    choices, repeated = layer.branch, layer.loop
    return [choices.ifBranch, choices.elseBranch, repeated.conditionNetwork, repeated.bodyNetwork]


def branch(blobs: Blobs, p: Params, run: Run, operands: Sequence[Value]) -> None:
    (condition,) = operands
    sides = blobs.inner("then"), blobs.inner("else")
    run(p.ifBranch, sides[0])
    run(p.elseBranch, sides[1])
    results = {}
    for name in dict.fromkeys(_written(p.ifBranch, p.elseBranch)):
        shapes = [shape(side.get(name)) for side in sides if name in side.values]
        if len(shapes) == len(sides) and len(shapes[0]) == len(shapes[1]):
            results[name] = _common(*shapes)
        else:
            blobs.values.pop(name, None)
    if results:
        then, otherwise = (side.net.graph([], [*map(side.get, results)]) for side in sides)
        inputs = [_holds(blobs.net, condition)]
        _overwrite(blobs, results, "If", inputs, then_branch=then, else_branch=otherwise)


def loop(blobs: Blobs, p: Params, run: Run, operands: Sequence[Value]) -> None:
    net, limit = blobs.net, None
    if operands:
        (count,) = operands
        limit = net.scalar(net.indices(count))
    elif p.maxLoopIterations or not p.conditionVar:
        limit = net.constant(p.maxLoopIterations, INT64)
    starts = _goes_on(blobs, p, run)
    names = _written(p.bodyNetwork, p.conditionNetwork)
    carried = {name: shape(blobs.get(name)) for name in names if name in blobs.values}
    if not carried:
        return
    # A size that one pass changes is flexible in every pass.
    body, after = _body(blobs, p, run, carried)
    while after != carried:
        carried = after
        body, after = _body(blobs, p, run, carried)
    _overwrite(blobs, carried, "Loop", [limit, starts, *map(blobs.get, carried)], body=body)


def _body(
    outer: Blobs, p: Params, run: Run, carried: dict[str, Sizes]
) -> tuple[ir.Graph, dict[str, Sizes]]:
    blobs = outer.inner("body")

    def given(dtype: ir.DataType, sizes: Sizes) -> Value:
        return ir.val(blobs.net.unique_name("input"), dtype, ir.Shape(sizes))

    inputs = [given(INT64, []), given(_BOOL, [])]
    for name, sizes in carried.items():
        inputs.append(given(FLOAT, sizes))
        blobs.put(name, inputs[-1], short=False)
    run(p.bodyNetwork, blobs)
    outputs = [_goes_on(blobs, p, run), *map(blobs.get, carried)]
    after = {name: _common(sizes, shape(blobs.get(name))) for name, sizes in carried.items()}
    return blobs.net.graph(inputs, outputs), after


def _goes_on(blobs: Blobs, p: Params, run: Run) -> Value:
    run(p.conditionNetwork, blobs)
    net = blobs.net
    return _holds(net, blobs.get(p.conditionVar)) if p.conditionVar else net.constant(True)


def _holds(net: Network, x: Value) -> Value:
    return net.Greater(net.Abs(net.scalar(x)), net.number(_SMALLEST_TRUTH))


def _written(*networks: Message) -> Iterator[str]:
    for network in networks:
        for layer in network.layers:
            yield from layer.output
            yield from _written(*inner_networks(layer))


def _common(first: Sizes, second: Sizes) -> Sizes:
    if len(first) != len(second):
        raise ZooError(f"it changes the rank of a blob, from {first} to {second}")
    return [a if a == b else None for a, b in zip(first, second, strict=True)]


def _overwrite(
    blobs: Blobs,
    results: dict[str, Sizes],
    op_type: str,
    inputs: Sequence[Value | None],
    **graphs: ir.Graph,
) -> None:
    values = blobs.net.control(op_type, inputs, list(results.values()), graphs)
    for name, value in zip(results, values, strict=True):
        blobs.put(name, value, short=False)


LAYERS: dict[str, Callable[[Blobs, Params, Run, Sequence[Value]], None]] = {
    "branch": branch,
    "loop": loop,
}
