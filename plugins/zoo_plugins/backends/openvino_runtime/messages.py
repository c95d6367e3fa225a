"""OpenVINO's errors, without what only its own developers can use."""

import re

_SOURCE_LINE = r"\S+\.(?:cpp|hpp|cc|h|inl):\d+"

_REWRITES = [
    (re.compile(pattern, re.MULTILINE), replacement)
    for pattern, replacement in [
        (rf"Exception from {_SOURCE_LINE}:?", ""),
        (rf"Check '.*?' failed at {_SOURCE_LINE}:?", ""),
        (r"FrontEnd API failed with \w+:|Model wasn't fully converted\.", ""),
        (r"Failed operations detailed log:|^(?:Summary|Details|Not Implemented):$", ""),
        (r"^-- Conversion is failed for: .*", ""),
        (r"^Cannot fallback on ngraph reference implementation.*", ""),
        (r"^While validating node '.*' with friendly_name '.*':$", ""),
        (r"While validating ONNX node '<Node\((\w+)\): ?(.*?)>':", r"\1 node '\2':"),
        (r"^-- \S+ with a message:$|^-- |^\[(?:CPU|cpu)\] ?", ""),
        (r" node with name '", " node '"),
    ]
]


def readable(message: str) -> str:
    """The causes on one line: no C++ file or failed assertion, unless that is all there is."""
    text = message
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    lines = (" ".join(line.split()).rstrip(".:") for line in text.splitlines())
    causes = ": ".join(dict.fromkeys(line for line in lines if line))
    if causes:
        return causes
    checks = re.findall(r"Check '.*?' failed", message)
    return str(checks[-1]) if checks else "OpenVINO failed without giving a reason"
