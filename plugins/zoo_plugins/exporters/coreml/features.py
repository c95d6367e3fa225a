"""A graph's inputs and outputs as Core ML features: their names, types and sizes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from zoo.plugin import DimRange, ZooError
from zoo_coreml.library import coremltools
from zoo_plugins.exporters.coreml.program import HIGHEST_RANK

# Core ML refuses a range without an end.
OPEN_END = 4096
_RESERVED = re.compile(
    r"any|bool|program|func|tensor|list|dict|tuple|true|false|string|state"
    r"|bf16|fp(16|32|64)|u?int(8|16|32|64)|zoo_.*"
)


@dataclass(frozen=True)
class Size:
    low: int
    high: int
    dim: str = ""
    """Axes of one name have one size."""


def feature_names(names: Iterable[str]) -> dict[str, str]:
    """A name stays as it is, unless it is no identifier or a word of Core ML's own."""
    names = list(names)
    kept = {
        n for n in names if re.fullmatch(r"[A-Za-z]\w*", n, re.A) and not _RESERVED.fullmatch(n)
    }
    chosen: dict[str, str] = {}
    for name in names:
        feature = name
        if name not in kept:
            feature = re.sub(r"\W", "_", name, flags=re.A)
            if not feature[:1].isalpha() or _RESERVED.fullmatch(feature):
                feature = f"var_{feature}"
            while feature in kept or feature in chosen.values():
                feature += "_"
        chosen[name] = feature
    return chosen


def feature_type(value: ir.Value) -> str:
    if not isinstance(value.type, ir.TensorType) or value.dtype in (
        ir.DataType.STRING,
        ir.DataType.COMPLEX64,
        ir.DataType.COMPLEX128,
    ):
        raise ZooError(
            f"the input {value.name} is no tensor of numbers, which an ML Program needs",
            "export it with --to onnx",
        )
    return "float32" if value.type.dtype.is_floating_point() else "int32"


def input_sizes(value: ir.Value, dims: Mapping[str, DimRange]) -> list[Size]:
    if value.shape is None or len(value.shape) > HIGHEST_RANK:
        raise ZooError(
            f"the input {value.name} needs a known number of axes, at most {HIGHEST_RANK}",
            "declare its shape with --input when you import the model",
        )
    sizes = []
    for axis, dim in enumerate(value.shape):
        if isinstance(dim, int):
            sizes.append(Size(dim, dim))
            continue
        name = dim_name(value, axis)
        valid = dims.get(name, DimRange())
        high = max(OPEN_END, valid.low) if valid.high is None else valid.high
        # Core ML has no empty arrays.
        sizes.append(Size(min(max(valid.low, 1), high), high, name))
    return sizes


def dim_name(value: ir.Value, axis: int) -> str:
    assert value.shape is not None
    return getattr(value.shape[axis], "value", None) or f"{value.name}_dim{axis}"


def describe(feature: Any, name: str, dtype: str, sizes: Sequence[Size]) -> None:
    """Fill in a `FeatureDescription`. A flexible one has its least sizes as the default."""
    feature.name = name
    array = feature.type.multiArrayType
    array.dataType = _array_types().Value(dtype.upper())
    array.shape.extend(size.low for size in sizes)
    if any(size.low != size.high for size in sizes):
        for size in sizes:
            array.shapeRange.sizeRanges.add(lowerBound=size.low, upperBound=size.high)


def described(feature: Any) -> tuple[str, tuple[int | None, ...] | None]:
    """The type and shape of a `FeatureDescription`, with None for what is flexible."""
    array = feature.type.multiArrayType
    ranges = array.shapeRange.sizeRanges
    flexible = tuple(r.lowerBound if r.lowerBound == r.upperBound else None for r in ranges)
    return _array_types().Name(array.dataType).lower(), flexible or tuple(array.shape) or None


def _array_types() -> Any:
    return coremltools().proto.FeatureTypes_pb2.ArrayFeatureType.ArrayDataType
