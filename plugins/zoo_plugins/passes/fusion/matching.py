"""Reading a graph as arithmetic, past the copies and idle casts that exporters leave in it."""

import math
from collections.abc import Callable, Collection, Iterator

import onnx_ir as ir

from zoo.graph import constant_of, operands
from zoo_plugins.passes.fusion.shapes import Shapes

MICROSOFT = "com.microsoft"
FLOAT = ir.DataType.FLOAT

# torch's exporter computes attention's scale from the head size when the graph runs.
_ON_NUMBERS: dict[str, Callable[..., float]] = {
    "Sqrt": math.sqrt,
    "Reciprocal": lambda x: 1 / x,
    "Div": lambda x, y: x / y,
    "Mul": lambda x, y: x * y,
    "Cast": float,
}


class Matcher:
    def __init__(self, model: ir.Model) -> None:
        self.shapes = Shapes(model)
        self._numbers: dict[ir.Value, float | None] = {}

    def source(self, value: ir.Value) -> ir.Value:
        while (node := value.producer()) is not None and self._is_copy(node):
            value = operands(node)[0]
        return value

    def made_by(self, value: ir.Value, *op_types: str) -> ir.Node | None:
        node = self.source(value).producer()
        return node if node is not None and not node.domain and node.op_type in op_types else None

    def readers(self, value: ir.Value) -> list[ir.Node]:
        """The nodes that read the elements of a value or of its copies."""
        return [
            reader
            for node in value.consumers()
            if node.op_type != "Shape"
            for reader in (self.readers(node.outputs[0]) if self._is_copy(node) else [node])
        ]

    def sole_reader(self, value: ir.Value, *op_types: str) -> ir.Node | None:
        match self.readers(value):
            case [node] if not node.domain and node.op_type in op_types:
                return node if node.graph is value.graph else None
        return None

    def sides(self, node: ir.Node | None) -> Iterator[tuple[ir.Value, ir.Value]]:
        """The two operands of a commutative operator, in both orders."""
        if node is not None:
            left, right = map(self.source, operands(node))
            yield from ((left, right), (right, left))

    def other(self, node: ir.Node, value: ir.Value) -> ir.Value:
        left, right = map(self.source, operands(node))
        return right if left is self.source(value) else left

    def tensor(self, value: ir.Value) -> ir.TensorProtocol | None:
        return constant_of(self.source(value))

    def number(self, value: ir.Value) -> float | None:
        """The one element of a value that no input changes."""
        if value not in self._numbers:
            self._numbers[value] = self._evaluate(self.source(value))
        return self._numbers[value]

    def scaled(self, value: ir.Value) -> tuple[ir.Value, float] | None:
        """`x` and `factor`, if the value is `x * factor` or the same as a quotient."""
        if (node := self.made_by(value, "Mul", "Div")) is None:
            return None
        for x, by in list(self.sides(node))[: 2 if node.op_type == "Mul" else 1]:
            if (number := self.number(by)) and self.shapes[x].shape == self.shapes[value].shape:
                return x, number if node.op_type == "Mul" else 1 / number
        return None

    def unscaled(self, value: ir.Value) -> tuple[ir.Value, float]:
        factor = 1.0
        while step := self.scaled(value):
            value, factor = step[0], factor * step[1]
        return self.source(value), factor

    def is_row_for(self, row: ir.Value, x: ir.Value) -> bool:
        """Whether `row` is a parameter with one element for each on the last axis of `x`."""
        width = self.shapes.of(x)[-1:]
        is_parameter = self.source(row).producer() is None or self.tensor(row) is not None
        return is_parameter and bool(width) and self.shapes.of(row) == width

    def biased(self, value: ir.Value) -> tuple[ir.Value, ir.Value] | None:
        """`x` and `bias`, if the value is their sum."""
        pairs = self.sides(self.made_by(value, "Add"))
        return next(((x, bias) for x, bias in pairs if self.is_row_for(bias, x)), None)

    def between(
        self, inputs: Collection[ir.Value], results: Collection[ir.Value]
    ) -> list[ir.Value] | None:
        """The values on the way to the results, or None if anything else needs one of them."""
        ends = {self.source(value) for value in inputs}
        inner: dict[ir.Value, ir.Node] = {}
        pending = list(results)
        while pending:
            value = pending.pop()
            if value in inner or self.source(value) in ends or (node := value.producer()) is None:
                continue
            is_shape = self.shapes[value].dtype == ir.DataType.INT64
            if not is_shape and self.tensor(value) is None and self.number(value) is None:
                inner[value] = node
                pending += operands(node)
        nodes = set(inner.values())
        values = [value for value in inner if value not in results]
        for value in values:
            others = (n for n in value.consumers() if n not in nodes and n.op_type != "Shape")
            if value.is_graph_output() or any(others):
                return None
        return values if len({node.graph for node in nodes}) == 1 else None

    def _is_copy(self, node: ir.Node) -> bool:
        if node.domain or node.op_type not in ("Identity", "Cast", "CastLike"):
            return False
        before, after = self.shapes[node.inputs[0]].dtype, self.shapes[node.outputs[0]].dtype
        return node.op_type == "Identity" or (before is not None and before == after)

    def _evaluate(self, value: ir.Value) -> float | None:
        known = self.shapes[value]
        if known.shape is None or any(size.fixed != 1 for size in known.shape):
            return None
        if known.numbers:
            return known.numbers[0]
        if (tensor := self.tensor(value)) is not None:
            is_real = tensor.dtype.is_floating_point() or tensor.dtype.is_integer()
            return float(tensor.numpy().item()) if is_real else None
        if known.dtype != FLOAT or (node := self.made_by(value, "CastLike", *_ON_NUMBERS)) is None:
            return None
        given = [self.number(operand) for operand in operands(node)]
        if node.op_type == "CastLike":
            return given[0]
        try:
            return None if None in given else _ON_NUMBERS[node.op_type](*given)
        except (ValueError, ZeroDivisionError):
            return None
