"""Putting the bodies of local functions in place of their calls.

onnx-ir's inliner fails on calls that leave outputs out, on graphs as attributes and on functions
that return an input, and it makes a node compute the outputs that it skips.
"""

import graphlib
from collections import defaultdict
from collections.abc import Collection

import onnx
import onnx_ir as ir

from zoo.graph import Names, all_graphs, nodes_under
from zoo.plugin import ZooError

_MOST_NODES = 2_000_000
_BROKEN = "the file is not valid ONNX: export the model again"


def inline(model: ir.Model, chosen: Collection[ir.OperatorIdentifier]) -> dict[int, list[ir.Node]]:
    """Inline and remove these functions. No other function may call them.

    Returns the new standard nodes that are written in another opset than the model's, by opset.
    """
    functions = {key: model.functions[key] for key in chosen}
    _check_size(model, functions)
    names = Names(model.graph)
    foreign: dict[int, list[ir.Node]] = defaultdict(list)
    pending = [node for node in model.graph.all_nodes() if node.op_identifier() in functions]
    pending.reverse()
    while pending:
        if (call := pending.pop()).graph is None:
            continue
        function = functions[call.op_identifier()]
        for node in _expand(call, function, names):
            if node.op_identifier() in functions:
                pending.append(node)
            elif (opset := _differing_opset(node, function, model)) is not None:
                foreign[opset].append(node)
    for key in functions:
        del model.functions[key]
    return foreign


def domains_in_use(model: ir.Model) -> set[str]:
    called = {node.domain for graph in all_graphs(model) for node in graph}
    return called | {function.domain for function in model.functions.values()} | {""}


def _check_size(model: ir.Model, functions: dict[ir.OperatorIdentifier, ir.Function]) -> None:
    calls = {
        key: [node.op_identifier() for node in nodes_under(function.graph)]
        for key, function in functions.items()
    }
    sizes: dict[ir.OperatorIdentifier, int] = {}
    try:
        for key in graphlib.TopologicalSorter(calls).static_order():
            sizes[key] = 1 + sum(sizes[called] for called in calls.get(key, ()))
    except graphlib.CycleError as error:
        raise ZooError(f"the function {error.args[1][0][1]} calls itself", _BROKEN) from error
    if sum(sizes.get(node.op_identifier(), 1) for node in model.graph.all_nodes()) > _MOST_NODES:
        raise ZooError(
            f"with its functions inlined, the graph would have over {_MOST_NODES:,} nodes",
            "run it on a backend that takes local functions",
        )


def _expand(call: ir.Node, function: ir.Function, names: Names) -> list[ir.Node]:
    """Replace one call, and give the new nodes with those of their subgraphs."""
    if len(call.inputs) > len(function.inputs) or len(call.outputs) > len(function.outputs):
        raise ZooError(
            f"a call of {function.name} has more inputs or outputs than the function", _BROKEN
        )
    body = function.graph.clone()
    results = _own_results(body, len(call.outputs))
    for node in nodes_under(body):
        _bind_attributes(node, call, function)
    for index, formal in enumerate(body.inputs):
        for user, position in formal.uses():
            actual = call.inputs[index] if index < len(call.inputs) else None
            user.replace_input_with(position, actual)
    nested, nodes = nodes_under(body), list(body)
    body.outputs.clear()
    body.remove(nodes)
    for node in nodes:
        names.adopt(node, f"{call.name or function.name}/")

    assert call.graph is not None
    call.graph.insert_before(call, nodes)
    for old, new in zip(call.outputs, results, strict=True):
        if old.name:
            new.name, new.type = old.name, old.type or new.type
            new.shape = new.shape if old.shape is None else old.shape
            old.replace_all_uses_with(new, replace_graph_outputs=True)
    call.graph.remove(call, safe=True)
    return nested


def _own_results(body: ir.Graph, count: int) -> list[ir.Value]:
    """Each result takes the caller's name, so it cannot be an input or another result."""
    results: list[ir.Value] = []
    for value in body.outputs[:count]:
        is_own = value.producer() is not None and value not in results
        if not is_own:
            body.append(ir.node("Identity", [value]))
        results.append(value if is_own else body[-1].outputs[0])
    return results


def _bind_attributes(node: ir.Node, call: ir.Node, function: ir.Function) -> None:
    for name, attribute in list(node.attributes.items()):
        if (parameter := attribute.ref_attr_name) is None:
            continue
        del node.attributes[name]
        given = call.attributes.get(parameter, function.attributes.get(parameter))
        if given is None or given.value is None:
            continue
        value = given.value
        if given.type == ir.AttributeType.GRAPH:
            value = value.clone(allow_outer_scope_values=True)
        node.attributes[name] = ir.Attr(name, given.type, value)


def _differing_opset(node: ir.Node, function: ir.Function, model: ir.Model) -> int | None:
    """Also imports the node's domain into the model."""
    domain = node.domain
    if (own := function.opset_imports.get(domain)) is None:
        return None
    opset = model.opset_imports.setdefault(domain, own)
    if _since(node, own) == _since(node, opset):
        return None
    if domain:
        raise ZooError(
            f"the function {function.name} has {node.op_type} of {domain} {own}, "
            f"and the model imports version {opset}",
            _BROKEN,
        )
    return own


def _since(node: ir.Node, opset: int) -> int | None:
    key = (node.op_type, opset, node.domain)
    return onnx.defs.get_schema(*key).since_version if onnx.defs.has(*key) else None
