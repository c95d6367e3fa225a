"""zoo.yaml as YAML nodes that know their lines."""

import re
from collections.abc import Iterable
from typing import Any

import yaml
from msgspec import Struct

from zoo._base.addresses import masked
from zoo._base.errors import ZooError

MAX_DEPTH = 32
MAX_TEXT = 65_536
MAX_VALUES = 1_000_000
"""With every alias written out."""

# Long text counts for more, or aliases of it would multiply unnoticed.
_CHARACTERS_IN_A_VALUE = 8
_CORE = "tag:yaml.org,2002:"
_TAGS = {"!", *(_CORE + tag for tag in ("str", "int", "float", "bool", "null", "seq", "map"))}
_NULLS = {"~", "null", "Null", "NULL"}

Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
# What a line that YAML refuses may look like, and what to do about it.
_SYNTAX_HINTS = (
    (r"^ *\t", "this line is indented with a tab: indent with spaces"),
    (r"^(<{7}|={7}|>{7})", "resolve the merge conflict"),
    (r"^```", "remove the lines of backticks, which belong to Markdown"),
    (r"(^ *|:)\xa0", "there is a non-breaking space here, as web pages have: type an ordinary one"),
    (r"[\[{][^\"'#]*\w\[", 'inside [...] or {...}, quote text that has brackets: "x=float32[1,3]"'),
    (r'"[^"]*\\', "write a path with forward slashes, or in single quotes"),
    (r"^[^#]*\w: +[^\s\"'\[{#].*: ", "quote text that has a colon and a space in it"),
)


class Node(Struct, gc=False):
    value: Any
    line: int
    anchor: str | None
    null: bool = False
    plain: bool = False
    """Text without quotes."""


class ScalarNode(Node):
    """`value` is the text that was typed."""


class SequenceNode(Node):
    """`value` is the items."""


class MappingNode(Node):
    """`value` is the keys and values in turn."""


class Mistake(ZooError):
    """A fault in zoo.yaml. The reader puts the file's name in front."""

    def __init__(self, at: Node | int, message: str, hint: str | None = None) -> None:
        super().__init__(f"line {at if isinstance(at, int) else at.line}: {message}", hint)


