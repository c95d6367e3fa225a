"""Parsing the JSON files that describe a model, within limits on their size and depth."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MAX_BYTES = 64 << 20
MAX_DEPTH = 64


def load_json(path: Path) -> Any:
    """Raises `ValueError`, so that the caller can say what the file was meant to be."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_BYTES >> 20} MB")
    try:
        # Python's own parser takes NaN, Infinity, and the byte order marks that editors leave.
        document = json.loads(path.read_bytes())
        is_too_deep = any(depth > MAX_DEPTH for depth, _ in containers_in(document))
    except RecursionError:
        is_too_deep = True
    if is_too_deep:
        raise ValueError(f"it nests deeper than the limit of {MAX_DEPTH} levels")
    try:
        json.dumps(document, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise ValueError("it escapes half of a character") from None
    return document


def containers_in(document: Any) -> Iterator[tuple[int, dict[str, Any] | list[Any]]]:
    """Each object and array, with its depth. The document's own is 1."""
    waiting = [(1, document)]
    while waiting:
        depth, value = waiting.pop()
        if isinstance(value, dict | list):
            yield depth, value
            items = value.values() if isinstance(value, dict) else value
            waiting += ((depth + 1, item) for item in items if isinstance(item, dict | list))
