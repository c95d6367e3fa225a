"""Writing one entry into zoo.yaml, for `--save`."""

import hashlib
import os
import tempfile
from contextlib import suppress
from difflib import SequenceMatcher
from itertools import takewhile
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import FoldedScalarString, LiteralScalarString

from zoo._base.addresses import is_masked, masked
from zoo._base.documents import replace_file
from zoo._base.errors import ZooError
from zoo._catalog.editor import Document, node, nodes_in, one_line
from zoo._catalog.entry import Entry
from zoo._catalog.manifest import ENTRY_KEYS, FORMAT, manifest_bytes, parse_manifest
from zoo._catalog.notation import check_name, format_input
from zoo._catalog.syntax import encoding_of

_BOM = "\ufeff"


def save_entry(path: Path, entry: Entry) -> None:
    """Add or update `entry`, and leave the rest of the file as it is. Creates a missing file."""
    check_name(entry.name)
    target = Path(os.path.realpath(path))
    try:
        with turn_to_write(target):
            data = manifest_bytes(path) if target.exists() else f"format: {FORMAT}\n".encode()
            if (edited := _with_entry(data, path, entry)) != data:
                _replace(target, edited)
    except OSError as error:
        raise ZooError(
            f"cannot write {path}: {error.strerror}",
            "check its permissions and the free disk space, or name another with --manifest",
        ) from None


def _with_entry(data: bytes, path: Path, entry: Entry) -> bytes:
    entries = parse_manifest(data, path)
    _check_addresses(entry, entries.get(entry.name), path)
    # As the reader will give it back: without spaces around its text, for one.
    alone = one_line({"models": {entry.name: _fields(entry)}})
    entry = parse_manifest(alone.encode(), Path("the entry to save"))[entry.name]
    if entries.get(entry.name) == entry:
        return data

    encoding = encoding_of(data)
    text = data.decode(encoding)
    with suppress(ZooError, YAMLError):
        document = Document(text.removeprefix(_BOM))
        _edit(document.root, entry, entries.get(entry.name))
        edited = ((_BOM if text.startswith(_BOM) else "") + document.text()).encode(encoding)
        if parse_manifest(edited, path) == entries | {entry.name: entry}:
            return edited
    raise ZooError(
        f"cannot save {entry.name!r} in {path} without changing what else it says, "
        "as when other models share its values through an anchor",
        f"edit it by hand to read {one_line({entry.name: _fields(entry)})[1:-1]}",
    )


def _check_addresses(entry: Entry, old: Entry | None, path: Path) -> None:
    """With its secrets an address may not be written, and without them it would not work."""
    for key in ("source", "tokenizer"):
        text = getattr(entry, key)
        if text and text != getattr(old, key, None) and (masked(text) != text or is_masked(text)):
            raise ZooError(
                f"{entry.name} is imported, but cannot be saved in {path}: the address of its "
                f"{key} needs a user, password or query, which may be secret and zoo never writes",
                f"if the file may hold them, add the entry by hand, with the whole address "
                f"in quotes after `{key}:`",
            )


def _edit(root: Any, entry: Entry, old: Entry | None) -> None:
    fields = _fields(entry)
    if not isinstance(root.get("models"), dict) or not root["models"]:
        root["models"] = node({}, in_lines=True)
    models = root["models"]
    name = next((key for key in models if str(key).strip() == entry.name), node(entry.name))
    written = models.get(name)
    # An alias is the very mapping that it names, which stands above and must stay as it is.
    above = [*_values_before(root, "models"), *_values_before(models, name)]
    named = set(map(id, nodes_in(above)))
    if old is not None and isinstance(written, dict) and id(written) not in named:
        _update(written, _fields(old), fields, named)
    elif old is not None and list(fields) == ["source"]:
        models[name] = node(entry.source)
    else:
        models[name] = node(fields, in_lines=True)


def _values_before(mapping: Any, key: str) -> list[Any]:
    return [mapping[each] for each in takewhile(lambda each: each != key, mapping)]


def _update(written: Any, old: dict[str, Any], new: dict[str, Any], named: set[int]) -> None:
    own = {key: value for key, value in written.non_merged_items() if id(value) not in named}
    for key, value in new.items():
        if value == old.get(key):
            continue
        inner = own.get(key)
        if key == "inputs" and isinstance(inner, dict):
            _update(inner, _by_name(old.get(key, [])), _by_name(value), named)
        elif key == "dims" and isinstance(inner, dict):
            _update(inner, old.get(key, {}), value, named)
        elif isinstance(inner, list) and isinstance(value, list):
            _update_items(inner, old.get(key, []), value)
        else:
            if isinstance(inner, LiteralScalarString | FoldedScalarString):
                written[key] = None  # Or the new text would be written as a block too.
            written[node(key)] = node(value)
    for key in old.keys() - new.keys():
        if any(key in merged for merged in written.merge):
            written[key] = None  # Or it would take the value that `<<` brings in.
        else:
            written.pop(key, None)


def _update_items(written: Any, old: list[Any], new: list[Any]) -> None:
    """One at a time and from the end, so that each comment stays with its item."""
    steps = SequenceMatcher(None, list(map(str, old)), list(map(str, new))).get_opcodes()
    for step, start, end, new_start, new_end in reversed(steps):
        if step != "equal":
            for at in reversed(range(start, end)):
                del written[at]
            for item in reversed(new[new_start:new_end]):
                written.insert(start, node(item))


def _by_name(inputs: list[str]) -> dict[str, str]:
    return {name: declared for name, _, declared in (text.rpartition("=") for text in inputs)}


def _fields(entry: Entry) -> dict[str, Any]:
    """The keys that differ from their defaults, as plain values."""
    values = {key: getattr(entry, key) for key in ENTRY_KEYS} | {
        "inputs": [format_input(tensor) for tensor in entry.inputs],
        "passes": list(entry.passes),
        "backends": list(entry.backends),
        "expect": [msgspec.to_builtins(expectation) for expectation in entry.expect],
    }
    return {key: value for key, value in values.items() if value}


def _replace(target: Path, data: bytes) -> None:
    if target.exists():
        # A rename would get around a file's being read-only.
        target.open("r+b").close()
    target.parent.mkdir(parents=True, exist_ok=True)
    replace_file(target, data)


def turn_to_write(path: Path) -> FileLock:
    """Hold it from reading the file to replacing it. The lock file stays out of the project."""
    key = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:16]
    return FileLock(Path(tempfile.gettempdir(), f"zoo-save-{key}.lock"), mode=0o666)
