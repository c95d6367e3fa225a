"""The short notations that the command line and zoo.yaml share."""

import re
from collections.abc import Iterable

from zoo._base.addresses import masked
from zoo._base.errors import UsageError
from zoo._types.model import DimRange, TensorInfo

PRECISIONS = ("float32", "float16", "int8", "int4")
MAX_NAME_LENGTH = 120

_DTYPES = (
    *("float32", "float16", "bfloat16", "float64", "bool", "string", "complex64", "complex128"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)
_DTYPE_ALIASES = {
    "float": "float32",
    "fp32": "float32",
    "half": "float16",
    "fp16": "float16",
    "bf16": "bfloat16",
    "double": "float64",
    "long": "int64",
}
# Eighteen digits always fit ONNX's int64.
_SIZE = re.compile(r"\+?[0-9]{1,18}")
_TENSOR_TYPE = re.compile(r"(\w+)\s*(?:\[([^\[\]]*)\])?")
_SYMBOL = re.compile(r"[^\W\d][\w.]*")
_INPUT_HINT = "write NAME=DTYPE[D,...], such as x=float32[batch,3,224,224]"


def parse_dim(text: str) -> tuple[str, int]:
    """Read `batch=1`."""
    hint = "write NAME=SIZE, such as batch=1"
    name, size = _split(text, hint)
    return name, _size(size, name, hint)


def parse_dim_range(text: str) -> tuple[str, DimRange]:
    """Read `sequence=1..128`, or `sequence=8` for a range of one size."""
    hint = "write NAME=SIZE or NAME=LOW..HIGH, such as sequence=1..128"
    name, sizes = _split(text, hint)
    ends = [_size(end.strip(), name, hint) for end in sizes.split("..", 1)]
    if ends[0] > ends[-1]:
        raise UsageError(f"the range {sizes} of {name!r} ends before it starts", hint)
    return name, DimRange(ends[0], ends[-1])


def parse_input(text: str) -> TensorInfo:
    """Read `x=float32[batch,3,?]`. `?` is a free size, and no brackets leave the rank free."""
    name, declared = _split(text, _INPUT_HINT)
    match = _TENSOR_TYPE.fullmatch(declared)
    if match is None:
        raise UsageError(f"{declared!r} is no type and shape for the input {name!r}", _INPUT_HINT)
    dtype = canonical_dtype(match[1])
    if dtype not in _DTYPES:
        raise UsageError(
            f"the input {name!r} has the unknown type {match[1]!r}", suggestion(dtype, _DTYPES)
        )
    if match[2] is None:
        return TensorInfo(name, dtype)
    axes = match[2].strip().removesuffix(",").split(",") if match[2].strip() else []
    return TensorInfo(name, dtype, tuple(_axis(axis.strip(), name) for axis in axes))


def format_input(tensor: TensorInfo) -> str:
    """The text that `parse_input` reads as `tensor`."""
    if tensor.shape is None:
        return f"{tensor.name}={tensor.dtype}"
    axes = ",".join("?" if axis is None else str(axis) for axis in tensor.shape)
    return f"{tensor.name}={tensor.dtype}[{axes}]"


def canonical_dtype(text: str) -> str:
    """numpy's name for a type that may be written `FP16` or `long`."""
    return _DTYPE_ALIASES.get(text.lower(), text.lower())


def check_name(name: str) -> None:
    """Refuse what cannot be the name of a model."""
    if not name.strip():
        raise UsageError("a model's name is empty", "choose a name, such as my-model")
    if masked(name) != name:
        raise UsageError(f"{masked(name)} is an address, not a name", "choose one such as my-model")
    if len(name) > MAX_NAME_LENGTH:
        raise UsageError(
            f"the name {name[:40]!r}... has {len(name)} characters",
            f"choose a name of at most {MAX_NAME_LENGTH}",
        )
    if not name.isprintable():
        raise UsageError(
            f"the name {name!r} holds an invisible character", "type the name again without it"
        )
    if name != name.strip():
        raise UsageError(f"the name {name!r} starts or ends with a space", "leave the space out")


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A hint that names the choice nearest to a wrong word, or else all of them."""
    from difflib import get_close_matches

    known = list(choices)
    if nearest := get_close_matches(word.lower(), known, n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"choose from {', '.join(known)}"


def _split(text: str, hint: str) -> tuple[str, str]:
    name, _, value = (part.strip() for part in text.rpartition("="))
    if not name or not value:
        raise UsageError(f"{text!r} is not a name, then =, then a value", hint)
    return name, value


def _size(text: str, name: str, hint: str) -> int:
    if not _SIZE.fullmatch(text) or int(text) < 1:
        raise UsageError(f"{text!r} is no size for {name!r}: a size is a whole number from 1", hint)
    return int(text)


def _axis(text: str, name: str) -> int | str | None:
    if text in ("?", "-1", "None"):
        return None
    return text if _SYMBOL.fullmatch(text) else _size(text, name, _INPUT_HINT)
