"""A builder that knows the shape of each value, since what a layer does depends on its rank."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from zoo.graph import Builder, constant_of, infer_node
from zoo.plugin import ZooError
from zoo_importers.coreml.features import Message, enum_name

OPSET = 17
FLOAT = ir.DataType.FLOAT
INT64 = ir.DataType.INT64
# A constant of more elements is no shape, and inference need not read it.
_LONGEST_SHAPE = 16

Params: TypeAlias = Message
Layer = Callable[..., ir.Value | Sequence[ir.Value]]
"""Called with the network, the layer's parameters, and each of its inputs."""
Size = int | ir.Value
"""The size of an axis: a number, or an int64[1] that is computed when the graph runs."""


class Network(Builder):
    """Writes through another builder. As in Core ML, every blob is float32, of rank 1 or more."""

    def __init__(self, outer: Builder, root: Builder | None = None) -> None:
        super().__init__()
        self._outer = outer
        # The main graph holds the weights of branches and loops too.
        self._root = root or outer

    def node(
        self, op_type: str, *inputs: ir.Value | None, outputs: int = 1, **attributes: Any
    ) -> Sequence[ir.Value]:
        values = self._outer.node(op_type, *inputs, outputs=outputs, **attributes)
        _infer(values)
        return values

    def weight(self, array: npt.NDArray[Any]) -> ir.Value:
        name = self.unique_name("weight")
        return self._root.initializer(ir.tensor(np.ascontiguousarray(array), name=name))

    def unique_name(self, stem: str) -> str:
        return self._outer.unique_name(stem)

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        with self._outer.scope(name):
            yield

    def inner(self, name: str) -> "Network":
        """For the nodes of a branch or a loop's body, which `graph` then gives."""
        return Network(Builder(self.unique_name(name)), self._root)

    def graph(self, inputs: Sequence[ir.Value], results: Sequence[ir.Value]) -> ir.Graph:
        outputs = [self.Identity(result) for result in results]
        return ir.Graph(inputs, outputs, nodes=self._outer.nodes, name=self.unique_name("graph"))

    def control(
        self,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        shapes: Sequence[Sequence[int | None]],
        graphs: dict[str, ir.Graph],
    ) -> Sequence[ir.Value]:
        """An If or a Loop. Its graphs use values around it, so it cannot be inferred alone."""
        values = self._outer.node(op_type, *inputs, outputs=len(shapes), **graphs)
        for value, sizes in zip(values, shapes, strict=True):
            value.dtype, value.shape = FLOAT, ir.Shape(sizes)
        return values

    def number(self, value: float) -> ir.Value:
        return self.constant(value, FLOAT)

    def ints(self, values: Sequence[int]) -> ir.Value:
        return self.constant(list(values), INT64)

    def floats(self, x: ir.Value) -> ir.Value:
        return x if x.dtype == FLOAT else self.Cast(x, to=FLOAT)

    def indices(self, x: ir.Value) -> ir.Value:
        """A blob as int64. A constant stays one, so that shapes can be inferred from it."""
        if (known := ir.convenience.get_const_tensor(x)) is not None:
            return self.constant(known.numpy().astype(np.int64))
        return self.Cast(x, to=INT64)

    def vector(self, x: ir.Value) -> ir.Value:
        """A blob that holds a shape or bounds, as int64 of rank 1."""
        return self.indices(x) if rank(x) == 1 else self.reshape(self.indices(x), [-1])

    def scalar(self, x: ir.Value) -> ir.Value:
        return self.Reshape(x, self.ints([]))

    def truth(self, x: ir.Value) -> ir.Value:
        return self.Cast(x, to=ir.DataType.BOOL)

    def affine(self, x: ir.Value, scale: float, shift: float = 0.0) -> ir.Value:
        scaled = x if scale == 1 else self.Mul(x, self.number(scale))
        return scaled if shift == 0 else self.Add(scaled, self.number(shift))

    def sizes(self, x: ir.Value, start: int = 0, end: int | None = None) -> list[Size]:
        return [
            self.Shape(x, start=axis, end=axis + 1) if size is None else size
            for axis, size in list(enumerate(shape(x)))[start:end]
        ]

    def joined(self, sizes: Sequence[Size]) -> ir.Value:
        known = [size for size in sizes if isinstance(size, int)]
        if len(known) == len(sizes):
            return self.ints(known)
        return self.Concat(*(self.ints([s]) if isinstance(s, int) else s for s in sizes), axis=0)

    def reshape(self, x: ir.Value, sizes: Sequence[Size]) -> ir.Value:
        if list(sizes) == shape(x):
            return x
        result = self.Reshape(x, self.joined(sizes))
        if any(isinstance(size, ir.Value) for size in sizes):
            result.shape = ir.Shape([s if isinstance(s, int) and s > 0 else None for s in sizes])
        elif None not in shape(x) + shape(result) and _count(x) != _count(result):
            raise ZooError(f"it reshapes {shape(x)} to {list(sizes)}")
        return result

    def unsqueeze(self, x: ir.Value, *axes: int) -> ir.Value:
        return self.Unsqueeze(x, self.ints(axes))

    def squeeze(self, x: ir.Value, *axes: int) -> ir.Value:
        return self.Squeeze(x, self.ints(axes)) if axes else x

    def transpose_last(self, x: ir.Value, *order: int) -> ir.Value:
        """Permute the last axes, and leave those before them."""
        first = axis_of(x, -len(order))
        return self.Transpose(x, perm=[*range(first), *(first + axis for axis in order)])

    def on_images(self, x: ir.Value, compute: Callable[[ir.Value], ir.Value]) -> ir.Value:
        """Compute on [batch, C, H, W], where the batch is every axis before the last three."""
        if rank(x) == 4:
            return compute(x)
        if rank(x) < 4:
            added = range(4 - rank(x))
            return self.squeeze(compute(self.unsqueeze(x, *added)), *added)
        result = compute(self.reshape(x, [-1, *self.sizes(x, -3)]))
        return self.reshape(result, [*self.sizes(x, 0, -3), *self.sizes(result, 1)])


