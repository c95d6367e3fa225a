"""Results that were measured before, by everything that they depend on."""

import sys
import zlib
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from zoo._documents import FORMAT, replace_file
from zoo._errors import tells_of_a_full_disk, tells_of_a_kill
from zoo._hashing import value_hash
from zoo._host.discovery import discover
from zoo._store.store import Store

T = TypeVar("T")


class _Kept(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    checksum: int
    """A flipped bit must not become another result."""
    value: msgspec.Raw


class ResultCache:
    """A damaged or unwritable cache only costs time."""

    def __init__(self, store: Store) -> None:
        self._folder = store.cache / "coverage"
        # zoo's own version and its plugins' decide how probes are cut and which fixes exist.
        self._setting = discover().loaded

    def get(self, key: object, kind: type[T]) -> T | None:
        with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            kept = msgspec.json.decode(self._path(key).read_bytes(), type=_Kept)
            if kept.checksum == zlib.crc32(kept.value):
                return msgspec.json.decode(kept.value, type=kind)
        return None

    def put(self, key: object, value: object) -> None:
        raw = msgspec.Raw(text := msgspec.json.encode(value))
        if tells_of_a_full_disk(text.decode()) or tells_of_a_kill(text.decode()):
            return
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            kept = _Kept(checksum=zlib.crc32(raw), value=raw)
            replace_file(self._path(key), msgspec.json.encode(kept))

    def _path(self, key: object) -> Path:
        return self._folder / f"{value_hash([self._setting, key])}.json"


def code_stamp(target: str) -> str:
    """Changes when a module, or another of its package, is edited, as while someone works on it."""
    relative = Path(*target.partition(":")[0].split("."))
    for root in sys.path:
        for path in (Path(root, f"{relative}.py"), Path(root, relative, "__init__.py")):
            with suppress(OSError):
                if path.is_file():
                    # A module that is in no package lies among strangers.
                    files = [path] if path.parent == Path(root) else path.parent.rglob("*.py")
                    found = [file.stat() for file in sorted(files) if file.is_file()]
                    return value_hash([[each.st_size, each.st_mtime_ns] for each in found])
    return ""
