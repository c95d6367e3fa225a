"""What every fusion shares: visiting its nodes, and putting new ones in the place of a match."""

from abc import abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from zoo.graph import Names, opset_of
from zoo_plugins.passes.fusion.matching import MICROSOFT, Matcher
from zoo_plugins.passes.fusion.size import Size
from zoo_plugins.passes.lowering.base import Lowering
from zoo_plugins.passes.opset_builder import OpsetBuilder


class Editor(Matcher):
    """One run of a fusion over a model."""

    def __init__(self, model: ir.Model) -> None:
        super().__init__(model)
        self.model = model
        self.opset = opset_of(model)
        self.names = Names(model.graph)
        self.modified = False
        self.shared: dict[Hashable, ir.Value] = {}
        """What one layer has built and later ones can use, such as a mask or packed weights."""

    def builder(self, near: ir.Node) -> OpsetBuilder:
        return OpsetBuilder(near.name or near.op_type, self.opset)

    def fused(
        self, op: OpsetBuilder, op_type: str, *inputs: ir.Value | None, **attributes: Any
    ) -> Sequence[ir.Value]:
        """The outputs of one of onnxruntime's own operators."""
        last = max(index for index, value in enumerate(inputs) if value is not None)
        outputs = op.node(op_type, *inputs[: last + 1], **attributes)
        op.nodes[-1].domain = MICROSOFT
        self.model.opset_imports.setdefault(MICROSOFT, 1)
        return outputs

    def vector(self, op: OpsetBuilder, graph: ir.Graph | None, sizes: Sequence[Size]) -> ir.Value:
        """Sizes that some value in the graph has, as a tensor."""

        def element(size: Size) -> ir.Value:
            if size.fixed is not None:
                return op.constant([size.fixed])
            carrier = self.shapes.carrier(graph, size)
            assert carrier is not None
            return op.Gather(op.Shape(carrier[0]), op.constant([carrier[1]]))

        return op.Concat(*map(element, sizes), axis=0)

    def replace(
        self, op: OpsetBuilder, results: Mapping[ir.Value, ir.Value], inner: Iterable[ir.Value] = ()
    ) -> None:
        """Put what `op` built in the place of the old results, and of the `inner` values."""
        anchor = next(iter(results)).producer()
        assert anchor is not None
        assert anchor.graph is not None
        results = {**results, **self._shapes_without(op, anchor.graph, list(inner))}
        for node in op.nodes:
            self.names.adopt(node)
        anchor.graph.insert_before(anchor, op.nodes)
        for node in op.nodes:
            self.shapes.visit([node])
        for old, new in results.items():
            old.name, new.name = new.name, old.name
            new.type, new.shape, new.doc_string = old.type, old.shape, old.doc_string
            new.metadata_props.update(old.metadata_props)
            old.replace_all_uses_with(new, replace_graph_outputs=True)
            self.shapes.succeed(old, new)
        self.modified = True

    def _shapes_without(
        self, op: OpsetBuilder, graph: ir.Graph, doomed: list[ir.Value]
    ) -> dict[ir.Value, ir.Value]:
        """A Shape node would keep the old nodes running, so it gets its answer elsewhere."""
        answers = {}
        for node in (n for value in doomed for n in value.consumers() if n.op_type == "Shape"):
            sizes = [size for size in self.shapes[node.outputs[0]].elements or () if size]
            carriers = [self.shapes.carrier(graph, size) for size in sizes if size.fixed is None]
            if sizes and node.graph is graph and all(c and c[0] not in doomed for c in carriers):
                answers[node.outputs[0]] = self.vector(op, graph, sizes)
        return answers


class Fusion(ir.passes.InPlacePass):
    anchors: ClassVar[tuple[str, ...]]
    """The operators at which a match starts."""

    @abstractmethod
    def fuse(self, editor: Editor, node: ir.Node) -> None:
        """Replace the pattern around a node, if it is there."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        nodes = [node for node in model.graph.all_nodes() if node.op_type in self.anchors]
        # What the lowerings could not undo is not fused.
        if not nodes or opset_of(model) < Lowering.oldest_opset:
            return ir.passes.PassResult(model, modified=False)
        editor = Editor(model)
        for node in nodes:
            if node.domain in ("", MICROSOFT):
                self.fuse(editor, node)
        if editor.modified:
            model.graph.sort()
            RemoveUnusedNodesPass()(model)
        return ir.passes.PassResult(model, modified=editor.modified)
