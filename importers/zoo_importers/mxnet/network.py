"""A builder that knows the type and shape of each value as soon as it is made."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from zoo.graph import Builder, infer_node
from zoo.plugin import ValueRange
from zoo_importers.mxnet.dimensions import Dim, Dimensions, Misfit
from zoo_importers.mxnet.params import Array

OPSET = 17

_KEEP_THE_VALUES = {"Cast", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Expand", "Slice"}
_KEEP_THE_VALUES |= {"Split", "Add"}


class WrongWeight(Misfit):
    """A weight contradicts its own node, so no shape of the inputs can help."""


@dataclass(frozen=True)
class Axis:
    """The size of one axis of a value, known only when the graph runs."""

    value: ir.Value
    index: int


Size = int | Axis | ir.Value
"""A value here is a vector of one integer."""


def rank(value: ir.Value) -> int:
    if value.shape is None:
        raise Misfit("the rank of a value cannot be told")
    return len(value.shape)


def axis_of(value: ir.Value, axis: int, extra: int = 0) -> int:
    """Counted from the front, in a result with `extra` more axes."""
    count = rank(value) + extra
    if not -count <= axis < count:
        raise Misfit(f"there is no axis {axis} among {count}")
    return axis % count


def expect_rank(value: ir.Value, *ranks: int) -> None:
    if rank(value) not in ranks:
        raise Misfit(f"it takes {' or '.join(map(str, ranks))} axes, not {rank(value)}")


def dtype_of(value: ir.Value) -> ir.DataType:
    assert value.dtype is not None
    return value.dtype


class Network(Builder):
    def __init__(self, dimensions: Dimensions) -> None:
        super().__init__()
        self.dimensions = dimensions
        self.values: dict[str, ValueRange] = {}
        self.counts: dict[ir.Value, Dim] = {}
        """The values that count from 0 along a dimension."""

    def node(
        self, op_type: str, *inputs: ir.Value | None, outputs: int = 1, **attributes: Any
    ) -> Sequence[ir.Value]:
        values = super().node(op_type, *inputs, outputs=outputs, **attributes)
        if op_type == "Constant":
            tensor = values[0].const_value = attributes["value"]
            values[0].dtype, values[0].shape = tensor.dtype, tensor.shape
        else:
            _infer(values)
        return values

    def weight(
        self, name: str, shape: Sequence[int], dtype: ir.DataType, read: Callable[[], Array]
    ) -> ir.Value:
        def load() -> ir.Tensor[Array]:
            return ir.Tensor(read().astype(dtype.numpy(), order="C", copy=False))

        name = self.unique_name(name)
        return self.initializer(ir.LazyTensor(load, dtype, ir.Shape(shape), name=name))

    def rearranged(
        self, result: ir.Value, sources: Sequence[ir.Value], how: Callable[..., Array]
    ) -> ir.Value:
        """`result`, or a weight in its place, which is what runtimes and quantisers look for."""
        tensors = [each.const_value for each in sources if each.const_value is not None]
        if len(tensors) < len(sources) or result.shape is None or not result.shape.is_static():
            return result

        def read() -> Array:
            return how(*(tensor.numpy() for tensor in tensors))

        return self.weight("weight", result.shape.numpy(), dtype_of(result), read)

    def dims(self, value: ir.Value) -> list[Dim]:
        rank(value)
        dims = (dim if isinstance(dim, int) else dim.value for dim in value.shape or ())
        return [self.dimensions.resolved(dim) for dim in dims]

    def shaped(self, value: ir.Value, dims: Sequence[Dim]) -> ir.Value:
        value.shape = ir.Shape(dims)
        return value

    def expect(self, value: ir.Value, *dims: Dim) -> None:
        """Check a shape, and learn from it."""
        try:
            expect_rank(value, len(dims))
            for own, wanted in zip(self.dims(value), dims, strict=True):
                self.dimensions.equate(own, wanted)
        except Misfit:
            shown = ", ".join(str(dim) if isinstance(dim, int) else "?" for dim in dims)
            own_sizes = ", ".join(str(d) if isinstance(d, int) else "?" for d in self.dims(value))
            subject = value.name if value.producer() is None else "an input"
            raise Misfit(f"{subject} has the shape [{own_sizes}], not [{shown}]") from None

    def expect_weight(self, weight: ir.Value | None, *sizes: int | None) -> None:
        """Check a weight against sizes that follow from the node's attributes alone."""
        try:
            if weight is not None:
                self.expect(weight, *sizes)
        except Misfit as error:
            if weight is not None and weight.const_value is not None:
                raise WrongWeight(*error.args) from None
            raise

    def sizes(self, value: ir.Value) -> list[Size]:
        dims = enumerate(self.dims(value))
        return [dim if isinstance(dim, int) else Axis(value, at) for at, dim in dims]

    def dim(self, size: Size) -> Dim:
        if isinstance(size, Axis):
            return self.dims(size.value)[size.index]
        return size if isinstance(size, int) else None

    def vector(self, *sizes: Size) -> ir.Value:
        if len(known := [size for size in sizes if isinstance(size, int)]) == len(sizes):
            return self.constant(known, ir.DataType.INT64)
        if len(sizes) > 1:
            return self.Concat(*map(self.vector, sizes), axis=0)
        if isinstance(size := sizes[0], Axis):
            return self.Shape(size.value, start=size.index, end=size.index + 1)
        assert isinstance(size, ir.Value)
        return size

    def times(self, first: Size, second: Size) -> Size:
        if isinstance(first, int) and isinstance(second, int):
            return first * second
        if 1 in (first, second):
            return first if second == 1 else second
        return self.Mul(self.vector(first), self.vector(second))

    def over(self, first: Size, second: Size) -> Size:
        if isinstance(first, int) and isinstance(second, int):
            if second == 0 or first % second:
                raise Misfit(f"{first} is no multiple of {second}")
            return first // second
        return first if second == 1 else self.Div(self.vector(first), self.vector(second))

    def steps(self, count: Size) -> ir.Value:
        """0, 1, 2 and so on."""
        end = self.constant(count) if isinstance(count, int) else self.Squeeze(self.vector(count))
        return self.shaped(self.Range(self.constant(0), end, self.constant(1)), [self.dim(count)])

    def reshape(self, x: ir.Value, *sizes: Size) -> ir.Value:
        """One of the sizes may be -1."""
        own, dims = self.sizes(x), [self.dim(size) for size in sizes]
        if -1 in sizes:
            dims[sizes.index(-1)] = self._remainder(own, [size for size in sizes if size != -1])
        elif all(isinstance(size, int) for size in (*own, *sizes)):
            self.dimensions.equate(*map(self.dimensions.product, (self.dims(x), dims)))
        # A constant target is easier on every runtime, and 0 copies a size.
        target = [
            dim if isinstance(dim, int) else 0 if own[at : at + 1] == [size] else size
            for at, (size, dim) in enumerate(zip(sizes, dims, strict=True))
        ]
        if -1 not in target and sum(not isinstance(size, int) for size in target) == 1:
            target = [size if isinstance(size, int) else -1 for size in target]
        result = self.shaped(self.Reshape(x, self.vector(*target)), dims)
        return self.rearranged(result, [x], lambda array: array.reshape(dims))

    def flatten(self, x: ir.Value) -> ir.Value:
        return x if rank(x) == 2 else self.reshape(x, self.sizes(x)[0], -1)

    def transpose(self, x: ir.Value, *order: int) -> ir.Value:
        if order == tuple(range(rank(x))):
            return x
        if sorted(order) != list(range(rank(x))):
            raise Misfit(f"{list(order)} is no order of {rank(x)} axes")
        return self.rearranged(self.Transpose(x, perm=order), [x], lambda a: a.transpose(order))

    def swap(self, x: ir.Value, first: int, second: int) -> ir.Value:
        order, first, second = list(range(rank(x))), axis_of(x, first), axis_of(x, second)
        order[first], order[second] = second, first
        return self.transpose(x, *order)

    def unsqueeze(self, x: ir.Value, *axes: int) -> ir.Value:
        if not axes:
            return x
        result = self.Unsqueeze(x, self.vector(*axes))
        return self.rearranged(result, [x], lambda array: np.expand_dims(array, axes))

    def along(self, vector: ir.Value, axis: int, count: int) -> ir.Value:
        """A vector that broadcasts along one of `count` axes."""
        return self.unsqueeze(vector, *range(1, count - axis))

    def concat(self, parts: Sequence[ir.Value], axis: int) -> ir.Value:
        result = self.Concat(*parts, axis=axis)
        return self.rearranged(result, parts, lambda *arrays: np.concatenate(arrays, axis))

    def expand(self, x: ir.Value, *sizes: Size) -> ir.Value:
        return self.shaped(self.Expand(x, self.vector(*sizes)), [self.dim(s) for s in sizes])

    def cast(self, x: ir.Value, dtype: ir.DataType) -> ir.Value:
        return x if x.dtype == dtype else self.Cast(x, to=dtype)

    def scalar(self, number: float, like: ir.Value) -> ir.Value:
        with np.errstate(all="ignore"):
            return self.constant(np.array(number).astype(dtype_of(like).numpy()), like.dtype)

    def integers(self, x: ir.Value, low: int, high: int) -> ir.Value:
        """Ids or lengths, which MXNet passes as floats. The input behind them gets that range."""
        source: ir.Value | None = x
        while source and (node := source.producer()) and node.op_type in _KEEP_THE_VALUES:
            source = node.inputs[0]
        if source and source.name and not source.producer() and source.const_value is None:
            known = self.values.get(source.name, ValueRange(low, high))
            self.values[source.name] = ValueRange(max(low, known.low), min(high, known.high))
        return self.cast(x, ir.DataType.INT64)

    def _remainder(self, whole: list[Size], parts: list[Size]) -> Dim:
        left, divisor = list(whole), 1
        for part in parts:
            if part in left:
                left.remove(part)
            elif isinstance(part, int):
                divisor *= part
            else:
                return None
        known = math.prod(size for size in left if isinstance(size, int))
        free = [self.dim(size) for size in left if not isinstance(size, int)]
        if free and known % divisor:
            return None
        return self.dimensions.product([self.dim(self.over(known, divisor)), *free])


def _infer(values: Sequence[ir.Value]) -> None:
    node = values[0].producer()
    assert node is not None
    try:
        inferred = infer_node(node, OPSET, read=_sizes_in)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise Misfit(str(error).splitlines()[0]) from None
    for value, found in zip(values, inferred, strict=True):
        value.type, value.shape = found.type, found.shape


def _sizes_in(value: ir.Value) -> ir.TensorProtocol | None:
    tensor = value.const_value
    is_vector = tensor is not None and rank(value) <= 1
    return tensor if is_vector and value.dtype == ir.DataType.INT64 else None
