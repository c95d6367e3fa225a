"""What a graph does with each input, which tells the values that can be made up for it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import onnx
import onnx.inliner
from onnx import TensorProto

from zoo._types.model import GraphInfo

_COMPARISONS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal")
# However large their operands are, their results stay within the sizes of the graph's tensors.
_BOUNDED = ("Shape", "Size", "ArgMax", "ArgMin", "NonZero", "NonMaxSuppression", *_COMPARISONS)
# Operands that steer, though their schemas allow floats.
_STEERING = {"Range": (0, 1, 2), "OneHot": (0, 1), "Resize": (1, 2), "Upsample": (1,)}
_DIVISIONS = ("Div", "Mod", "Pow")
_NARROW = (TensorProto.INT8, TensorProto.UINT8, TensorProto.UINT16, TensorProto.UINT32)
_NARROW_OR_UNSIGNED = (*_NARROW, TensorProto.UINT64)
_LARGEST_LIMIT = 2**24


@dataclass(frozen=True)
class Uses:
    steering: set[str] = field(default_factory=set)
    """The inputs that become an index, a size, a count or a whole divisor."""
    counted: set[str] = field(default_factory=set)
    """Those that reach an output with no cast on the way."""
    choices: dict[str, list[float]] = field(default_factory=dict)
    """By input, the constants that it is tested for."""
    limits: set[float] = field(default_factory=set)
    """The constants that anything is compared with."""


def outline(path: Path) -> onnx.ModelProto:
    """The graph without its external weights, and with its functions written out."""
    model = onnx.load(path, format="protobuf", load_external_data=False)
    with suppress(Exception):  # A graph that onnx finds fault with may still run.
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    return model


def bodies_of(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for body in bodies_of(node):
            yield from graphs_in(body)


def uses_of(graph: GraphInfo) -> Uses:
    proto = outline(Path(graph.path)).graph
    walk = _Walk(graph)
    walk.through(proto)
    walk.uses.counted.update(*(walk.uncast.get(value.name, ()) for value in proto.output))
    return walk.uses


class _Walk:
    """Follows the values of the inputs from node to node."""

    def __init__(self, graph: GraphInfo) -> None:
        self.uses = Uses()
        self.sources = {info.name: {info.name} for info in graph.inputs}
        self.uncast = dict(self.sources)
        self._whole = {info.name for info in graph.inputs if "int" in info.dtype}
        self._numbers: dict[str, float] = {}

    def through(self, graph: onnx.GraphProto) -> None:
        for tensor in graph.initializer:
            self._keep_number(tensor.name, tensor)
        for node in graph.node:
            self._note_numbers(node)
            reached = [self.sources.get(name, set()) for name in node.input]
            for place, sources in enumerate(reached):
                if sources:
                    self.uses.steering.update(self._steering(node, place, sources))
            sources = set().union(*reached)
            uncast = set().union(*(self.uncast.get(name, ()) for name in node.input))
            for body in bodies_of(node):
                self.sources |= {value.name: sources for value in body.input}
                self.through(body)
                sources = sources.union(*(self.sources.get(v.name, ()) for v in body.output))
            if node.op_type not in _BOUNDED:
                # The second output of these has places, not values.
                names = node.output[:1] if node.op_type in ("TopK", "MaxPool") else node.output
                self.sources |= dict.fromkeys(filter(None, names), sources)
                if not node.op_type.startswith("Cast") and not node.domain:
                    self.uncast |= dict.fromkeys(filter(None, names), uncast)

    def _steering(self, node: onnx.NodeProto, place: int, sources: set[str]) -> set[str]:
        """Those of `sources` for which most values would be invalid at this operand."""
        operator = node.op_type
        if not onnx.defs.has(operator, node.domain) or (operator in _DIVISIONS and place):
            return self._whole & self.uncast.get(node.input[place], set())
        if operator == "Cast":
            is_narrow = any(a.name == "to" and a.i in _NARROW_OR_UNSIGNED for a in node.attribute)
            return sources if is_narrow else set()
        formals = onnx.defs.get_schema(operator, node.domain).inputs
        types = formals[min(place, len(formals) - 1)].types if formals else set()
        steers = all("int" in name for name in types) or place in _STEERING.get(operator, ())
        return sources if steers else set()

    def _note_numbers(self, node: onnx.NodeProto) -> None:
        numbers = [self._numbers[name] for name in node.input if name in self._numbers]
        if node.op_type == "Constant" and node.attribute:
            value = onnx.helper.get_attribute_value(node.attribute[0])
            if isinstance(value, TensorProto):
                self._keep_number(node.output[0], value)
            elif isinstance(value, int | float):
                self._numbers[node.output[0]] = value
        elif node.op_type in ("Cast", "Identity") and numbers:
            self._numbers[node.output[0]] = numbers[0]
        elif node.op_type in _COMPARISONS and numbers and 0 < abs(numbers[0]) < _LARGEST_LIMIT:
            self.uses.limits.add(numbers[0])
            sources = set().union(*(self.sources.get(name, ()) for name in node.input))
            if node.op_type == "Equal" and len(sources) == 1:
                self.uses.choices.setdefault(min(sources), []).append(numbers[0])

    def _keep_number(self, name: str, tensor: TensorProto) -> None:
        if set(tensor.dims) <= {1} and not tensor.external_data:
            with suppress(ValueError, TypeError):
                if type(number := onnx.numpy_helper.to_array(tensor).item()) in (int, float):
                    self._numbers[name] = number
