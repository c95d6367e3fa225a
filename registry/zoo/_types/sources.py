"""What a source plugin gives: the files of a model at one revision."""

import os
import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Protocol

from msgspec import Struct

from zoo._base.errors import ZooError

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


@dataclass(frozen=True, kw_only=True)
class Location:
    """What the text of a `source` means."""

    source: str
    """One spelling for every way of writing this source. It is stored, with a digest in place
    of any query."""
    name: str
    """What to call the model when the user does not say."""
    revision: str | None = None
    file: str | None = None
    """The file or folder that the text singles out in the snapshot."""
    remote: bool = True
    address: str | None = None
    """What to contact, where that has credentials that `source` leaves out. Never stored."""
    afresh: bool = False
    """Set by `--force`: an earlier answer may not stand in for a server that fails to give one."""


@dataclass(frozen=True, kw_only=True)
class FileInfo:
    size: int
    sha256: str | None = None
    """The hash that the source publishes. The host checks the fetched file against it."""


class Base(Struct, frozen=True, kw_only=True):
    """Where the model that a source is a change to was found."""

    named: str
    """As the source writes it."""
    source: str
    revision: str | None = None
    remote: bool
    files: dict[str, str]
    """Those of the model's files that are the base's, with the names that they have there."""


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """The files of a source at one revision: listed first, and fetched on demand."""

    root: Path
    """The folder in which fetched files lie, under their own names."""
    files: Mapping[str, FileInfo]
    """By name, with forward slashes. Testing for a name is cheap; iterating may not be."""
    revision: str | None = None
    """An immutable revision. Without one, the host derives it from the files that it uses."""
    file: str | None = None
    """The file that the source singles out, as a path or URL of one file does."""
    download: Callable[[str], object] | None = None
    """Makes one file appear under `root`. None where they are all there already."""
    missing_hint: str | None = None
    """What to do about a file that a model needs and this source cannot give."""

    def fetch(self, name: str) -> Path:
        """The path of a listed file, downloaded if need be."""
        if name not in self.files:
            raise ZooError(f"the model has no file {name}", "check that the copy is complete")
        if self.download is not None:
            self.download(name)
        path = self.root / name
        try:
            with path.open("rb") as file:
                start = file.read(len(_LFS_POINTER))
        except OSError as error:
            raise ZooError(
                f"cannot read {path}: {error.strerror}", "check the file and its permissions"
            ) from None
        if start == _LFS_POINTER:
            raise ZooError(
                f"{name} is a Git LFS pointer ({path.stat().st_size} bytes), not the model",
                "run `git lfs pull` in that repository",
            )
        return path

    def referenced(self, path: str, *, by: str) -> str:
        """The name of the file that the file `by` refers to as `path`.

        Use it for every path read from a model: it refuses one that leaves the folder of `by`.
        """
        relative = posixpath.normpath(path.replace("\\", "/"))
        name = posixpath.join(posixpath.dirname(by), relative)
        if (
            "\0" in path
            or PureWindowsPath(path).anchor
            or relative.split("/")[0] == ".."
            or not _links_stay_inside(self.root / name, (self.root / by).parent)
        ):
            raise ZooError(
                f"{by} refers to {path}, which leads outside the model's folder",
                "save the model again with all its files in one folder",
            )
        if name not in self.files:
            raise ZooError(
                f"{by} needs the file {path}, which is missing",
                self.missing_hint or f"put {path} beside {posixpath.basename(by)}",
            )
        return name


def _links_stay_inside(path: Path, folder: Path) -> bool:
    # Unlike Path.resolve, this does not raise on a loop of links.
    target, home = Path(os.path.realpath(path)), folder.resolve()
    # A snapshot in the Hub's cache is made of links into the `blobs` beside `snapshots`, and
    # those may be links into the `blobs` that all repositories share.
    repositories = [up.parent for up in home.parents if up.name == "snapshots"]
    caches = [up.parent for up in repositories if up.name.startswith("models--")]
    blobs = [(up / "blobs").resolve() for up in (*repositories, *caches)]
    return any(target.is_relative_to(allowed) for allowed in (home, *blobs))


class Source(Protocol):
    def locate(self, source: str, base: Path) -> Location | None:
        """Parse `source`, or give None when it belongs to another plugin.

        This runs in the caller's process for every import, so it is quick and uses no network.
        A relative path starts at `base`.
        """

    def snapshot(self, location: Location) -> Snapshot:
        """List the files at `location`, at its revision or else the newest."""
