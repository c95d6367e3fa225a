"""Reading zoo.yaml. `zoo list` does this, so nothing here imports more than YAML."""

import re
from functools import lru_cache
from pathlib import Path

from zoo._bounded_reading import read_at_most
from zoo._catalog.entry import Entry
from zoo._catalog.manifest_nodes import Mistake, Node, ScalarNode
from zoo._catalog.manifest_syntax import compose, pairs
from zoo._catalog.manifest_values import ENTRY_KEYS, one_line, parsed, read_fields
from zoo._catalog.notation import check_name, suggestion
from zoo._errors import ZooError

FORMAT = 1
MAX_MEGABYTES = 4
MAX_ENTRIES = 10_000

_TOP_KEYS = ("format", "models")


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
