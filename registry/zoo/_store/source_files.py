"""Whether a local source still holds the files that a model was made from.

Reading the files, and asking an importer which of them it would take now, is slow. So the answer
is kept under their inodes and times, and the names beside them.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from zoo._base.errors import ZooError
from zoo._base.hashes import file_hash, value_hash
from zoo._plugins.assets import TOKENIZER_FILES, preprocessing_files
from zoo._store.record import Record, Summary
from zoo._store.store import Store

if TYPE_CHECKING:
    from zoo._catalog.entry import Entry
    from zoo._store.workspace import Workspace


def source_files(record: Record) -> list[Path]:
    """Where the files that the model was made from and checked against lie on this machine."""
    found = [Path(record.entry.bundle)] if record.entry.bundle else []
    for source, hashes in _local_sources(record, record.entry):
        found += [source, *(_root_of(source) / name for name in hashes)]
    return found


def is_at_hand(record: Record | Summary, entry: Entry) -> bool:
    source = Path(entry.source)
    is_there = source.is_absolute() and _is_there(source, record.recipe.files)
    return is_there and (source.is_file() or _has_all(source, record))


def change_in_source(workspace: Workspace, record: Record | Summary, entry: Entry) -> str | None:
    """What has changed, in words. `entry` says where the sources are now; they may be gone."""
    if not (state := _state(record, entry)):
        return None
    note = _note_path(workspace.store, record, state)
    with suppress(OSError):
        return note.read_bytes().decode(errors="replace") or None
    change = _changed_bytes(record, entry) or _changed_choice(workspace, record, entry)
    _write(note, change or "")
    return change


def remember_source(store: Store, record: Record, read_since_ns: int) -> None:
    """An import has just read these files, so the next command need not."""
    state = _state(record, record.entry)
    changes = (each[-1] for each in state.values() if isinstance(each, tuple))
    if state and all(time < read_since_ns for time in changes):
        _write(_note_path(store, record, state), "")
        _write(_note_path(store, record, state | _names_beside(record)), "")


def is_as_read(store: Store, record: Record) -> bool:
    """Whether an import would find in its sources, all of them local, what the last one found."""
    sources = (record.entry.source, record.entry.tokenizer, record.recipe.base)
    is_local = len(list(_local_sources(record, record.entry))) == sum(map(bool, sources))
    if not is_local:
        return False
    return _note_path(store, record, _state(record, record.entry) | _names_beside(record)).exists()


_State = dict[str, tuple[int, int, int, int] | list[str]]


def _state(record: Record | Summary, entry: Entry) -> _State:
    state: _State = {}
    for source, hashes in _local_sources(record, entry):
        root = _root_of(source)
        files = [source] if _is_archive(source, hashes) else [root / name for name in hashes]
        for path in files:
            with suppress(OSError):
                seen = path.stat()
                state[str(path)] = (seen.st_ino, seen.st_size, seen.st_mtime_ns, seen.st_ctime_ns)
        if _stands_alone(source, record):
            # Its folder may be a busy one, where only these files bear on it.
            state[f"{root}/"] = _settings_beside(source)
        elif not _is_archive(source, hashes):
            for folder in {root, *(path.parent for path in files)}:
                with suppress(OSError):
                    state[f"{folder}/"] = sorted(os.listdir(folder))  # noqa: PTH208
    return state


def _names_beside(record: Record) -> _State:
    """All of them, since for an import a new one may be test data."""
    state: _State = {}
    for source, _ in _local_sources(record, record.entry):
        with suppress(OSError):
            state[f"beside {source}"] = sorted(os.listdir(_root_of(source)))  # noqa: PTH208
    return state


def _changed_bytes(record: Record | Summary, entry: Entry) -> str | None:
    for source, hashes in _local_sources(record, entry):
        for name, sha256 in () if _is_archive(source, hashes) else hashes.items():
            with suppress(OSError):
                if file_hash(path := _root_of(source) / name) != sha256:
                    return f"{path} has changed"
    return None


def _changed_choice(workspace: Workspace, record: Record | Summary, entry: Entry) -> str | None:
    """Whether an import would take other files now, such as newer weights beside the old."""
    from zoo._base.events import listening
    from zoo._plugins.choice import name_of
    from zoo._plugins.discovery import discover
    from zoo._plugins.importers import files_taken
    from zoo._plugins.sources import locate
    from zoo._types.specs import ImporterSpec

    source, used = Path(entry.source), record.recipe.files
    if not source.is_absolute() or is_part(source, used):  # Asking would run the user's code.
        return None
    name = name_of(record.recipe.importer)
    importer = discover().get(ImporterSpec, name)
    # Another revision of the importer may take other files from a source that is as it was.
    is_same_importer = (
        importer and record.recipe.revisions.get(f"importer {name}") == importer.revision
    )
    is_whole = not _is_archive(source, used) and _has_all(source, record)
    if is_whole and not is_same_importer:
        return None
    if _stands_alone(source, record):
        beside = _settings_beside(source)
        new = [
            n for n in beside if n not in used and not (entry.tokenizer and n in TOKENIZER_FILES)
        ]
        if not new:
            return None
    try:
        with workspace.worker() as worker, listening(lambda _: None):
            located = locate(entry.source, source.parent)
            request = (located, entry.file, entry.task, entry.inputs, entry.importer, entry.trust)
            found = worker.call(f"reading {source}", files_taken, *request, record.recipe.base)
    except ZooError:
        return None  # Too little of it is left to import, or its importer is not installed.
    ignored = TOKENIZER_FILES if entry.tokenizer else ()
    names = [n for n in found | used if n not in ignored and not _is_test_data(n)]
    for name in names:
        counts = is_same_importer or name in found.keys() & used or name in record.model_files
        if counts and found.get(name) != used.get(name):
            verb = "is new" if name not in used else "has changed" if name in found else "is gone"
            return f"{name} in {source} {verb}"
    return None


def _local_sources(
    record: Record | Summary, entry: Entry
) -> Iterator[tuple[Path, Mapping[str, str]]]:
    recipe = record.recipe
    own = {name: sha256 for name, sha256 in recipe.files.items() if not recipe.is_borrowed(name)}
    sources = [(entry.source, own), (entry.tokenizer, recipe.tokenizer_files)]
    if base := recipe.base:
        sources.append((base.source, {there: recipe.files[n] for n, there in base.files.items()}))
    for text, hashes in sources:
        if text and (source := Path(text)).is_absolute() and _is_there(source, hashes):
            yield source, hashes


def _is_there(source: Path, names: Iterable[str]) -> bool:
    """Some formats name a model by the prefix of its files, which is no path itself."""
    prefixed = (source.parent / name for name in names if name.startswith(f"{source.name}-"))
    in_a_file = is_part(source, names) and source.with_name(source.name.rpartition(":")[0]).exists()
    return source.exists() or in_a_file or any(map(Path.exists, prefixed))


def is_part(source: Path, names: Iterable[str]) -> bool:
    """`nets.py:build` is a part of a file, and its source lists it as a file of its own."""
    return ":" in source.name and source.name in names and not source.exists()


def _root_of(source: Path) -> Path:
    """Where the names of a source's files start. To its user, a package is one file."""
    return source if source.is_dir() and source.suffix.lower() != ".mlpackage" else source.parent


