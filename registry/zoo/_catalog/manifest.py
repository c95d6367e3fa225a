"""Reading zoo.yaml. `zoo list` does this, so nothing here imports more than YAML."""

import re
from pathlib import Path

from yaml import Node, ScalarNode

from zoo._catalog.entry import Entry
from zoo._catalog.manifest_syntax import MAX_BYTES, Mistake, Pair, compose, is_null, pairs
from zoo._catalog.manifest_values import ENTRY_KEYS, one_line, parsed, read_fields
from zoo._catalog.notation import check_name, suggestion
from zoo._errors import ZooError

FORMAT = 1

_TOP_KEYS = ("format", "models")


def read_manifest(path: Path) -> dict[str, Entry]:
    """The entries of a zoo.yaml by name, in the order of the file."""
    return parse_manifest(manifest_bytes(path), path)


def manifest_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ZooError(
            f"cannot read {path}: {error.strerror}", "name a zoo.yaml that you may read"
        ) from None
    if len(data) > MAX_BYTES:
        raise ZooError(
            f"{path} is larger than the {MAX_BYTES >> 20} MB that a zoo.yaml may be",
            "check that this is the right file, and keep large tensors in a bundle",
        )
    return data


def parse_manifest(data: bytes, path: Path) -> dict[str, Entry]:
    try:
        return _entries(data)
    except Mistake as mistake:
        raise ZooError(f"{path}, {mistake.message}", mistake.hint) from None


def _entries(data: bytes) -> dict[str, Entry]:
    root, anchors = compose(data)
    top = pairs(root, "the file") if root else {}
    # First, since a newer format may well have keys that are unknown here.
    if "format" in top and not is_null(top["format"].value):
        _check_format(top["format"].value)
    for name, (key, value) in top.items():
        holds_shared_values = name.startswith("x-") or value.start_mark.index in anchors
        if name not in _TOP_KEYS and not holds_shared_values:
            hint = f"{suggestion(name, _TOP_KEYS)} (a model goes under `models:`, indented)"
            raise Mistake(key, f"unknown key {name!r}", hint)
    models = pairs(top["models"].value, "models") if "models" in top else {}
    return {name: _entry(name, pair) for name, pair in models.items()}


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


def _entry(name: str, pair: Pair) -> Entry:
    parsed(pair.key, check_name, name)
    what = f"the model {name!r}"
    if is_null(pair.value):
        raise Mistake(pair.key, f"{what} has no source", "add `source:` below it, indented further")
    if not isinstance(pair.value, ScalarNode):
        return Entry(name=name, **read_fields(pair.value, what, ENTRY_KEYS, required=("source",)))

    # Two slips are valid YAML, and would pass for the short form `name: source`.
    source = one_line(pair.value, "source")
    if name in ENTRY_KEYS:
        raise Mistake(
            pair.key,
            f"{name!r} is a key of a model, but stands where a model's name does",
            "indent it under its model, beside `source:`",
        )
    key, colon, _ = source.partition(":")
    if colon and key in ENTRY_KEYS and not source.startswith("file://"):
        raise Mistake(pair.value, f"`{key}:` has no space after its colon", "type an ordinary one")
    return Entry(name=name, source=source)
