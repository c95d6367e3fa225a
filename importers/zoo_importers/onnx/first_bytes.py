"""Telling what a file is from its first bytes."""

import os
import re
from pathlib import Path
from typing import BinaryIO

# The tags of ModelProto's fields: the field's number, and three bits for how it is encoded.
_IR_VERSION, _MODEL_VERSION, _GRAPH = 1 << 3, 5 << 3, 7 << 3 | 2
_SIZED = {number << 3 | 2 for number in (2, 3, 4, 6, 8, 14)}
_MOST_FIELDS = 64

_OTHER_FORMATS = {
    rb"PK\x03\x04": "a zip archive, such as torch.save writes",
    rb"\x1f\x8b": "a gzip archive",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"\x89HDF": "an HDF5 file",
    rb"GGUF": "a GGUF file",
    rb"....ORTM": "in onnxruntime's own .ort format",
    rb"....TFL3": "a TensorFlow Lite model",
    rb'....\0\0\0\0\{"': "a safetensors file",
}


def starts_like_onnx(path: Path) -> bool:
    """Whether the file opens with an IR version, and has only a model's fields up to a graph."""
    with path.open("rb") as file:
        if _varint(file) != _IR_VERSION:
            return False
        _varint(file)
        for _ in range(_MOST_FIELDS):
            tag, number = _varint(file), _varint(file)
            if tag == _GRAPH:
                return True
            if tag in _SIZED and number < 2**31:
                file.seek(number, os.SEEK_CUR)
            elif tag != _MODEL_VERSION:
                break
    return False


def other_format(path: Path) -> str | None:
    head = _head(path)
    return next((kind for mark, kind in _OTHER_FORMATS.items() if re.match(mark, head, re.S)), None)


def is_web_page(path: Path) -> bool:
    return re.match(rb"(\xef\xbb\xbf)?\s*<(!|html|head|body|\?xml)", _head(path), re.I) is not None


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(256)


def _varint(file: BinaryIO) -> int:
    """Zero at the end of the file."""
    number = 0
    for shift in range(0, 70, 7):
        byte = int.from_bytes(file.read(1))
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return number
