"""A value of the ONNX graph that either of torch's exporters is building, with its arithmetic."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias

import torch
from onnx_ir.tensor_adapters import from_torch_dtype

DType: TypeAlias = Any
Operand: TypeAlias = "Tensor | float"
Axes: TypeAlias = "int | Sequence[int] | None"

END = 2**63 - 1


class OpsetTooOld(Exception):
    """The operator has no counterpart before opset 18."""


class Site(Protocol):
    """The place in an exporter's graph where one call of an operator is being written."""

    @property
    def opset(self) -> int: ...

    def node(self, op_type: str, inputs: Sequence[Any], attributes: dict[str, Any]) -> Any: ...

    def constant(self, tensor: Any) -> Any: ...

    def own(self, *first: Any) -> Any:
        """What the exporter itself makes of the call, or of one whose first arguments are these."""

    def dtype(self, argument: int | None) -> DType:
        """The type that a `dtype` argument asks for, or None."""

    def is_natural(self, value: Any) -> bool:
        """Whether it is sure not to be negative, as a size is."""

    def may_be_empty(self, value: Any, axis: int) -> bool:
        """Whether the axis can have no length, though every axis of the inputs has some."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """The operands of an operator have one type, which a Python number takes on."""

    site: Site
    value: Any
    dtype: DType
    known_rank: int | None = None
    number: Any = None
    """Where the program has a plain number here."""
    length: int | None = None
    """Where it stands for a list of sizes."""
    listed: list[int] | None = None
    """Those sizes, if they are constants."""

    @property
    def rank(self) -> int:
        if self.known_rank is None:
            raise NotImplementedError("the rank of its input is not known")
        return self.known_rank

    @property
    def is_float(self) -> bool:
        return bool(self.dtype.is_floating_point)

    @property
    def is_bool(self) -> bool:
        return bool(self.dtype == torch.bool)

    @property
    def is_natural(self) -> bool:
        return self.site.is_natural(self.value) if self.number is None else self.number >= 0

    def op(
        self, op_type: str, *others: Operand, gives: DType = None, **attributes: Any
    ) -> "Tensor":
        inputs = [self.value, *(self.like(other).value for other in others)]
        return Tensor(self.site, self.site.node(op_type, inputs, attributes), gives or self.dtype)

    def like(self, other: Operand) -> "Tensor":
        return other if isinstance(other, Tensor) else constant(self.site, other, self.dtype)

    def ints(self, values: int | Sequence[int]) -> "Tensor":
        return constant(self.site, values, torch.int64)

    def to(self, dtype: DType) -> "Tensor":
        if dtype is None or dtype == self.dtype:
            return self
        if self.number is not None:
            return constant(self.site, self.number, dtype)
        return self.op("Cast", gives=dtype, to=int(from_torch_dtype(dtype)))

    def floating(self) -> "Tensor":
        return self if self.is_float else self.to(torch.float32)

    def ordered(self) -> "Tensor":
        """ONNX neither compares nor adds truth values."""
        return self.to(torch.int32) if self.is_bool else self

    def __add__(self, other: Operand) -> "Tensor":
        return self.op("Add", other)

    def __sub__(self, other: Operand) -> "Tensor":
        return self.op("Sub", other)

    def __mul__(self, other: Operand) -> "Tensor":
        return self.op("Mul", other)

    def __truediv__(self, other: Operand) -> "Tensor":
        """Integers are rounded towards zero."""
        return self.op("Div", other)

    def __neg__(self) -> "Tensor":
        return self.op("Neg")

    def __abs__(self) -> "Tensor":
        return self.op("Abs")

    def __lt__(self, other: Operand) -> "Tensor":
        return self.op("Less", other, gives=torch.bool)

    def __le__(self, other: Operand) -> "Tensor":
        return self.op("LessOrEqual", other, gives=torch.bool)

    def __gt__(self, other: Operand) -> "Tensor":
        return self.op("Greater", other, gives=torch.bool)

    def __ge__(self, other: Operand) -> "Tensor":
        return self.op("GreaterOrEqual", other, gives=torch.bool)

    def __and__(self, other: "Tensor") -> "Tensor":
        return self.op("And", other)

    def __or__(self, other: "Tensor") -> "Tensor":
        return self.op("Or", other)

    def __xor__(self, other: "Tensor") -> "Tensor":
        return self.op("Xor", other)

    def __invert__(self) -> "Tensor":
        return self.op("Not")

    def equals(self, other: Operand) -> "Tensor":
        return self.op("Equal", other, gives=torch.bool)

    def is_nan(self) -> "Tensor":
        return self.op("IsNaN", gives=torch.bool)

    def unless(self, condition: "Tensor", other: Operand) -> "Tensor":
        """`other` where the condition holds, and this elsewhere."""
        if self.is_bool:  # onnxruntime has no Where for truth values.
            return (condition & self.like(other)) | (~condition & self)
        return condition.op("Where", self.like(other), self, gives=self.dtype)

    def shape(self) -> "Tensor":
        return self.op("Shape", gives=torch.int64)

    def size(self, axis: int) -> "Tensor":
        return self.shape().op("Gather", axis)

    def count(self) -> "Tensor":
        """0, 1, 2 and so on, up to this number."""
        return self.like(0).op("Range", self, 1)

    def unsqueeze(self, *axes: int) -> "Tensor":
        return self.op("Unsqueeze", self.ints(axes)) if axes else self

    def flatten(self) -> "Tensor":
        return self.op("Reshape", self.ints([-1]))

    def reshape_as(self, other: "Tensor") -> "Tensor":
        return self.op("Reshape", other.shape(), allowzero=1)

    def expand_as(self, other: "Tensor") -> "Tensor":
        return self.op("Expand", other.shape())

    def slice(self, axis: int, start: "Tensor | int", end: "Tensor | int") -> "Tensor":
        ends = (self.ints([at]) if isinstance(at, int) else at.flatten() for at in (start, end))
        return self.op("Slice", *ends, self.ints([axis]))

    def move(self, rank: int, source: int, target: int) -> "Tensor":
        order = [axis for axis in range(rank) if axis != source % rank]
        order.insert(target % rank, source % rank)
        return self if order == sorted(order) else self.op("Transpose", perm=order)

    def reduce(self, op_type: str, axes: Axes, keep: bool = False) -> "Tensor":
        """Over every axis where none is given."""
        listed = [axes] if isinstance(axes, int) else axes
        if not listed or self.known_rank == 0:
            return self.op(op_type, keepdims=1) if keep else self.flatten().reduce(op_type, 0)
        if self.site.opset < 18 and op_type != "ReduceSum":
            return self.op(op_type, axes=list(listed), keepdims=int(keep))
        return self.op(op_type, self.ints(listed), keepdims=int(keep))

    def tally(self, axes: Axes, keep: bool = False) -> "Tensor":
        """How many values are not zero."""
        return self.to(torch.bool).to(torch.int64).reduce("ReduceSum", axes, keep)


def constant(site: Site, values: Any, dtype: DType = None) -> Tensor:
    """From a number or a list. Without a type, a number has the widest of its kind."""
    is_fraction = isinstance(values, float)
    tensor = torch.tensor(values, dtype=torch.float64 if is_fraction else None)
    tensor = tensor.to(dtype or tensor.dtype)
    value = site.constant(tensor)
    if tensor.ndim:
        return Tensor(site, value, tensor.dtype, 1, length=len(tensor), listed=tensor.tolist())
    return Tensor(site, value, tensor.dtype, 0, tensor.item())


def joined(sizes: Sequence[Tensor]) -> Tensor:
    """A list of sizes, of which the graph computes some."""
    first, *rest = (size.to(torch.int64).flatten() for size in sizes)
    return replace(first.op("Concat", *rest, axis=0), length=len(sizes))


def common_type(parts: Sequence[Tensor]) -> DType:
    return functools.reduce(torch.promote_types, (part.dtype for part in parts))


def stacked(parts: Sequence[Tensor], *, as_rows: bool) -> Tensor:
    """`vstack`, or else `hstack`."""
    least, dtype = 1 + as_rows, common_type(parts)
    first, *rest = (part.to(dtype).unsqueeze(*range(least - part.rank)) for part in parts)
    return first.op("Concat", *rest, axis=int(not as_rows and parts[0].rank > 1))


def promoted(*operands: Tensor) -> list[Tensor]:
    """In the type that torch computes in: numbers yield to scalars, and those to the rest."""
    stand_ins = [
        torch.empty([] if x.known_rank == 0 else [1], dtype=x.dtype)
        if x.number is None
        else x.number
        for x in operands
    ]
    widest, *others = sorted(stand_ins, key=lambda one: -getattr(one, "ndim", -1))
    for other in others:
        widest = torch.empty(getattr(widest, "shape", []), dtype=torch.result_type(widest, other))
    return [x.to(getattr(widest, "dtype", None)) for x in operands]
