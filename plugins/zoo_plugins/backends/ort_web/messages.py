"""onnxruntime-web's errors, without what only its own developers can use."""

import re

from zoo_plugins.backends.ort import messages

_PREFIX = re.compile(r"^.*?ERROR_CODE: \d+, ERROR_MESSAGE: ")
_NO_MEMORY = re.compile(
    r"bad_alloc|bad_array_new_length|failed to allocate|allocation failed|out of memory"
    r"|Invalid typed array length|Integer overflow",
    re.IGNORECASE,
)


def readable(message: str, *, trapped: bool) -> str:
    cause = messages.readable(_PREFIX.sub("", message))
    if _NO_MEMORY.search(cause):
        return f"out of memory, of which WebAssembly has at most 4 GB: {cause}"
    return f"WebAssembly crashed: {cause}" if trapped else cause
