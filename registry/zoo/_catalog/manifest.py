"""Reading zoo.yaml into entries."""

import math
import re
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from zoo._base.addresses import masked
from zoo._base.documents import read_at_most
from zoo._base.errors import UsageError, ZooError
from zoo._catalog.entry import Entry, Expectation
from zoo._catalog.notation import (
    PRECISIONS,
    canonical_dtype,
    check_name,
    parse_dim,
    parse_input,
    suggestion,
)
from zoo._catalog.syntax import (
    MappingNode,
    Mistake,
    Node,
    ScalarNode,
    SequenceNode,
    compose,
    items,
    kind_of,
    pairs,
)
from zoo._types.model import TensorInfo

T = TypeVar("T")
Reader = Callable[[Node, str], Any]

_TRUE, _FALSE = ("true", "yes", "on", "y", "1"), ("false", "no", "off", "n", "0")
_OPTION = re.compile(r"[\w-]+\s*=")
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[\]]{0,200}\])")

FORMAT = 1
MAX_MEGABYTES = 4
MAX_ENTRIES = 10_000

_TOP_KEYS = ("format", "models")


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


def _floor(node: Node, key: str) -> float:
    floor = _number(node, key)
    if isinstance(floor, bool) or not 0 < floor <= 1:
        raise Mistake(node, f"{key} cannot be {node.value}", "write a share, such as 0.95")
    return float(floor)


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
    "floor": _floor,
    "data": one_line,
    "bundle": one_line,
    "tokenizer": one_line,
    "trust": _flag,
    "backends": _plugins,
    "expect": _expectations,
}


def read_manifest(path: Path) -> dict[str, Entry]:
    """The entries of a zoo.yaml by name, in the order of the file."""
    return parse_manifest(manifest_bytes(path), path)


def manifest_bytes(path: Path) -> bytes:
    hint = "check that this is the right file, and keep large tensors in a bundle"
    try:
        return read_at_most(path, MAX_MEGABYTES, "a zoo.yaml", hint)
    except OSError as error:
        raise ZooError(
            f"cannot read {path}: {error.strerror}", "name a zoo.yaml that you may read"
        ) from None


def parse_manifest(data: bytes, path: Path) -> dict[str, Entry]:
    try:
        return dict(_entries(data))
    except Mistake as mistake:
        raise ZooError(f"{path}, {mistake.message}", mistake.hint) from None


@lru_cache(maxsize=2)  # Each import of `--all` reads the project's file and the built-in one.
def _entries(data: bytes) -> dict[str, Entry]:
    root = compose(data)
    top = pairs(root, "the file") if root else {}
    # First, since a newer format may well have keys that are unknown here.
    if "format" in top and not top["format"][1].null:
        _check_format(top["format"][1])
    for name, (key, value) in top.items():
        holds_shared_values = name.startswith("x-") or value.anchor
        if name not in _TOP_KEYS and not holds_shared_values:
            hint = f"{suggestion(name, _TOP_KEYS)} (a model goes under `models:`, indented)"
            raise Mistake(key, f"unknown key {name!r}", hint)
    models = pairs(top["models"][1], "models") if "models" in top else {}
    if len(models) > MAX_ENTRIES:
        raise Mistake(
            top["models"][0],
            f"there are {len(models):,} models, and a zoo.yaml may have {MAX_ENTRIES:,}",
            "divide them among several folders, each with its zoo.yaml",
        )
    return {name: _entry(name, *pair) for name, pair in models.items()}


def _check_format(node: Node) -> None:
    text = one_line(node, "format")
    match = re.fullmatch(r"([0-9]{1,9})(\.0)?", text)
    if match is None or int(match[1]) < 1:
        raise Mistake(node, f"format cannot be {text!r}", f"write format: {FORMAT}")
    if int(match[1]) > FORMAT:
        raise Mistake(
            node,
            f"the file has format {text}, and this zoo reads format {FORMAT}",
            "upgrade zoo-registry to a newer version",
        )


def _entry(name: str, key: Node, value: Node) -> Entry:
    parsed(key, check_name, name)
    what = f"the model {name!r}"
    if value.null:
        raise Mistake(key, f"{what} has no source", "add `source:` below it, indented further")
    if not isinstance(value, ScalarNode):
        return Entry(name=name, **read_fields(value, what, ENTRY_KEYS, required=("source",)))

    # Two slips are valid YAML, and would pass for the short form `name: source`.
    source = one_line(value, "source")
    if name in ENTRY_KEYS:
        raise Mistake(
            key,
            f"{name!r} is a key of a model, but stands where a model's name does",
            "indent it under its model, beside `source:`",
        )
    word, colon, _ = source.partition(":")
    if colon and word in ENTRY_KEYS and not source.startswith("file://"):
        raise Mistake(value, f"`{word}:` has no space after its colon", "type an ordinary one")
    return Entry(name=name, source=source)
