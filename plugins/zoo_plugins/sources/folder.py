"""The files of a folder on disk, looked at only when asked for."""

import os
import stat
from collections import deque
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path, PureWindowsPath

from zoo.plugin import FileInfo, ZooError

MAX_LISTED = 20_000


def stays_inside(name: str) -> bool:
    """Whether a name with forward slashes is below its folder, on every platform."""
    parts = name.replace("\\", "/").split("/")
    return not (PureWindowsPath(name).anchor or "\0" in name or {"", ".", ".."} & set(parts))


class FolderFiles(Mapping[str, FileInfo]):
    """Any file below `root` can be looked up.

    Iteration gives the shallowest first, skips what is hidden, and enters no more folders once it
    has seen `MAX_LISTED` entries: a model may lie in a home folder, or beside its data set.
    """

    def __init__(self, root: Path) -> None:
        self._root = root

    def __getitem__(self, name: str) -> FileInfo:
        try:
            status = (self._root / name).stat() if stays_inside(name) else None
        except OSError:
            status = None
        if status is None or not stat.S_ISREG(status.st_mode):
            raise KeyError(name)
        return FileInfo(size=status.st_size)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    @cached_property
    def _names(self) -> list[str]:
        names: list[str] = []
        waiting, seen = deque([""]), 0
        while waiting and seen < MAX_LISTED:
            prefix = waiting.popleft()
            for entry in self._entries(prefix):
                seen += 1
                if entry.name.startswith(".") or entry.name in ("__MACOSX", "__pycache__"):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(f"{prefix}{entry.name}/")
                elif prefix + entry.name in self:
                    names.append(prefix + entry.name)
        return names

    def _entries(self, prefix: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(self._root / prefix) as entries:
                return sorted(entries, key=lambda entry: entry.name)
        except OSError as error:
            if prefix:
                return []
            raise ZooError(
                f"cannot list {self._root}: {error.strerror}", "check the folder's permissions"
            ) from None
