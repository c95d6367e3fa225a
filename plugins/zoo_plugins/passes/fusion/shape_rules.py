"""The operators through which ONNX's own inference loses track of symbolic sizes."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import cycle, takewhile, zip_longest

import onnx_ir as ir

from zoo_plugins.passes.fusion.size import ONE, Size, product

Shape = tuple[Size, ...]
Elements = tuple[Size | None, ...]

LONGEST_VECTOR = 16
_TO_THE_END = 2**31 - 1
_ZERO, _REST = Size.of(0), Size.of(-1)
_ARITHMETIC: dict[str, Callable[[Size, Size], Size | None]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": Size.over,
    "Equal": Size.equals,
}
BROADCASTING = frozenset(_ARITHMETIC) | {
    *("And", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
    *("Max", "Min", "Or", "Pow", "Sum", "Where"),
}


@dataclass(frozen=True)
class Known:
    dtype: ir.DataType | None = None
    shape: Shape | None = None
    elements: Elements | None = None
    """Those of a scalar or short vector of integers."""

    @property
    def numbers(self) -> list[int] | None:
        found = [e.fixed for e in self.elements or () if e is not None and e.fixed is not None]
        return found if self.elements is not None and len(found) == len(self.elements) else None

    @property
    def as_shape(self) -> Elements | None:
        if self.elements is None and self.shape and (length := self.shape[0].fixed) is not None:
            return (None,) * length if length <= LONGEST_VECTOR else None
        return self.elements


def broadcast(*shapes: Shape) -> Shape:
    columns = zip_longest(*(shape[::-1] for shape in shapes), fillvalue=ONE)
    return tuple(reduce(Size.broadcast, column) for column in columns)[::-1]


def shape_after(node: ir.Node, given: Sequence[Known]) -> Shape | None:
    """The shape of a standard operator's output, or None to leave it to ONNX."""
    first, second, *_ = *given, Known(), Known()
    shapes = [known.shape for known in given if known.shape is not None]
    complete = len(shapes) == len(given)
    match node.op_type:
        case op_type if op_type in BROADCASTING and complete:
            return broadcast(*shapes)
        case "MatMul" if complete and min(map(len, shapes)) > 1:
            left, right = shapes
            return (*broadcast(left[:-2], right[:-2]), left[-2], right[-1])
        case "Concat" if complete:
            return _joined(shapes, node.attributes.get_int("axis", 0))
        case "Reshape" if second.as_shape is not None:
            return _reshaped(first.shape, second.as_shape)
        case "Expand" if first.shape is not None and second.as_shape is not None:
            return broadcast(first.shape, _filled(second.as_shape))
        case "Tile" if first.shape and len(second.elements or ()) == len(first.shape):
            return tuple(map(operator.mul, first.shape, _filled(second.elements or ())))
        case "ConstantOfShape" if first.as_shape is not None:
            return _filled(first.as_shape)
        case "Slice" if first.shape and len(given) > 3 and (axes := given[3].numbers):
            inside = range(-len(first.shape), len(first.shape))
            return _sliced(first.shape, given) if all(axis in inside for axis in axes) else None
        case "Range" if first.elements and second.elements and given[2].numbers == [1]:
            start, limit = first.elements[0], second.elements[0]
            return None if start is None or limit is None else (limit - start,)
    return None