def _has_all(source: Path, record: Record | Summary) -> bool:
    own = (name for name in record.model_files if not record.recipe.is_borrowed(name))
    return all((_root_of(source) / name).is_file() or is_part(source, [name]) for name in own)


def _is_archive(source: Path, names: Mapping[str, str]) -> bool:
    return source.name not in names and source.is_file()


def _stands_alone(source: Path, record: Record | Summary) -> bool:
    return record.model_files == (source.name,)


def _settings_beside(source: Path) -> list[str]:
    def exists(name: str) -> bool:
        return os.path.isfile(f"{source.parent}/{name}")  # noqa: PTH113 - there may be thousands

    return [*preprocessing_files(exists), *filter(exists, ["modules.json"])]


def _is_test_data(name: str) -> bool:
    return name.endswith("io.npz") or "test_data_set_" in name


def _note_path(store: Store, record: Record | Summary, state: _State) -> Path:
    recipe = record.recipe
    key = ascii([recipe.files, recipe.tokenizer_files, recipe.revisions, sorted(state.items())])
    return store.cache / "sources" / value_hash(key)


def _write(note: Path, change: str) -> None:
    """In a store that cannot be written, the files are read at each use."""
    from zoo._base.documents import replace_file

    with suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        if change:
            replace_file(note, change.encode(errors="replace"))
        else:
            note.write_bytes(b"")
