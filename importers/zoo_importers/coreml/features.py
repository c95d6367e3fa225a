"""The features of a Core ML model as the inputs of a graph."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import onnx_ir as ir

from zoo.plugin import DimRange, ZooError

Message: TypeAlias = Any
"""A protobuf message of coremltools, which has no types."""
Values: TypeAlias = dict[str, ir.Value]
"""By the name of the feature."""

_ARRAY_TYPES = {
    "FLOAT16": ir.DataType.FLOAT,
    "FLOAT32": ir.DataType.FLOAT,
    "DOUBLE": ir.DataType.FLOAT,
    "INT32": ir.DataType.INT32,
    "INT8": ir.DataType.INT8,
}
_COLUMN_TYPES = {
    "doubleType": ir.DataType.FLOAT,
    "int64Type": ir.DataType.INT64,
    "stringType": ir.DataType.STRING,
}
_CHANNELS = {"GRAYSCALE": 1, "GRAYSCALE_FLOAT16": 1, "RGB": 3, "BGR": 3}


class Signature(NamedTuple):
    inputs: dict[str, ir.Value]
    dims: dict[str, DimRange]


def kind_of(feature: Message) -> str:
    """As the format names it: `multiArrayType`, `imageType`, `doubleType` and so on."""
    return str(feature.type.WhichOneof("Type"))


def enum_name(message: Message, field: str) -> str:
    number = getattr(message, field)
    value = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number.get(number)
    return str(number if value is None else value.name)


def declare_all(features: Iterable[Message]) -> Signature:
    """Core ML does not say which flexible sizes go together, as those of ids and their mask do.

    Sizes with the same range are taken to be one dimension, unless they are in the same feature.
    """
    signature = Signature({}, {})
    names: dict[tuple[int, DimRange, bool], str] = {}
    for feature in features:
        dtype, sizes = element_type(feature), sizes_of(feature)
        shape: list[int | str] = ["batch"] if kind_of(feature) in _COLUMN_TYPES else []
        for axis, size in enumerate(sizes):
            if size.low == size.high:
                shape.append(size.low)
                continue
            key = (sizes[:axis].count(size), size, feature.name.startswith("decoder"))
            if key not in names:
                usual = _usual_name(feature, axis, len(sizes))
                free = usual is not None and usual not in signature.dims
                names[key] = usual if usual and free else f"{feature.name}_{axis}"
                signature.dims[names[key]] = size
            shape.append(names[key])
        signature.inputs[feature.name] = ir.val(feature.name, dtype, ir.Shape(shape))
    return signature


def element_type(feature: Message) -> ir.DataType:
    kind = kind_of(feature)
    if kind == "imageType":
        return ir.DataType.FLOAT
    if kind == "multiArrayType":
        kind = enum_name(feature.type.multiArrayType, "dataType")
    if (dtype := (_ARRAY_TYPES | _COLUMN_TYPES).get(kind)) is None:
        raise ZooError(
            f"the feature {feature.name} is of the type {kind}, which is not supported",
            "convert the model again with a multi-array in its place",
        )
    return dtype


def sizes_of(feature: Message) -> list[DimRange]:
    """For each axis of an image or a multi-array, the sizes that it may have."""
    if kind_of(feature) == "imageType":
        return _image_sizes(feature)
    array = feature.type.multiArrayType
    if array.shapeRange.sizeRanges:
        return [_range(size) for size in array.shapeRange.sizeRanges]
    shapes = [list(each.shape) for each in array.enumeratedShapes.shapes]
    # Where the ranks differ, the graph takes that of the default shape.
    default = list(array.shape) or next(iter(shapes), [])
    return _spanning([default, *(shape for shape in shapes if len(shape) == len(default))])


def _image_sizes(feature: Message) -> list[DimRange]:
    image = feature.type.imageType
    space = enum_name(image, "colorSpace")
    if space not in _CHANNELS:
        raise ZooError(
            f"the image {feature.name} has the colour space {space}, which is not supported",
            "convert the model again with RGB, BGR or grey images",
        )
    leading = _spanning([[1, _CHANNELS[space]]])
    if image.HasField("imageSizeRange"):
        ranges = image.imageSizeRange
        return [*leading, _range(ranges.heightRange), _range(ranges.widthRange)]
    sizes = image.enumeratedSizes.sizes or [image]
    return [*leading, *_spanning([[size.height, size.width] for size in sizes])]


def _range(size: Message) -> DimRange:
    return DimRange(max(size.lowerBound, 1), size.upperBound if size.upperBound > 0 else None)


def _spanning(shapes: list[list[int]]) -> list[DimRange]:
    return [
        DimRange(min(sizes), max(sizes)) if min(sizes) > 0 else DimRange()
        for sizes in zip(*shapes, strict=True)
    ]


def _usual_name(feature: Message, axis: int, rank: int) -> str | None:
    if axis == 0 and rank > 1:
        return "batch"
    if rank == 4 and axis >= 2:
        return ("height", "width")[axis - 2]
    return "sequence" if axis == 1 and element_type(feature).is_integer() else None
