"""One operation of a program, as its converter sees it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import numpy as np
import onnx_ir as ir

from zoo.graph import Builder
from zoo_importers.coreml.program.constants import Array, Shape, computed_dtype

FLOAT, INT64 = ir.DataType.FLOAT, ir.DataType.INT64
END = np.iinfo(np.int64).max
_REQUIRED: Any = object()
_Meaning = TypeVar("_Meaning")


class Refusal(Exception):
    """A form of an operation that has no conversion. The text names that form."""


@dataclass(eq=False)
class Operand:
    """A constant has an `array`, and gets a `value` only once a node needs it."""

    dtype: ir.DataType
    shape: Shape
    value: ir.Value | None = None
    array: Array | None = None
    producer: Call | None = None

    @classmethod
    def of(cls, array: Array) -> Operand:
        return cls(element_type(array.dtype), array.shape, array=array)

    def in_graph(self, root: Builder) -> ir.Value:
        if self.value is None:
            assert self.array is not None
            self.value = initializer(root, self.array)
        return self.value


def element_type(stored: np.dtype[Any]) -> ir.DataType:
    if stored.kind == "U":
        return ir.DataType.STRING
    return ir.DataType.from_numpy(computed_dtype(stored))


def initializer(root: Builder, array: Array) -> ir.Value:
    """A large one is widened only while it is written."""
    name, dtype = root.unique_name("program/constant"), element_type(array.dtype)

    def widened() -> ir.TensorProtocol:
        if dtype == ir.DataType.STRING:
            return ir.StringTensor(np.char.encode(array), name=name)
        return ir.Tensor(np.asarray(array, dtype.numpy(), order="C"), name=name)

    if array.size <= 1024 or dtype == ir.DataType.STRING:
        return root.initializer(widened())
    return root.initializer(ir.LazyTensor(widened, dtype, ir.Shape(array.shape), name=name))


@dataclass(eq=False)
class Call:
    """It notes which arguments were read, so that none is ignored in silence."""

    type: str
    op: Builder
    root: Builder
    """That of the main graph, which holds the weights of branches and loops too."""
    arguments: Mapping[str, Sequence[Operand]]
    results: Sequence[Operand]
    """With the types and shapes that the program states."""
    blocks: Sequence[Block] = ()
    unread: set[str] = field(default_factory=set)

    def __contains__(self, name: str) -> bool:
        return name in self.arguments

    def __getitem__(self, name: str) -> ir.Value:
        return self.operand(name).in_graph(self.root)

    def operands(self, name: str) -> Sequence[Operand]:
        self.unread.discard(name)
        return self.arguments[name]

    def operand(self, name: str) -> Operand:
        return self.operands(name)[0]

    def values(self, name: str) -> list[ir.Value]:
        return [operand.in_graph(self.root) for operand in self.operands(name)]

    def optional(self, name: str) -> ir.Value | None:
        return self[name] if name in self.arguments else None

    def cast(self, name: str, dtype: ir.DataType = INT64) -> ir.Value:
        operand = self.operand(name)
        if operand.dtype == dtype:
            return self[name]
        if operand.array is not None:
            return self.weight(operand.array.astype(dtype.numpy()))
        return self.op.Cast(self[name], to=dtype)

    def array(self, name: str, default: Any = _REQUIRED) -> Array:
        if name not in self and default is not _REQUIRED:
            return np.asarray(default)
        if (array := self.operand(name).array) is None:
            raise Refusal(f"with a computed {name}")
        return array

    def item(self, name: str, default: Any = _REQUIRED) -> Any:
        return self.array(name, default).item()

    def items(self, name: str, default: Any = _REQUIRED) -> list[Any]:
        return list(self.array(name, default).ravel().tolist())

    def choice(
        self, name: str, meanings: Mapping[str, _Meaning], default: Any = _REQUIRED
    ) -> _Meaning:
        if (given := str(self.item(name, default))).lower() not in meanings:
            raise Refusal(f"with {name} {given}")
        return meanings[given.lower()]

    def ignore(self, *names: str) -> None:
        """For arguments that the stated results already tell of, or that change nothing."""
        self.unread.difference_update(names)

    def rank(self, name: str = "x") -> int:
        return len(self.operand(name).shape)

    def axis(self, default: Any = _REQUIRED, of: str = "x") -> int:
        return int(self.item("axis", default)) % max(self.rank(of), 1)

    def size(self, name: str, axis: int) -> int | ir.Value:
        """A number where it is fixed, else a vector of one."""
        if (size := self.operand(name).shape[axis]) is not None:
            return size
        return self.op.Gather(self.op.Shape(self[name]), self.ints(axis))

    def fixed_size(self, name: str, axis: int) -> int:
        if (size := self.operand(name).shape[axis]) is None:
            raise Refusal(f"with a flexible size in axis {axis} of {name}")
        return size

    def ints(self, *parts: int | ir.Value) -> ir.Value:
        """An int64 vector from numbers and such vectors."""
        numbers = [part for part in parts if not isinstance(part, ir.Value)]
        if len(numbers) == len(parts):
            return self.op.constant(numbers, INT64)
        vectors = [part if isinstance(part, ir.Value) else self.ints(part) for part in parts]
        return self.op.Concat(*vectors, axis=0)

    def number(self, value: Any) -> ir.Value:
        """A constant of the result's type."""
        return self.op.constant(value, self.results[0].dtype)

    def weight(self, array: Array) -> ir.Value:
        return initializer(self.root, array)

    def along(self, name: str, axis: int, rank: int, default: Any = _REQUIRED) -> ir.Value:
        """A constant number or vector as floats that broadcast along one axis."""
        array = self.array(name, default).astype(np.float32)
        return self.weight(array.reshape(-1, *[1] * (rank - axis - 1)) if array.ndim else array)


Block: TypeAlias = Callable[[Builder, Sequence[ir.Value]], list[ir.Value]]
"""Writes a nested block's nodes, from the values of its inputs to those of its outputs."""
Converter: TypeAlias = Callable[[Call], ir.Value | Sequence[ir.Value]]
