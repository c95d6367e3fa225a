"""Walking an ONNX graph: constants are computed, and the rest becomes operations."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from zoo.graph import nodes_under, subgraphs_of
from zoo.plugin import ZooError
from zoo_plugins.exporters.coreml.folding import fold
from zoo_plugins.exporters.coreml.operators import OPERATORS
from zoo_plugins.exporters.coreml.program import (
    Program,
    Unsupported,
    Value,
    dtype_of,
    is_constant,
    is_fixed,
)
from zoo_plugins.exporters.coreml.site import Site
from zoo_plugins.exporters.coreml.widening import wide_nodes


def translate(
    program: Program,
    model: ir.Model,
    inputs: Mapping[ir.Value, Value],
    outputs: Sequence[ir.Value],
) -> list[Value]:
    """The values of `outputs`. Everything that stands in the way is named in one error."""
    walk = _Walk(program, model.opset_imports.get("", 1), dict(inputs))
    results = walk.through(model.graph, outputs)
    if walk.problems:
        raise ZooError(
            f"the Core ML exporter does not support {', '.join(sorted(walk.problems))}",
            "docs/reference/exports.md lists the operators; `--to onnx` takes every graph",
        )
    return results


def has_converter(node: ir.Node) -> bool:
    return not node.domain and node.op_type in (*OPERATORS, "Constant", "If")


class _Walk:
    def __init__(self, program: Program, opset: int, values: dict[ir.Value, Value]) -> None:
        self.program, self.opset, self.values = program, opset, values
        self.precision = program.float_type
        self.problems: set[str] = set()

    def through(self, graph: ir.Graph, outputs: Sequence[ir.Value]) -> list[Value]:
        wide = wide_nodes(graph)
        for node in _needed(graph, outputs):
            if node.outputs[0] in self.values:
                continue
            self.program.float_type = "float32" if node in wide else self.precision
            name = f"{node.domain}.{node.op_type}".lstrip(".")
            try:
                self._convert(node, name)
            except (Unsupported, ValueError, NotImplementedError) as reason:
                # coremltools refuses types and shapes with the latter two.
                self.problems.add(f"{name} ({str(reason).strip().splitlines()[0][:200]})")
        self.program.float_type = self.precision
        return [self._lookup(value) for value in outputs]

    def _lookup(self, value: ir.Value) -> Value:
        """None for what follows from a node that could not be converted."""
        if value not in self.values:
            producer = value.producer()
            if value.const_value is not None:
                self.values[value] = value.const_value.numpy()
            elif producer is not None and producer.op_type == "Constant":
                self.values[value] = fold(producer, [], self.opset)[0]
        return self.values.get(value)

    def _convert(self, node: ir.Node, name: str) -> None:
        site = Site(self.program, node, self.opset, self._lookup)
        given = [found for value, found in zip(node.inputs, site.inputs, strict=True) if value]
        if all(map(is_constant, given)) and not any(True for _ in subgraphs_of(node)):
            results = fold(node, self._as_declared(site), self.opset)
        elif not has_converter(node):
            self.problems.add(name)
            return
        elif any(value is None for value in given):
            return
        elif node.op_type == "If":
            taken = "then_branch" if site.constant(0).item() else "else_branch"
            branch = node.attributes[taken].as_graph()
            results = self.through(branch, list(branch.outputs))
        else:
            converted = OPERATORS[node.op_type](site)
            if site.unread:
                raise Unsupported(f"the attribute {min(site.unread)}")
            results = list(converted) if isinstance(converted, list | tuple) else [converted]
            if any(
                extra.uses() or extra.is_graph_output() for extra in node.outputs[len(results) :]
            ):
                raise Unsupported(f"its output {len(results)}")
        self.values.update(zip(site.last.outputs, map(_settled, results), strict=False))

    @staticmethod
    def _as_declared(site: Site) -> list[Value]:
        """Sizes that Core ML worked out are int32, where ONNX wants them in 64 bits."""
        return [
            found.astype(value.dtype.numpy())
            if value is not None and value.dtype == ir.DataType.INT32
            else found
            for value, found in zip(site.node.inputs, site.inputs, strict=True)
        ]


def _settled(value: Value) -> Value:
    """A fixed part of a flexible shape is a constant too."""
    if value is None or is_constant(value) or dtype_of(value).kind != "i" or value.sym_val is None:
        return value
    known = np.asarray(value.sym_val)
    return known.astype(np.int64) if all(map(is_fixed, known.flat)) else value


def _needed(graph: ir.Graph, outputs: Sequence[ir.Value]) -> list[ir.Node]:
    wanted: set[ir.Value | None] = set(outputs)
    nodes = []
    for node in reversed(graph):
        if not wanted.isdisjoint(node.outputs):
            nodes.append(node)
            wanted.update(node.inputs)
            for inner in subgraphs_of(node):
                wanted.update(inner.outputs, *(each.inputs for each in nodes_under(inner)))
    return nodes[::-1]
