"""Which sizes in a graph are equal in every run.

Fused kernels do not broadcast, so a fusion has to know this. Files rarely record it, and ONNX's
inference gives up at the first Reshape to a computed shape.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import onnx_ir as ir

from zoo.graph import constant_of, opset_of
from zoo_plugins.passes.facts import Facts, declared_facts, infer_outputs
from zoo_plugins.passes.fusion import shape_rules as rules
from zoo_plugins.passes.fusion.shape_rules import Known, Shape
from zoo_plugins.passes.fusion.size import Size

_INDICES = (ir.DataType.BOOL, ir.DataType.INT32, ir.DataType.INT64)
_ON_SCORES = ("Add", "Cast", "Div", "Mul", "Where")


class Shapes:
    def __init__(self, model: ir.Model) -> None:
        self._main, self._opset = model.graph, opset_of(model)
        self._known: dict[ir.Value, Known] = {}
        self._scores: set[ir.Value] = set()
        self._carriers: dict[tuple[ir.Graph | None, Size], tuple[ir.Value, int]] = {}
        self._successors: dict[ir.Value, ir.Value] = {}
        self.visit(model.graph.all_nodes())

    def __getitem__(self, value: ir.Value | None) -> Known:
        if value is None:
            return Known()
        if value not in self._known:
            self._known[value] = self._declared(value)
        return self._known[value]

    def of(self, value: ir.Value) -> Shape:
        """Empty where the rank is not known."""
        return self[value].shape or ()

    def carrier(self, graph: ir.Graph | None, size: Size) -> tuple[ir.Value, int] | None:
        """The earliest value in a graph that has this size, and on which axis."""
        if (found := self._carriers.get((graph, size))) is None:
            return None
        return self._successors.get(found[0], found[0]), found[1]

    def succeed(self, old: ir.Value, new: ir.Value) -> None:
        self._known[new], self._successors[old] = self[old], new

    def visit(self, nodes: Iterable[ir.Node]) -> None:
        for node in nodes:
            if node.op_type != "Constant" and node.inputs:
                self._known.update(zip(node.outputs, self._outputs(node), strict=False))
            for value in filter(None, (*node.inputs, *node.outputs)):
                for axis, size in enumerate(self.of(value) if value.name else ()):
                    self._carriers.setdefault((node.graph, size), (value, axis))

    def _declared(self, value: ir.Value) -> Known:
        facts = declared_facts(value)
        if facts.shape is None:
            return Known(facts.dtype)
        # Only the names of the model's inputs are a promise. Others are some tool's guess.
        named = value.is_graph_input() and value.graph is self._main
        shape = tuple(Size.of(d if named or isinstance(d, int) else None) for d in facts.shape)
        tensor = constant_of(value)
        if tensor is None or not _is_short_vector(facts.dtype, shape):
            return Known(facts.dtype, shape)
        return Known(facts.dtype, shape, tuple(map(Size.of, tensor.numpy().ravel().tolist())))

    def _outputs(self, node: ir.Node) -> list[Known]:
        given = [self[value] for value in node.inputs]
        results = self._inferred(node, given)
        if node.domain == "":
            shape = rules.shape_after(node, given)
        else:
            shape = rules.fused_shape_after(node, given) if node.domain == "com.microsoft" else None
        if shape is not None:
            results[0] = replace(results[0], shape=self._as_scores(node, shape))
        elif node.op_type == "Cast" and node.inputs[0] in self._scores:
            self._scores.add(node.outputs[0])
        if node.domain == "" and _is_short_vector(results[0].dtype, results[0].shape):
            results[0] = replace(results[0], elements=rules.elements_after(node, given))
        return [
            known if known.dtype and known.shape is not None else self._completed(known, value)
            for known, value in zip(results, node.outputs, strict=False)
        ]

    def _completed(self, known: Known, value: ir.Value) -> Known:
        declared = self._declared(value)
        shape = declared.shape if known.shape is None else known.shape
        return Known(known.dtype or declared.dtype, shape)

    def _inferred(self, node: ir.Node, given: Sequence[Known]) -> list[Known]:
        """ONNX's answer, with a name standing in for each symbolic size."""
        symbolic = (size for known in given for size in known.shape or () if size.fixed is None)
        names = {size: f"size{index}" for index, size in enumerate(symbolic)}
        sizes: dict[int | str | None, Size] = {name: size for size, name in names.items()}

        def as_facts(known: Known) -> Facts:
            dims = tuple(names.get(size, size.fixed) for size in known.shape or ())
            return Facts(known.dtype, None if known.shape is None else dims)

        def as_known(facts: Facts) -> Known:
            dims = facts.shape or ()
            shape = tuple(sizes.get(d) or Size.of(d if isinstance(d, int) else None) for d in dims)
            return Known(facts.dtype, None if facts.shape is None else shape)

        has_body = any(a.type == ir.AttributeType.GRAPH for a in node.attributes.values())
        found = [] if has_body else infer_outputs(node, self._opset, list(map(as_facts, given)))
        return [*map(as_known, found), *[Known()] * len(node.outputs)]

    def _as_scores(self, node: ir.Node, shape: Shape) -> Shape:
        """A mask is taken to fit the symbolic sizes of the scores, never to enlarge them."""
        if node.op_type == "MatMul" and len(self[node.inputs[1]].shape or ()) > 2:
            self._scores.add(node.outputs[0])
        scores = [self[value].shape or () for value in node.inputs if value in self._scores]
        if node.op_type not in _ON_SCORES or not scores or len(scores[0]) != len(shape):
            return shape
        if not _leads_to_softmax(node.outputs[0]):
            return shape
        self._scores.add(node.outputs[0])
        pairs = zip(scores[0], shape, strict=True)
        return tuple(own if own.fixed is None else joint for own, joint in pairs)


def _leads_to_softmax(value: ir.Value) -> bool:
    while readers := [n for n in value.consumers() if n.op_type in ("Softmax", *_ON_SCORES)]:
        if readers[0].op_type == "Softmax":
            return True
        value = readers[0].outputs[0]
    return False


def _is_short_vector(dtype: ir.DataType | None, shape: Shape | None) -> bool:
    if dtype not in _INDICES or shape is None or len(shape) > 1:
        return False
    return all(size.fixed is not None and size.fixed <= rules.LONGEST_VECTOR for size in shape)
