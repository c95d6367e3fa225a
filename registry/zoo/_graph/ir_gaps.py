"""What onnxruntime runs and onnx-ir cannot hold: map types, and lists of strings that are no UTF-8.

onnx-ir has no way to register a type, so `fill_ir_gaps` wraps its serialiser in this process.
Mending the proto around our own loads would not do: onnx-ir's passes write and read it again.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir import serde


@dataclass(frozen=True)
class MapType:
    """The type of a map, such as those that scikit-learn's classifiers give."""

    encoded: bytes
    """The serialised `TypeProto.Map`."""
    denotation: str | None = None
    dtype: None = None
    elem_type: None = None


class _RawString(str):
    """Text that encodes to the bytes that it came from, valid or not."""

    def encode(self, encoding: str = "utf-8", errors: str = "strict") -> bytes:
        return super().encode(encoding, "surrogateescape")


@cache
def fill_ir_gaps() -> None:
    """Let `ir.load` and `ir.save` carry both. What onnx-ir already reads is left to it."""
    a_map = onnx.TypeProto(map_type=onnx.TypeProto.Map(key_type=onnx.TensorProto.INT64))
    a_map.map_type.value_type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    if not _is_readable(a_map):
        _carry_maps(serde)
    if not _is_readable(onnx.helper.make_attribute("strings", [b"\xff"])):
        _carry_raw_strings(serde)


def _is_readable(proto: Any) -> bool:
    try:
        ir.from_proto(proto)
    except serde.SerdeError:
        return False
    return True


def _carry_maps(module: Any) -> None:
    read_type = module.deserialize_type_proto_for_type
    read_shape = module.deserialize_type_proto_for_shape
    write_type = module.serialize_type_into

    def type_of(proto: onnx.TypeProto) -> Any:
        if proto.HasField("map_type"):
            return MapType(proto.map_type.SerializeToString(), proto.denotation or None)
        return read_type(proto)

    def shape_of(proto: onnx.TypeProto) -> Any:
        return None if proto.HasField("map_type") else read_shape(proto)

    def write(type_proto: onnx.TypeProto, from_: Any) -> None:
        if isinstance(from_, MapType):
            type_proto.map_type.ParseFromString(from_.encoded)
        else:
            write_type(type_proto, from_)

    module.deserialize_type_proto_for_type = type_of
    module.deserialize_type_proto_for_shape = shape_of
    module.serialize_type_into = write


def _carry_raw_strings(module: Any) -> None:
    read_attribute = module._deserialize_attribute

    def attribute_of(proto: onnx.AttributeProto, scoped_values: Any) -> Any:
        if proto.type == onnx.AttributeProto.STRINGS and not proto.ref_attr_name:
            texts = [_RawString(raw, "utf-8", "surrogateescape") for raw in proto.strings]
            return ir.AttrStrings(proto.name, texts)
        return read_attribute(proto, scoped_values)

    module._deserialize_attribute = attribute_of
