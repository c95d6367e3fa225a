"""onnxruntime-web's errors, without what only its own developers can use."""

import re

import onnx

from zoo_plugins.backends.ort import messages

_PREFIX = re.compile(r"^.*?ERROR_CODE: \d+, ERROR_MESSAGE: ")
_NO_MEMORY = re.compile(
    r"bad_alloc|bad_array_new_length|failed to allocate|allocation failed|out of memory"
    r"|Invalid typed array length|Integer overflow",
    re.IGNORECASE,
)


def readable(message: str, *, trapped: bool) -> str:
    cause = messages.readable(_PREFIX.sub("", message))
    cause = re.sub(r"(?<=unsupported data type: )\d+", _type_name, cause)
    if _NO_MEMORY.search(cause):
        return f"out of memory, of which WebAssembly has at most 4 GB: {cause}"
    return f"WebAssembly crashed: {cause}" if trapped else cause


def _type_name(number: re.Match[str]) -> str:
    names = {str(code): name.lower() for name, code in onnx.TensorProto.DataType.items()}
    return names.get(number[0], number[0])
