"""The YAML of zoo.yaml, as nodes that keep their line and the text that was typed."""

import re
from typing import NamedTuple

import yaml
from yaml import MappingNode, Node, ScalarNode

from zoo._errors import ZooError

MAX_BYTES = 4 << 20
MAX_DEPTH = 32
MAX_VALUES = 1_000_000
"""With every alias written out."""

Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

_CORE = "tag:yaml.org,2002:"
_TAGS = {None, "!", *(_CORE + tag for tag in ("str", "int", "float", "bool", "null", "seq", "map"))}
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


class Mistake(ZooError):
    """A fault in zoo.yaml. The reader puts the file's name in front."""

    def __init__(self, at: Node | yaml.Event | int, message: str, hint: str | None = None) -> None:
        line = at if isinstance(at, int) else line_of(at)
        super().__init__(f"line {line}: {message}", hint)


class Document(NamedTuple):
    root: Node | None
    anchors: set[int]
    """Where the values start that carry an anchor, as the `index` of their mark."""


class Pair(NamedTuple):
    key: Node
    value: Node


def compose(data: bytes) -> Document:
    try:
        anchors = _check_limits(data)
        roots = [root for root in yaml.compose_all(data, Loader) if not is_null(root)]
    except yaml.MarkedYAMLError as error:
        raise _syntax_mistake(error, data) from None
    except yaml.reader.ReaderError as error:
        raise Mistake(
            data.count(b"\n", 0, error.position) + 1,
            f"this is not UTF-8 text ({error.reason})",
            "save the file as UTF-8",
        ) from None
    if len(roots) > 1:
        raise Mistake(roots[1], "a second YAML document starts here", "remove the --- above it")
    return Document(roots[0] if roots else None, anchors)


def pairs(node: Node, what: str) -> dict[str, Pair]:
    """A mapping by the text of its keys, with what its merge keys bring in."""
    if is_null(node):
        return {}
    if not isinstance(node, MappingNode):
        raise Mistake(
            node,
            f"{what} must be a mapping, not {kind_of(node)}",
            "write indented `key: value` lines, with a space after the colon and no dash",
        )
    own: dict[str, Pair] = {}
    for key, value in node.value:
        if not isinstance(key, ScalarNode):
            raise Mistake(key, f"a key in {what} is {kind_of(key)}", "put the key in quotes")
        name = key.value.strip()
        if name in own:
            raise Mistake(
                key,
                f"duplicate key {name!r} in {what}, first on line {line_of(own[name].key)}",
                "remove or rename one of the two",
            )
        own[name] = Pair(key, value)
    if "<<" not in own or own["<<"].key.tag != _CORE + "merge":
        return own
    merged: dict[str, Pair] = {}
    for base in reversed(items(own.pop("<<").value)):
        merged |= pairs(base, "what << merges")
    return merged | own


def items(node: Node) -> list[Node]:
    """A list without its empty items. One value stands for a list of it."""
    listed = node.value if isinstance(node, yaml.SequenceNode) else [node]
    return [item for item in listed if not is_null(item)]


def is_null(node: Node) -> bool:
    return isinstance(node, ScalarNode) and (node.tag == _CORE + "null" or not node.value.strip())


def kind_of(node: Node) -> str:
    if isinstance(node, ScalarNode):
        return f"the text {node.value[:60]!r}"
    return "a mapping" if isinstance(node, MappingNode) else "a list"


def line_of(at: Node | yaml.Event) -> int:
    return at.start_mark.line + 1 if at.start_mark else 1


def line_starts(text: str) -> list[int]:
    """The offset of each line, as YAML counts lines."""
    return [0, *(match.end() for match in _LINE_BREAK.finditer(text))]


def encoding_of(data: bytes) -> str:
    """The codec in which YAML reads `data`. It keeps a byte order mark as a character."""
    return str(yaml.reader.Reader(data[:2] if data[:1] >= b"\xfe" else b"").encoding)


def _check_limits(data: bytes) -> set[int]:
    """Walk the events first: the composer recurses in C, and deep nesting would crash it."""
    anchors: set[int] = set()
    measured: dict[str, tuple[int, int]] = {}
    opened: list[tuple[str | None, int]] = []
    deepest = [0]
    values = 0
    for event in yaml.parse(data, Loader):
        depth = len(opened)
        if isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), depth = opened.pop(), deepest.pop()
            if anchor:
                measured[anchor] = (values - before, depth - len(opened))
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in measured:
                raise Mistake(
                    event,
                    f"*{event.anchor} refers to no finished value above it",
                    f"mark one with &{event.anchor}, or put text that starts with * in quotes",
                )
            size, height = measured[event.anchor]
            values, depth = values + size, depth + height
        elif isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent):
            if event.tag not in _TAGS:
                raise Mistake(event, f"the tag {event.tag!r} means nothing here", "remove it")
            if event.anchor and event.start_mark:
                anchors.add(event.start_mark.index)
            if isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, values))
                deepest.append(depth := depth + 1)
                values += 1
            else:
                # Long text counts for more, or aliases of it would multiply unnoticed.
                size = 1 + len(event.value) // 64
                values += size
                if event.anchor:
                    measured[event.anchor] = (size, 0)
        if depth > deepest[-1]:
            deepest[-1] = depth
        if depth > MAX_DEPTH:
            raise Mistake(event, f"values nest more than {MAX_DEPTH} deep", "check the brackets")
        if values > MAX_VALUES:
            raise Mistake(
                event,
                f"the file comes to more than {MAX_VALUES:,} values, counting what aliases repeat",
                "keep large tensors in a bundle",
            )
    return anchors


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
