"""Writing one entry into zoo.yaml, for `--save`."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import yaml
from filelock import FileLock

from zoo._base.addresses import is_masked, masked
from zoo._base.documents import replace_file
from zoo._base.errors import ZooError
from zoo._catalog.editor import Block, Editor, render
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
    alone = render({"models": {entry.name: _fields(entry)}})
    entry = parse_manifest(alone.encode(), Path("the entry to save"))[entry.name]
    if entries.get(entry.name) == entry:
        return data

    encoding = encoding_of(data)
    text = data.decode(encoding)
    editor = Editor(text.removeprefix(_BOM))
    with suppress(ZooError, yaml.YAMLError):
        _edit(editor, path, entry, entries.get(entry.name))
        edited = ((_BOM if text.startswith(_BOM) else "") + editor.text).encode(encoding)
        if parse_manifest(edited, path) == entries | {entry.name: entry}:
            return edited
    raise ZooError(
        f"cannot save {entry.name!r} in {path} without changing what else it says, "
        "as when other models share its values through an anchor",
        f"edit it by hand to read {render({entry.name: _fields(entry)})[1:-1]}",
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


def _edit(editor: Editor, path: Path, entry: Entry, old: Entry | None) -> None:
    fields, at = _fields(entry), ["models", entry.name]
    models, written = editor.get(at[:1]), editor.get(at)
    if (
        models is None
        or models.kind == "scalar"
        or (models.kind, models.children) == ("mapping", [])
    ):
        editor.set(at[:1], Block({entry.name: fields}))
    elif old is None or written is None:
        editor.set(at, fields)
    elif written.kind != "mapping":
        editor.set(at, entry.source if list(fields) == ["source"] else fields)
    else:
        _update(editor, at, _fields(old), fields)
        # A key that is left out would take the value that `<<` brings in.
        inherited = _fields(parse_manifest(editor.text.encode(), path)[entry.name])
        for key in [key for key in inherited if key not in fields]:
            editor.set([*at, key], None)


def _update(editor: Editor, at: list[str], old: dict[str, Any], new: dict[str, Any]) -> None:
    for key, value in new.items():
        if value == old.get(key):
            continue
        written = editor.get([*at, key])
        if key == "inputs" and written and written.kind == "mapping":
            _update(editor, [*at, key], _by_name(old.get(key, [])), _by_name(value))
        elif key == "dims" and written and written.kind == "mapping" and not written.find("<<"):
            _update(editor, [*at, key], old.get(key, {}), value)
        else:
            editor.set([*at, key], value)
    for key in old.keys() - new.keys():
        editor.remove([*at, key])


def _by_name(inputs: list[str]) -> dict[str, str]:
    return {name: declared for name, _, declared in (text.rpartition("=") for text in inputs)}


def _fields(entry: Entry) -> Block:
    """The keys that differ from their defaults, as plain values."""
    values = {key: getattr(entry, key) for key in ENTRY_KEYS} | {
        "inputs": [format_input(tensor) for tensor in entry.inputs],
        "passes": list(entry.passes),
        "backends": list(entry.backends),
        "expect": [msgspec.to_builtins(expectation) for expectation in entry.expect],
    }
    return Block({key: value for key, value in values.items() if value})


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
