"""tract's errors, without what only its own developers can use."""

import re

_NOISE = re.compile(r"^\s*(?:Caused by:$|\d+: )| ToTypedTranslator$| \(TurnState\(.*\)\)$")


def readable(message: str) -> str:
    """The chain of causes on one line, from the node inwards, with no Rust backtrace."""
    lines = message.partition("Stack backtrace:")[0].splitlines()
    causes = (" ".join(_NOISE.sub("", line).split()).rstrip(".:") for line in lines)
    return ": ".join(dict.fromkeys(cause for cause in causes if cause))
