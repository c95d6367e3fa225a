"""OpenCV's errors, without what only its own developers can use."""

import re

_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"OpenCV\(.*?\) .*?:\d+: error: ", ""),
        (r"\(-215:Assertion failed\) ", "it requires "),
        (r"\(-?\d+:[^()]*\) ", ""),
        (r"in function '.*'", ""),
        (r"(?m)^>+", ""),
        (r"DNN/ONNX: (?:the model .* cannot be loaded by the DNN engine\.)?", ""),
        (r"\s+", " "),
    ]
]


def readable(message: str) -> str:
    """The cause alone, on one line: no version, C++ file, status code or signature."""
    for pattern, replacement in _REWRITES:
        message = pattern.sub(replacement, message)
    return message.strip() or "OpenCV refuses the graph, and does not say why"
