"""The `python` source: what a Python file defines, or an object in the caller's process."""

import hashlib
import os
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from zoo.plugin import FileInfo, Location, Snapshot, ZooError
from zoo_plugins.sources.folder import FolderFiles
from zoo_plugins.sources.local import LocalSource

_DEFINITION = re.compile(r"(?!\w\w+://)(.+\.py):([^\W\d][\w.]*)")
_OBJECT = re.compile(r"object:([^\n]+)(?:\n(.+))?")
"""The second line, which is never stored, is the file that the object was written to."""
_UNTELLING = re.compile(r"((build|make|create|get|load)_?)?(model|net|module)?", re.IGNORECASE)


class PythonSource:
    def locate(self, source: str, base: Path) -> Location | None:
        if match := _OBJECT.fullmatch(source):
            name, file = match.groups()
            return Location(source=f"object:{name}", name=name, remote=False, address=file)
        match = _DEFINITION.fullmatch(source)
        if match is None or os.path.lexists(base / source):
            return None
        file, name = match.groups()
        path = file if file.startswith("~") else str(base.absolute() / file)
        if (location := LocalSource().locate(path, base)) is None:
            return None
        called = Path(file).stem if _UNTELLING.fullmatch(name) else name.lower()
        return replace(location, source=f"{location.source}:{name}", name=called)

    def snapshot(self, location: Location) -> Snapshot:
        if not _OBJECT.fullmatch(location.source):
            file = LocalSource().snapshot(
                replace(location, source=location.source.rsplit(":", 1)[0])
            )
            name = Path(location.source).name
            return _Definition(root=file.root, files=_Neighbours(file.root, name), file=name)
        if location.address is None:
            raise ZooError(
                f"{location.name} came from an object in a Python process, and zoo keeps no copy",
                "give that object to `Zoo.import_model` again",
            )
        return LocalSource().snapshot(replace(location, source=location.address))


class _Neighbours(FolderFiles):
    """Code may read above its folder too. `nets.py:build` is listed as a file that holds its own
    name, so that two models of one file have different hashes."""

    def __init__(self, root: Path, definition: str) -> None:
        super().__init__(root)
        self._definition = definition

    def __getitem__(self, name: str) -> FileInfo:
        if name == self._definition:
            return FileInfo(size=len(name), sha256=hashlib.sha256(name.encode()).hexdigest())
        if (path := self._root / name).is_file():
            return FileInfo(size=path.stat().st_size)
        raise KeyError(name)


@dataclass(frozen=True, kw_only=True)
class _Definition(Snapshot):
    def fetch(self, name: str) -> Path:
        if name != self.file:
            return super().fetch(name)
        # A worker's temporary folder goes with it.
        (path := Path(tempfile.mkdtemp(), "definition")).write_bytes(name.encode())
        return path
