"""Writes a standard operator out in the simpler ones that define it."""

from collections.abc import Iterator

import onnx_ir as ir
from onnx.defs import OpSchema

from zoo.graph import graphs_under, infer_shapes, isolate, opset_of, subgraphs_of
from zoo.plugin import ZooError, note
from zoo_plugins.passes.lowering.base import Lowering, Results
from zoo_plugins.passes.lowering.site import NotUnderstood, Site
from zoo_plugins.passes.opset.edit import Edit, Obstacle, Replacement
from zoo_plugins.passes.opset.expansions import EXPANSIONS
from zoo_plugins.passes.opset.library import by_body, has_body
from zoo_plugins.passes.opset.nodes import fresh_names, replace
from zoo_plugins.passes.opset.schemas import check_and_infer, history, schema_at

# Every runtime has kernels for the operators from before this opset.
_NEWER_SINCE = 14


class Decompose(Lowering):
    """Each node is written out and folded in a model of its own, so the rest stays as it is."""

    oldest_opset = 9

    def __init__(self, operators: str = "") -> None:
        self._named = frozenset(name.strip() for name in operators.split("+")) - {""}

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        opset = opset_of(model)
        for name in sorted(self._named):
            if _definition(name, opset) is None:
                note(f"{name} left as it is: it has no function body in opset {opset}")
        return super().call(model)

    def matches(self, node: ir.Node, opset: int) -> bool:
        if not self._named:
            return _is_newer(node, opset)
        is_named = not node.domain and node.op_type in self._named
        return is_named and _definition(node.op_type, opset) is not None

    def expand(self, site: Site) -> Results:
        # This imports onnxscript, which takes longer than all the rest.
        from zoo_plugins.passes.fold_constants import fold

        model, actual = _alone(site)
        try:
            self._write_out(model, site.op.opset)
            fold(model)
        except (Obstacle, ZooError) as reason:
            raise NotUnderstood(str(reason)) from reason
        results = iter(_transplant(model.graph, actual, site))
        return [next(results) if value.name else None for value in site.node.outputs]

    def _write_out(self, model: ir.Model, opset: int) -> None:
        """Bodies use newer operators in turn. One of those that cannot be written out stays."""
        names = fresh_names(model)
        _decompose(model.graph[0], opset, names)
        tried: set[ir.Node] = set()
        while inner := [
            node
            for node in model.graph.all_nodes()
            if node not in tried and (_is_newer(node, opset) or self.matches(node, opset))
        ]:
            tried.update(inner)
            infer_shapes(model)
            for node in inner:
                if all(value.type for value in node.inputs if value is not None):
                    _decompose(node, opset, names)


def _definition(op_type: str, opset: int) -> OpSchema | None:
    schema = schema_at(op_type, opset)
    return schema if schema and (has_body(schema) or op_type in EXPANSIONS) else None


def _is_newer(node: ir.Node, opset: int) -> bool:
    schema = None if node.domain else schema_at(node.op_type, opset)
    return schema is not None and has_body(schema) and history(node.op_type)[0] >= _NEWER_SINCE


def _alone(site: Site) -> tuple[ir.Model, dict[ir.Value, ir.Value]]:
    """A model of this node only, and the real value that each of its inputs stands for."""
    node, opset = site.node, site.op.opset
    schema = _definition(node.op_type, opset)
    assert schema is not None
    if any(True for _ in subgraphs_of(node)):
        raise NotUnderstood("it has a subgraph")
    site.limit_inputs(schema.max_input)
    for index in range(schema.min_input):
        site.required(index)
    site.unread_attributes -= schema.attributes.keys()

    inputs = [_stand_in(site, index) for index in range(len(node.inputs))]
    actual = {new: old for new, old in zip(inputs, node.inputs, strict=True) if new and old}
    outputs = [f"output_{index}" if site.wants(index) else "" for index in range(len(node.outputs))]
    return isolate(node, inputs, outputs, opset), actual


def _stand_in(site: Site, index: int) -> ir.Value | None:
    if (value := site.optional(index)) is None:
        return None
    facts = site.facts(value)
    # Exporters reuse a name for sizes that differ, so folding is not told the names.
    sizes = [size if isinstance(size, int) and size >= 0 else None for size in facts.shape or ()]
    return ir.Value(
        name=f"input_{index}",
        type=ir.TensorType(facts.dtype) if facts.dtype else None,
        shape=None if facts.shape is None else ir.Shape(sizes),
    )


def _decompose(node: ir.Node, opset: int, names: Iterator[str]) -> None:
    edit, schema = Edit(node, opset), _definition(node.op_type, opset)
    assert schema is not None
    check_and_infer(node, schema)
    if node.op_type == "CastLike":
        # Both have the same attributes in every opset.
        to = ir.AttrInt64("to", edit.dtype(1))
        cast = ir.Node("", "Cast", [edit.input(0)], [to, *node.attributes.values()])
        cast.outputs[0].name = "cast"
        replacement = Replacement(cast.outputs, [cast], opset)
    elif node.op_type in EXPANSIONS:
        replacement = EXPANSIONS[node.op_type](edit)
    else:
        replacement = by_body(edit, schema)
    replace(edit, replacement, opset, names)


def _transplant(graph: ir.Graph, actual: dict[ir.Value, ir.Value], site: Site) -> list[ir.Value]:
    """Move the nodes to the site's builder, and give the graph's outputs."""
    for scope in list(graphs_under(graph)):
        _spell_out_constants(scope)
    results = [actual.get(value, value) for value in graph.outputs]
    graph.outputs.clear()
    for stand_in, value in actual.items():
        stand_in.replace_all_uses_with(value)
    for node in graph.all_nodes():
        node.name = site.op.unique_name(node.op_type)
        node.metadata_props.clear()
        for index, value in enumerate(node.outputs):
            # The shapes hold names that mean something only in the small model.
            value.name, value.shape = value.name and f"{node.name}:{index}", None
    nodes = list(graph)
    graph.remove(nodes)
    site.op.include(nodes)
    return results


def _spell_out_constants(graph: ir.Graph) -> None:
    """Every constant becomes a Constant node with a tensor, the one form that all runtimes read."""
    for node in graph:
        if node.op_type == "Constant" and "value" not in node.attributes:
            tensor = ir.convenience.get_const_tensor(node.outputs[0])
            node.attributes.clear()
            node.attributes["value"] = ir.convenience.convert_attribute("value", tensor)
    for value in list(graph.initializers.values()):
        constant = ir.node("Constant", [], {"value": value.const_value})
        constant.outputs[0].type = value.type
        if len(graph):
            graph.insert_before(graph[0], constant)
        else:
            graph.append(constant)
        value.replace_all_uses_with(constant.outputs[0], replace_graph_outputs=True)
    graph.initializers.clear()