def documents(events: Iterable[Any]) -> list[Node]:
    roots: list[Node] = []
    anchored: dict[str, tuple[Node, int, int]] = {}  # With its size and height.
    opened: list[tuple[Node, list[Node], int, int]] = []  # With what was counted around it.
    siblings, values, deepest = roots, 0, 0
    node: Node
    for event in events:
        kind = type(event)
        if kind is yaml.ScalarEvent:
            text, plain = event.value, event.implicit[0]
            null = (plain and text in _NULLS) or not text.strip()
            node = ScalarNode(text, event.start_mark.line + 1, event.anchor, null, plain)
            values += (size := 1 + len(text) // _CHARACTERS_IN_A_VALUE)
            if event.tag or node.anchor or len(text) > MAX_TEXT:
                _check_scalar(node, event.tag)
                anchored[node.anchor or ""] = (node, size, 0)
            siblings.append(node)
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            shape = MappingNode if kind is yaml.MappingStartEvent else SequenceNode
            node = shape([], event.start_mark.line + 1, event.anchor)
            _check_tag(node, event.tag)
            siblings.append(node)
            opened.append((node, siblings, values, deepest))
            siblings, values, deepest = node.value, values + 1, len(opened)
            anchored.pop(node.anchor or "", None)
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            node, siblings, before, around = opened.pop()
            if node.anchor:
                anchored[node.anchor] = (node, values - before, deepest - len(opened))
            deepest = max(deepest, around)
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchored:
                raise Mistake(
                    event.start_mark.line + 1,
                    f"*{event.anchor[:80]} refers to no finished value above it",
                    f"mark one with &{event.anchor[:80]}, or put text that starts with * in quotes",
                )
            node, size, height = anchored[event.anchor]
            values, deepest = values + size, max(deepest, len(opened) + height)
            siblings.append(node)
        if deepest > MAX_DEPTH or values > MAX_VALUES:
            raise _too_much(event.start_mark.line + 1, deepest)
    return roots


def _check_scalar(node: Node, tag: str | None) -> None:
    _check_tag(node, tag)
    node.null = node.null or tag == _CORE + "null"
    if len(node.value) > MAX_TEXT:
        raise Mistake(
            node,
            f"a value has more than {MAX_TEXT:,} characters",
            "check the quotes, or shorten it",
        )


def _check_tag(node: Node, tag: str | None) -> None:
    if tag and tag not in _TAGS:
        raise Mistake(node, f"the tag {tag[:80]!r} means nothing here", "remove it")


def _too_much(line: int, depth: int) -> Mistake:
    if depth > MAX_DEPTH:
        return Mistake(line, f"values nest more than {MAX_DEPTH} deep", "check the brackets")
    return Mistake(
        line,
        f"the file comes to more than {MAX_VALUES:,} values, counting what aliases repeat",
        "keep large tensors in a bundle",
    )


Pair = tuple[Node, Node]
"""A key and its value."""


def compose(data: bytes) -> Node | None:
    try:
        roots = [root for root in documents(iter(Loader(data).get_event, None)) if not root.null]
    except yaml.MarkedYAMLError as error:
        raise _syntax_mistake(error, data) from None
    except yaml.reader.ReaderError as error:
        raise Mistake(
            data.count(b"\n", 0, error.position) + 1,
            f"this is not UTF-8 text ({error.reason})",
            "save the file as UTF-8",
        ) from None
    except UnicodeDecodeError:  # The parser checks the text, but not the % escapes of a tag.
        line = data.count(b"\n", 0, max(0, data.find(b"%"))) + 1
        raise Mistake(line, "a tag here or below cannot be read", "remove it") from None
    if len(roots) > 1:
        raise Mistake(roots[1], "a second YAML document starts here", "remove the --- above it")
    return roots[0] if roots else None


def pairs(node: Node, what: str) -> dict[str, Pair]:
    """A mapping by the text of its keys, with what its merge keys bring in."""
    if node.null:
        return {}
    if not isinstance(node, MappingNode):
        raise Mistake(
            node,
            f"{what} must be a mapping, not {kind_of(node)}",
            "write indented `key: value` lines, with a space after the colon and no dash",
        )
    own: dict[str, Pair] = {}
    for key, value in zip(node.value[::2], node.value[1::2], strict=True):
        if not isinstance(key, ScalarNode):
            raise Mistake(key, f"a key in {what} is {kind_of(key)}", "put the key in quotes")
        name = key.value.strip()
        if name in own:
            raise Mistake(
                key,
                f"duplicate key {name!r} in {what}, first on line {own[name][0].line}",
                "remove or rename one of the two",
            )
        own[name] = key, value
    if "<<" not in own or not own["<<"][0].plain:
        return own
    merged: dict[str, Pair] = {}
    for base in reversed(items(own.pop("<<")[1])):
        merged |= pairs(base, "what << merges")
    return merged | own


def items(node: Node) -> list[Node]:
    """A list without its empty items. One value stands for a list of it."""
    listed = node.value if isinstance(node, SequenceNode) else [node]
    return [item for item in listed if not item.null]


def kind_of(node: Node) -> str:
    if isinstance(node, ScalarNode):
        return f"the text {masked(node.value)[:60]!r}"
    return "a mapping" if isinstance(node, MappingNode) else "a list"


def encoding_of(data: bytes) -> str:
    """The codec in which YAML reads `data`. It keeps a byte order mark as a character."""
    return str(yaml.reader.Reader(data[:2] if data[:1] >= b"\xfe" else b"").encoding)


def _syntax_mistake(error: yaml.MarkedYAMLError, data: bytes) -> Mistake:
    lines = _LINE_BREAK.split(data.decode(encoding_of(data), "replace"))
    marks = [mark for mark in (error.problem_mark, error.context_mark) if mark]
    problem = error.problem
    if error.context and marks[0].line != marks[-1].line:
        problem = f"{problem}, {error.context} from line {marks[-1].line + 1}"
    message = f"not valid YAML: {problem}"
    # A line that passes for text is only noticed on the next one.
    for line in (marks[0].line, marks[-1].line, marks[0].line - 1):
        for pattern, hint in _SYNTAX_HINTS:
            if 0 <= line < len(lines) and re.search(pattern, lines[line][:300]):
                return Mistake(line + 1, message, hint)
    hint = "check the indentation, colons, quotes and brackets here and just above"
    return Mistake(marks[0].line + 1, message, hint)