def elements_after(node: ir.Node, given: Sequence[Known]) -> Elements | None:
    """What the arithmetic on shapes comes to."""
    first, second, *_ = *given, Known(), Known()
    if node.op_type == "Shape" and first.shape is not None:
        return first.shape[node.attributes.get_int("start") : node.attributes.get_int("end")]
    if node.op_type == "Concat":
        parts = [known.as_shape for known in given]
        return None if None in parts else tuple(e for part in parts for e in part or ())
    if (elements := first.elements) is None:
        return None
    match node.op_type:
        case "Cast" | "Identity" | "Reshape" | "Squeeze" | "Unsqueeze":
            return None if node.attributes.get_int("to") == ir.DataType.BOOL else elements
        case "ConstantOfShape" if first.numbers and "value" in node.attributes:
            fill = node.attributes["value"].as_tensor().numpy().item()
            return (Size.of(int(fill)),) * first.numbers[0]
        case "Where" if first.numbers and all(
            len(k.elements or ()) == len(elements) for k in given
        ):
            choices = zip(
                first.numbers, second.elements or (), given[2].elements or (), strict=True
            )
            return tuple(chosen if holds else otherwise for holds, chosen, otherwise in choices)
        case "Gather" if (indices := second.numbers) is not None:
            inside = range(-len(elements), len(elements))
            return tuple(elements[index] if index in inside else None for index in indices)
        case "Slice" if len(given) > 2 and second.numbers and (ends := given[2].numbers):
            return elements[second.numbers[0] : ends[0]] if _steps_by_one(given) else None
        case "ReduceProd" if None not in elements and len(given) == 1:
            return (product(e for e in elements if e is not None),)
        case op_type if op_type in _ARITHMETIC and len(second.elements or ()) in (1, len(elements)):
            pairs = zip(elements, cycle(second.elements or ()))
            return tuple(a and b and _ARITHMETIC[op_type](a, b) for a, b in pairs)
    return None


def fused_shape_after(node: ir.Node, given: Sequence[Known]) -> Shape | None:
    """The same for onnxruntime's attention operators."""
    shapes = [known.shape or () for known in given]
    if node.op_type not in ("Attention", "MultiHeadAttention") or len(shapes[0]) != 3:
        return None
    first, second, third = [*shapes, (), ()][:3]
    width: Size | None = None
    if node.op_type == "MultiHeadAttention" and len(third) in (3, 4):
        width = third[2] if len(third) == 3 else third[1] * third[3]
    elif widths := node.attributes.get_ints("qkv_hidden_sizes"):
        width = Size.of(widths[-1])
    elif node.op_type == "Attention" and second:
        width = second[-1].over(Size.of(3))
    return _filled((*first[:2], width))


def _filled(elements: Elements) -> Shape:
    return tuple(element or Size.of(None) for element in elements)


def _joined(shapes: list[Shape], axis: int) -> Shape | None:
    if any(len(shape) != len(shapes[0]) for shape in shapes) or not shapes[0]:
        return None
    return tuple(
        sum(column, _ZERO)
        if index == axis % len(shapes[0])
        else next((size for size in column if size.fixed is not None), column[-1])
        for index, column in enumerate(zip(*shapes, strict=True))
    )


def _reshaped(shape: Shape | None, target: Elements) -> Shape:
    before = dict(enumerate(shape or ()))
    sizes = list(_filled(tuple(before.get(i) if e == _ZERO else e for i, e in enumerate(target))))
    if _REST in sizes:
        kept = len(list(takewhile(bool, map(Size.is_akin, shape or (), sizes))))
        others = product(size for size in sizes[kept:] if size != _REST)
        rest = None if shape is None else product(shape[kept:]).over(others)
        sizes = [rest or Size.of(None) if size == _REST else size for size in sizes]
    return tuple(sizes)


def _sliced(shape: Shape, given: Sequence[Known]) -> Shape:
    sizes = list(shape)
    starts, ends = (dict(enumerate(known.elements or ())) for known in given[1:3])
    for index, axis in enumerate(given[3].numbers or ()):
        size, start, end = sizes[axis], starts.get(index), ends.get(index)
        if start is None or end is None or not _steps_by_one(given):
            sizes[axis] = Size.of(None)
        elif size.fixed is not None and start.fixed is not None and end.fixed is not None:
            sizes[axis] = Size.of(len(range(size.fixed)[start.fixed : end.fixed]))
        elif start != _ZERO or (end != size and (end.fixed or 0) < _TO_THE_END):
            sizes[axis] = Size.of(None)
    return tuple(sizes)


def _steps_by_one(given: Sequence[Known]) -> bool:
    return len(given) < 5 or set(given[4].numbers or ()) == {1}
