"""From a file to a ModelProto whose structure is sound, or to the reason why it is not."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message

from zoo.plugin import ZooError
from zoo_importers.onnx.expansion import check_functions
from zoo_importers.onnx.first_bytes import is_web_page, other_format, starts_like_onnx
from zoo_importers.onnx.protos import all_bodies, attributes_of, bodies_under
from zoo_importers.onnx.wiring import EXPORT_AGAIN, check_wiring

FETCH_AGAIN = "download or copy it again, and compare its size with the original's"

_Kind = onnx.AttributeProto
_KIND_OF_FIELD = {
    "f": _Kind.FLOAT,
    "i": _Kind.INT,
    "s": _Kind.STRING,
    "t": _Kind.TENSOR,
    "g": _Kind.GRAPH,
    "floats": _Kind.FLOATS,
    "ints": _Kind.INTS,
    "strings": _Kind.STRINGS,
    "tensors": _Kind.TENSORS,
    "graphs": _Kind.GRAPHS,
}


def parse_model(path: Path, name: str) -> onnx.ModelProto:
    model = _decode(path, name)
    if not model.graph.output:
        cause = "a graph without outputs" if model.HasField("graph") else "no graph"
        raise ZooError(f"{name} holds {cause}: it is truncated, or no ONNX model", FETCH_AGAIN)
    if not model.opset_import:
        if not 0 < model.ir_version < 3:
            raise ZooError(f"{name} declares no opset: it is truncated or damaged", FETCH_AGAIN)
        # Opset imports came with IR version 3. Until then there was only the first opset.
        model.opset_import.add(domain="", version=1)
        model.ir_version = 3
    _escape_invalid_text(model)
    _type_attributes(model, name)
    check_wiring(model, name)
    check_functions(model, name)
    return model


def _decode(path: Path, name: str) -> onnx.ModelProto:
    size = path.stat().st_size
    if size == 0:
        raise ZooError(f"{name} is empty", FETCH_AGAIN)
    if size > onnx.checker.MAXIMUM_PROTOBUF:
        raise ZooError(
            f"{name} has {size:,} bytes, and an ONNX file holds 2 GB at most",
            "export the model again with its weights as external data",
        )
    if is_web_page(path):
        raise ZooError(
            f"{name} is a web page (HTML), not an ONNX model",
            "download the raw file, not the page that shows it",
        )
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(path.read_bytes())
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise ZooError(
                f"{name} nests its graphs or types deeper than the limit of 100 protobuf levels",
                "export the model again with less nesting",
            ) from error
        if starts_like_onnx(path):
            cause = f"truncated or damaged: its {size:,} bytes are no complete ONNX model"
        elif (kind := other_format(path)) is not None:
            cause = f"{kind}, not an ONNX model"
        else:
            cause = "not an ONNX model, or is damaged from its first bytes"
        raise ZooError(f"{name} is {cause}", FETCH_AGAIN) from error
    return model


def _escape_invalid_text(message: Message) -> None:
    """Protobuf reads a name or comment that is no UTF-8 as bytes, and will not write it back."""
    fields: Sequence[tuple[Any, Any]]
    if isinstance(message, onnx.TensorProto):
        # Listing a tensor's fields would copy its data.
        described = message.DESCRIPTOR.fields_by_name
        fields = [(described[key], getattr(message, key)) for key in ("name", "doc_string")]
    else:
        fields = message.ListFields()
    for field, value in fields:
        if field.type == field.TYPE_MESSAGE:
            for child in value if field.is_repeated else [value]:
                _escape_invalid_text(child)
        elif field.type == field.TYPE_STRING and field.is_repeated:
            for index, text in enumerate(value):
                if isinstance(text, bytes):
                    value[index] = text.decode(errors="backslashreplace")
        elif field.type == field.TYPE_STRING and isinstance(value, bytes):
            setattr(message, field.name, value.decode(errors="backslashreplace"))


def _is_empty(attribute: onnx.AttributeProto) -> bool:
    return (
        attribute.type == _Kind.UNDEFINED
        or (attribute.type == _Kind.TENSOR and not attribute.HasField("t"))
        or (attribute.type == _Kind.GRAPH and not attribute.HasField("g"))
    )


def _type_attributes(model: onnx.ModelProto, file: str) -> None:
    """In the oldest files, only the field that is set tells an attribute's type."""
    for body in all_bodies(model):
        for attribute in attributes_of(body):
            if attribute.type == _Kind.UNDEFINED:
                for field, _ in attribute.ListFields():
                    attribute.type = _KIND_OF_FIELD.get(field.name, attribute.type)
            if _is_empty(attribute) and not attribute.ref_attr_name:
                raise ZooError(
                    f"{file}: the attribute {attribute.name!r} has no type or value", EXPORT_AGAIN
                )
    for body in bodies_under(model.graph):
        for attribute in attributes_of(body):
            if attribute.ref_attr_name:
                raise ZooError(
                    f"{file}: the attribute {attribute.name!r} refers to one of a function, "
                    "and is in none",
                    EXPORT_AGAIN,
                )
