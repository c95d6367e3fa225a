"""Takes nodes through the versions of their operators, one version at a time."""

from collections.abc import Iterator, Sequence
from itertools import count

import onnx_ir as ir
from onnx.defs import OpSchema

from zoo.graph import all_graphs, nodes_under, subgraphs_of, values_of
from zoo.plugin import ZooError, note
from zoo_plugins.passes.opset.downward import DOWNWARD, count_axes_forwards
from zoo_plugins.passes.opset.edit import BUILDER_OPSET, Edit, Obstacle, Replacement
from zoo_plugins.passes.opset.expansions import EXPANSIONS
from zoo_plugins.passes.opset.experimental import EXPERIMENTAL, is_experimental
from zoo_plugins.passes.opset.library import by_body, has_body
from zoo_plugins.passes.opset.schemas import check_and_infer, history, relabel, schema_at
from zoo_plugins.passes.opset.upward import UPWARD

# onnxruntime offers this in the default domain, at every opset.
_UNVERSIONED = "SimplifiedLayerNormalization"
_MOST_LISTED = 8


def is_premature(node: ir.Node, opset: int) -> bool:
    """Whether ONNX took up the operator only later. onnxruntime's optimiser writes such nodes."""
    return not node.domain and bool(versions := history(node.op_type)) and opset < versions[0]


def is_outside(node: ir.Node, opset: int) -> bool:
    """Whether it has to be written out even to stay in its opset."""
    return is_premature(node, opset) or is_experimental(node, opset)


def convert_or_explain(model: ir.Model, nodes: Sequence[ir.Node], source: int, target: int) -> None:
    """Rewrite `nodes` in place. After an error the model is half converted."""
    names = fresh_names(model)
    obstacles: dict[str, str] = {}
    for node in nodes:
        node.version = source
    for node in nodes:
        try:
            _convert(node, target, names)
        except Obstacle as obstacle:
            obstacles.setdefault(node.op_type, str(obstacle))
    if obstacles:
        causes = [f"{op_type}: {cause}" for op_type, cause in obstacles.items()]
        causes[_MOST_LISTED:] = list(obstacles)[_MOST_LISTED:]
        raise ZooError(
            f"cannot convert from opset {source} to {target}. " + "; ".join(causes),
            f"keep opset {source}, or choose one nearer to it",
        )


def _convert(node: ir.Node, target: int, names: Iterator[str]) -> None:
    if node.domain or node.op_type == _UNVERSIONED:
        return
    if is_experimental(node, node.version or target):
        edit = Edit(node, node.version or target)
        replace(edit, Replacement([EXPERIMENTAL[node.op_type](edit)]), target, names)
        return
    if not history(node.op_type):
        raise Obstacle("ONNX has no such operator")
    if is_premature(node, node.version or target):
        _adopt(node)
    wanted = max((n for n in history(node.op_type) if n <= target), default=None)
    while (current := _schema(node)).since_version != wanted:
        edit = Edit(node, node.version or target)
        up = current.since_version < target
        replacement = _step_up(edit, current) if up else _step_down(edit, current, target)
        if replacement is not None:
            replace(edit, replacement, target, names)
            return
        _insert(node, edit.op.nodes, BUILDER_OPSET, target, names)
    node.version = target
    check_and_infer(node, current)


def _schema(node: ir.Node) -> OpSchema:
    return _schema_at(node, node.version or 0)


def _schema_at(node: ir.Node, opset: int) -> OpSchema:
    if (schema := schema_at(node.op_type, opset)) is None:
        raise Obstacle(f"it came with opset {history(node.op_type)[0]}")
    return schema


def _adopt(node: ir.Node) -> None:
    """Read a premature node as the first standard version."""
    node.version = history(node.op_type)[0]
    if node.op_type == "LayerNormalization":
        for name in sorted(node.attributes.keys() - _schema(node).attributes.keys()):
            note(f"dropped LayerNormalization's attribute {name}, which onnxruntime ignores")
            del node.attributes[name]
    relabel(Edit(node, node.version), _schema(node), _schema(node))


def _step_up(edit: Edit, current: OpSchema) -> Replacement | None:
    node = edit.node
    version = min(n for n in history(node.op_type) if n > current.since_version)
    if (node.op_type, version) == ("Scan", 9):
        raise Obstacle("its first version has a batch axis")
    step = UPWARD.get((node.op_type, version))
    if step is not None and (replacement := step(edit)) is not None:
        return replacement
    relabel(edit, current, _schema_at(node, version))
    node.version = version
    return None


def _step_down(edit: Edit, current: OpSchema, target: int) -> Replacement | None:
    node, version = edit.node, current.since_version
    try:
        _schema_at(node, target)
        step = DOWNWARD.get((node.op_type, version))
        if step is not None and (replacement := step(edit)) is not None:
            return replacement
        relabel(edit, current, _schema_at(node, version - 1))
    except Obstacle:
        if node.op_type in EXPANSIONS:
            return EXPANSIONS[node.op_type](edit)
        if has_body(current):
            return by_body(edit, current)
        raise
    if version == 11:
        count_axes_forwards(edit)
    node.version = version - 1
    return None


def replace(edit: Edit, replacement: Replacement, target: int, names: Iterator[str]) -> None:
    node, graph = edit.node, edit.node.graph
    assert graph is not None
    made = [*edit.op.nodes, *replacement.nodes]
    _name(made, names)
    for old, new in zip(node.outputs, replacement.values, strict=False):
        if new is not None and old.name:
            new.name, new.type, new.shape = old.name, old.type, old.shape
            old.replace_all_uses_with(new, replace_graph_outputs=True)
    graph.insert_before(node, made)
    graph.remove(node, safe=True)
    _convert_new(edit.op.nodes, BUILDER_OPSET, target, names)
    _convert_new(replacement.nodes, replacement.version, target, names)


def _insert(
    before: ir.Node, nodes: Sequence[ir.Node], version: int, target: int, names: Iterator[str]
) -> None:
    assert before.graph is not None
    _name(nodes, names)
    before.graph.insert_before(before, nodes)
    _convert_new(nodes, version, target, names)


def _convert_new(nodes: Sequence[ir.Node], version: int, target: int, names: Iterator[str]) -> None:
    nested = list(_with_nested(nodes))
    for node in nested:
        node.version = version
    for node in nested:
        try:
            _convert(node, target, names)
        except Obstacle as obstacle:
            raise Obstacle(f"it takes {node.op_type}, and {obstacle}") from obstacle


def _with_nested(nodes: Sequence[ir.Node]) -> Iterator[ir.Node]:
    for node in nodes:
        yield node
        for subgraph in subgraphs_of(node):
            yield from nodes_under(subgraph)


def _name(nodes: Sequence[ir.Node], names: Iterator[str]) -> None:
    for node in _with_nested(nodes):
        node.name = f"{next(names)}/{node.op_type}"
        formals = [value for subgraph in subgraphs_of(node) for value in subgraph.inputs]
        for index, value in enumerate([*node.outputs, *formals]):
            value.name = value.name and f"{node.name}:{index}"


def fresh_names(model: ir.Model) -> Iterator[str]:
    taken = {
        (each.name or "").partition("/")[0]
        for graph in all_graphs(model)
        for each in (*graph, *values_of(graph))
    }
    return (name for number in count() if (name := f"opset_{number}") not in taken)