def shape(x: ir.Value) -> list[int | None]:
    """The sizes of a value, with None for those that vary."""
    if x.shape is None:
        raise ZooError("the rank of a value depends on the data")
    return [size if isinstance(size, int) else None for size in x.shape]


def rank(x: ir.Value) -> int:
    return len(shape(x))


def axis_of(x: ir.Value, axis: int) -> int:
    """An axis counted from the front."""
    if not -rank(x) <= axis < rank(x):
        raise ZooError(f"an input of rank {rank(x)} has no axis {axis}")
    return axis % rank(x)


def fixed_size(x: ir.Value, axis: int) -> int:
    size = shape(x)[axis_of(x, axis)]
    if size is None:
        raise ZooError(f"axis {axis} of its input must have a fixed size")
    return size


def choice(params: Params, field: str) -> str:
    """The name of an enum field's value."""
    name = enum_name(params, field)
    if not name.isidentifier():
        raise ZooError(f"{field} has the unknown value {name}")
    return name


def _count(x: ir.Value) -> int:
    return int(np.prod([size or 0 for size in shape(x)]))


def _infer(outputs: Sequence[ir.Value]) -> None:
    node = outputs[0].producer()
    assert node is not None
    if node.op_type == "Constant":
        tensor = node.attributes["value"].as_tensor()
        outputs[0].dtype, outputs[0].shape = tensor.dtype, ir.Shape(tensor.numpy().shape)
        return
    for value, found in zip(outputs, infer_node(node, OPSET, read=_sizes_in), strict=True):
        value.type, value.shape = found.type, found.shape


def _sizes_in(value: ir.Value) -> ir.TensorProtocol | None:
    tensor = constant_of(value)
    return tensor if tensor is not None and tensor.size <= _LONGEST_SHAPE else None
