"""Text as both the terminal and the reports write it."""

import re

_CONTROLS_THAT_JSON_ALLOWS = "[\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def harmless_json(text: str) -> str:
    """The same JSON, with no character that could steer a terminal or reorder a line."""
    return re.sub(_CONTROLS_THAT_JSON_ALLOWS, lambda found: f"\\u{ord(found[0]):04x}", text)
