"""How the value of each key of an entry is read."""

import math
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar

from zoo._addresses import masked
from zoo._catalog.entry import Expectation
from zoo._catalog.manifest_nodes import MappingNode, Mistake, Node, ScalarNode, SequenceNode
from zoo._catalog.manifest_syntax import items, kind_of, pairs
from zoo._catalog.notation import PRECISIONS, canonical_dtype, parse_dim, parse_input, suggestion
from zoo._errors import UsageError
from zoo._model import TensorInfo

T = TypeVar("T")
Reader = Callable[[Node, str], Any]

_TRUE, _FALSE = ("true", "yes", "on", "y", "1"), ("false", "no", "off", "n", "0")
_OPTION = re.compile(r"[\w-]+\s*=")
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[\]]{0,200}\])")


def read_fields(
    node: Node, what: str, readers: dict[str, Reader], required: Collection[str]
) -> dict[str, Any]:
    """The keys of a mapping that have a value, each through its reader."""
    fields = {}
    for name, (key, value) in pairs(node, what).items():
        if name not in readers:
            raise Mistake(key, f"unknown key {name!r} in {what}", suggestion(name, readers))
        if not value.null:
            fields[name] = readers[name](value, name)
    for name in required:
        if name not in fields:
            raise Mistake(node, f"{what} has no {name}", f"add `{name}:` to it, indented")
    return fields


def parsed(node: Node, parse: Callable[[str], T], text: str) -> T:
    """Apply a notation of the command line, and give its complaint the line of `node`."""
    try:
        return parse(text)
    except UsageError as error:
        raise Mistake(node, error.message, error.hint) from None


def free_text(node: Node, key: str) -> str:
    if not isinstance(node, ScalarNode):
        raise Mistake(
            node,
            f"{key} takes text, not {kind_of(node)}",
            "write one value, in quotes if it has brackets or a colon and a space",
        )
    return str(node.value).strip()


def one_line(node: Node, key: str) -> str:
    text = free_text(node, key)
    if not text.isprintable() and re.search("[\0-\x1f]", text):
        raise Mistake(
            node,
            f"{key} holds a line break or another control character: {masked(text)[:80]!r}",
            "write it on one line, and a path with forward slashes",
        )
    if text[:1] in ("\u201c", "\u2018", "\u201e"):
        raise Mistake(node, f"{key} is in typographic quotes: {text[:80]}", 'type plain ones: "')
    return text


def _flag(node: Node, key: str) -> bool:
    text = one_line(node, key)
    if text.lower() not in _TRUE + _FALSE:
        raise Mistake(node, f"{key} is {text!r}", "write true or false")
    return text.lower() in _TRUE


def _precision(node: Node, key: str) -> str:
    dtype = canonical_dtype(one_line(node, key))
    if dtype not in PRECISIONS:
        raise Mistake(node, f"{key} cannot be {dtype!r}", f"choose from {', '.join(PRECISIONS)}")
    return dtype


def _assignments(node: Node, key: str) -> Iterable[tuple[Node, str]]:
    """Each `NAME=VALUE` of a list, or of a mapping from names to values."""
    for item in items(node):
        if isinstance(item, MappingNode):
            for name, (at, value) in pairs(item, key).items():
                yield at, name if value.null else f"{name}={one_line(value, name)}"
        else:
            parts = _COMMA_OUTSIDE_BRACKETS.split(one_line(item, key))
            yield from ((item, part) for part in parts if part.strip())


def _dims(node: Node, key: str) -> dict[str, int]:
    dims: dict[str, int] = {}
    for at, text in _assignments(node, key):
        if "=" not in text:
            raise Mistake(at, f"the dimension {text!r} has no size", "write dims: {batch: 1}")
        name, size = parsed(at, parse_dim, text)
        if name in dims:
            raise Mistake(at, f"duplicate dimension {name!r}", "remove one of the two")
        dims[name] = size
    return dims


def _inputs(node: Node, key: str) -> tuple[TensorInfo, ...]:
    inputs: dict[str, TensorInfo] = {}
    for at, text in _assignments(node, key):
        tensor = parsed(at, parse_input, text)
        if tensor.name in inputs:
            raise Mistake(at, f"duplicate input {tensor.name!r}", "remove one of the two")
        inputs[tensor.name] = tensor
    return tuple(inputs.values())


def _plugins(node: Node, key: str) -> tuple[str, ...]:
    """A list of `name:option=value,option=value`. Inside [...], YAML cuts one at its commas."""
    hint = "write name:option=value,option=value without spaces"
    plugins: list[list[str]] = []
    for item in items(node):
        if not isinstance(item, ScalarNode):
            raise Mistake(item, f"an item of {key} is {kind_of(item)}", hint)
        for part in filter(None, map(str.strip, one_line(item, key).split(","))):
            if "=" not in part or not _OPTION.match(part):
                plugins.append([part])
            elif plugins and ":" in plugins[-1][0]:
                plugins[-1].append(part)
            else:
                raise Mistake(item, f"the option {part!r} in {key} follows no `name:`", hint)
    return tuple(map(",".join, plugins))


def _number(node: Node, key: str) -> float:
    text = one_line(node, key).replace("\N{MINUS SIGN}", "-")
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise Mistake(node, f"{text[:40]!r} in {key} is no number", "write it as -0.25 or 1e-4")
    return int(text) if re.fullmatch(r"[+-]?[0-9]{1,20}", text) else number


def _tensor(node: Node, key: str) -> Any:
    return _tensor_and_shape(node, key)[0]


def _tensor_and_shape(node: Node, key: str) -> tuple[Any, tuple[int, ...]]:
    if not isinstance(node, SequenceNode):
        return _number(node, key), ()
    rows = [_tensor_and_shape(row, key) for row in node.value]
    if not rows:
        raise Mistake(node, f"{key} has an empty list", "fill in the numbers")
    for row, (_, shape) in zip(node.value, rows, strict=True):
        if shape != rows[0][1]:
            raise Mistake(row, f"the rows of {key} differ in length", "give each the same length")
    return [row for row, _ in rows], (len(rows), *rows[0][1])


def _tensors(node: Node, key: str) -> dict[str, Any]:
    return {name: _tensor(value, name) for name, (_, value) in pairs(node, key).items()}


def _tolerance(node: Node, key: str) -> float:
    tolerance = _number(node, key)
    if isinstance(tolerance, bool) or tolerance < 0:
        raise Mistake(node, f"{key} cannot be {node.value}", "write a small number, such as 1e-4")
    return float(tolerance)


def _expectations(node: Node, key: str) -> tuple[Expectation, ...]:
    readers: dict[str, Reader] = {
        "inputs": _tensors,
        "output": one_line,
        "values": _tensor,
        "tolerance": _tolerance,
    }
    return tuple(
        Expectation(**read_fields(item, key, readers, required=("inputs", "output", "values")))
        for item in items(node)
    )


ENTRY_KEYS: dict[str, Reader] = {
    "source": one_line,
    "description": free_text,
    "task": one_line,
    "revision": one_line,
    "file": one_line,
    "importer": one_line,
    "dims": _dims,
    "inputs": _inputs,
    "passes": _plugins,
    "dtype": _precision,
    "bundle": one_line,
    "tokenizer": one_line,
    "trust": _flag,
    "backends": _plugins,
    "expect": _expectations,
}
