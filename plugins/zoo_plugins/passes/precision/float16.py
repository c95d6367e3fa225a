"""Converts a graph to float16, with casts around the nodes that stay in float32."""

import numpy as np
import onnx_ir as ir

from zoo.graph import constant_of, nodes_under
from zoo_plugins.passes.precision.base import PrecisionPass
from zoo_plugins.passes.precision.editing import Editor, is_matrix
from zoo_plugins.passes.precision.sensitivity import LARGEST, Plan, plan

_HALF, _FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT
# Softmax still gives exactly zero, and a score with three such masks added is still finite.
_MASK = 2.0**14
_CLIP_TAKES_INPUTS_SINCE = 11


class Float16(PrecisionPass):
    needs = "float32 arithmetic that can be done in float16"

    def convert(self, model: ir.Model, kept: set[ir.Node]) -> bool:
        planned = plan(model, kept)
        if not planned.halved:
            return False
        conversion = _Conversion(Editor(model), planned)
        nodes = nodes_under(model.graph)
        for node in planned.halved:
            conversion.halve_outputs(node)
        for node in nodes:
            conversion.connect_inputs(node, exact=node in kept)
        conversion.finish()
        return True


class _Conversion:
    """Each value has the type that its producer gives, and at most one twin of the other type."""

    def __init__(self, editor: Editor, planned: Plan) -> None:
        self._editor = editor
        self._plan = planned
        self._halves: set[ir.Value] = set()
        self._twins: dict[ir.Value, ir.Value] = {}
        self._widened: dict[ir.Value, ir.Value] = {}

    def halve_outputs(self, node: ir.Node) -> None:
        if node.op_type == "Cast":
            node.attributes["to"] = ir.AttrInt64("to", _HALF)
        if (fill := node.attributes.get("mask_filter_value")) is not None:
            node.attributes[fill.name] = ir.AttrFloat32(fill.name, max(fill.as_float(), -_MASK))
        for index in self._plan.halved[node].outputs:
            value = node.outputs[index]
            if value.name:
                self._halves.add(value)
                value.type = ir.TensorType(_HALF)
                if value.is_graph_output():
                    self._restore_output(value)

    def connect_inputs(self, node: ir.Node, *, exact: bool) -> None:
        slots = self._plan.halved.get(node)
        for index, value in enumerate(node.inputs):
            if value is None or value not in self._plan.floats or node.op_type in ("Shape", "Size"):
                continue
            if (slots is not None and index in slots.inputs) != (value in self._halves):
                node.replace_input_with(index, self._twin(value))
            elif is_matrix(value) and not exact and self._may_be_rounded(value):
                node.replace_input_with(index, self._stored_in_half(value))

    def finish(self) -> None:
        # Exporters cast to float32 for safety, which is now a cast from float16 to itself.
        for node in self._plan.halved:
            if node.op_type == "Cast" and not node.outputs[0].is_graph_output():
                assert node.graph is not None and node.inputs[0] is not None
                node.outputs[0].replace_all_uses_with(node.inputs[0])
                node.graph.remove(node, safe=True)
        self._editor.drop_unused_constants()
        # A weight is known by its name, which its float16 form can now have.
        for old, new in self._twins.items():
            if new.is_initializer() and old.graph is None and old.producer() is None:
                new.name = old.name

    def _may_be_rounded(self, weight: ir.Value) -> bool:
        return (
            weight not in self._plan.misfits
            and weight not in self._plan.masks
            and any(
                user.op_type in ("Conv", "Gather", "Gemm", "MatMul") for user in weight.consumers()
            )
        )

    def _restore_output(self, value: ir.Value) -> None:
        restored = self._twin(value)
        name = value.name
        value.name = self._editor.names.claim(f"{name}_float16")
        restored.name = name
        restored.doc_string = value.doc_string
        restored.metadata_props.update(value.metadata_props)
        assert value.graph is not None
        outputs = value.graph.outputs
        for index, output in enumerate(list(outputs)):
            if output is value:
                outputs[index] = restored

    def _twin(self, value: ir.Value) -> ir.Value:
        if value not in self._twins:
            self._twins[value] = self._make_twin(value)
        return self._twins[value]

    def _make_twin(self, value: ir.Value) -> ir.Value:
        if value in self._halves:
            return self._cast(value, _FLOAT)
        is_mask = value in self._plan.masks
        if (tensor := constant_of(value)) is not None:
            halved = _halved(tensor, _MASK if is_mask else LARGEST)
            return self._editor.weight(f"{value.name}_float16", halved)
        return self._cast(self._cut_down(value) if is_mask else value, _HALF)

    def _stored_in_half(self, weight: ir.Value) -> ir.Value:
        """For a node that stays in float32. Runtimes widen the weight once, as they load it."""
        if weight not in self._widened:
            self._widened[weight] = self._cast(self._twin(weight), _FLOAT)
        return self._widened[weight]

    def _cut_down(self, mask: ir.Value) -> ir.Value:
        if self._editor.opset < _CLIP_TAKES_INPUTS_SINCE:
            return self._after(mask, "Clip", min=-_MASK, max=_MASK)
        return self._after(mask, "Clip", *map(self._editor.constant, (-_MASK, _MASK)))

    def _cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        result = self._after(value, "Cast", to=int(dtype))
        result.type, result.shape = ir.TensorType(dtype), value.shape
        return result

    def _after(self, value: ir.Value, op_type: str, *more: ir.Value, **given: float) -> ir.Value:
        """A node beside the value's definition, where every reader of the value can see it."""
        node = self._editor.node(value.name, op_type, [value, *more], given)
        assert value.graph is not None
        if (producer := value.producer()) is not None:
            value.graph.insert_after(producer, node)
        else:
            value.graph.insert_before(value.graph[0], node)
        return node.outputs[0]


def _halved(tensor: ir.TensorProtocol, limit: float) -> ir.TensorProtocol:
    """Converted as it is written, so that one weight at a time is in memory."""

    def convert() -> ir.TensorProtocol:
        array = tensor.numpy()
        if not -limit <= array.min(initial=0) <= array.max(initial=0) <= limit:
            array = np.where(np.isinf(array), array, np.clip(array, -limit, limit))
        return ir.Tensor(np.asarray(array, np.float16, order="C"))

    return ir.LazyTensor(convert, _HALF, ir.Shape(tensor.shape.numpy()))
