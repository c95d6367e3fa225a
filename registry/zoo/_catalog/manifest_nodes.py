"""YAML's events as nodes, in one pass that stops at the first limit passed.

PyYAML's composer recurses in C, where deep nesting crashes it, and takes longer.
"""

from collections.abc import Iterable
from typing import Any

import yaml
from msgspec import Struct

from zoo._errors import ZooError

MAX_DEPTH = 32
MAX_TEXT = 65_536
MAX_VALUES = 1_000_000
"""With every alias written out."""

# Long text counts for more, or aliases of it would multiply unnoticed.
_CHARACTERS_IN_A_VALUE = 8
_CORE = "tag:yaml.org,2002:"
_TAGS = {"!", *(_CORE + tag for tag in ("str", "int", "float", "bool", "null", "seq", "map"))}
_NULLS = {"~", "null", "Null", "NULL"}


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
