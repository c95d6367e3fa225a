"""The operators whose form depends on the opset, and the shape arithmetic around them."""

from collections.abc import Sequence

import onnx_ir as ir

from zoo.graph import Builder

END = 2**63 - 1
"""As the end of a slice: whatever the size is."""

_AXES_AS_INPUT_SINCE = {"ReduceMean": 18, "ReduceSum": 13, "Squeeze": 13, "Unsqueeze": 13}


class OpsetBuilder(Builder):
    def __init__(self, scope: str, opset: int) -> None:
        super().__init__(scope)
        self.opset = opset

    def over(self, op_type: str, x: ir.Value, axes: Sequence[int], **attributes: int) -> ir.Value:
        """An operator whose axes were an attribute before they became an input."""
        if self.opset >= _AXES_AS_INPUT_SINCE[op_type]:
            return self.node(op_type, x, self.constant(list(axes)), outputs=1, **attributes)[0]
        return self.node(op_type, x, axes=list(axes), outputs=1, **attributes)[0]

    def unsqueeze(self, x: ir.Value, *axes: int) -> ir.Value:
        return self.over("Unsqueeze", x, axes)

    def reshape(self, x: ir.Value, *sizes: int | ir.Value) -> ir.Value:
        if all(isinstance(size, int) for size in sizes):
            return self.Reshape(x, self.constant([size for size in sizes if isinstance(size, int)]))
        return self.Reshape(x, self.Concat(*map(self._vector, sizes), axis=0))

    def cut(self, x: ir.Value, axis: int, start: int | ir.Value, end: int | ir.Value) -> ir.Value:
        return self.Slice(x, self._vector(start), self._vector(end), self.constant([axis]))

    def pick(self, x: ir.Value, axis: int, index: int) -> ir.Value:
        return self.Gather(x, self.constant(index), axis=axis)

    def size(self, x: ir.Value, axis: int) -> ir.Value:
        """The size of one axis, as a scalar."""
        return self.pick(self.Shape(x), 0, axis)

    def count_to(self, limit: ir.Value) -> ir.Value:
        return self.Range(self.constant(0), limit, self.constant(1))

    def plus(self, x: ir.Value, addend: ir.Value | None) -> ir.Value:
        return x if addend is None else self.Add(x, addend)

    def _vector(self, scalar: int | ir.Value) -> ir.Value:
        return self.constant([scalar]) if isinstance(scalar, int) else self.unsqueeze(scalar, 0)
