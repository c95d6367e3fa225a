"""A station: where one task at a time is done. Another thread can stop it at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

from zoo._base.errors import ZooError
from zoo._store.record import StoredFile
from zoo._store.workspace import Workspace

if TYPE_CHECKING:
    from zoo._worker.worker import Worker


P = ParamSpec("P")
T = TypeVar("T")


class Unsuited(ZooError):
    """This place cannot do the task, and another may."""


class Lost(Unsuited):
    """This place is gone."""


class Station:
    """One on this machine."""

    place = ""
    """Stations with the same place have the same backends and files."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = Workspace(
            workspace.project, workspace.builtin, workspace.store, workspace.timeout, workspace.data
        )

    @cached_property
    def worker(self) -> Worker:
        """It serves one task after another, which spares starting the runtimes again."""
        return self.workspace.worker()

    def call(
        self, function: Callable[Concatenate[Station, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a module's function at this place. It gets a station that is local to it."""
        return function(self, *args, **kwargs)

    def send(self, folder: Path, names: Iterable[str] | None = None) -> Path:
        """Where `call` finds these files of a folder, or all of them."""
        return folder

    def fetch(self, there: Path, contents: Mapping[str, StoredFile], spare: Path) -> Path:
        """Where the caller finds a folder that `call` made. `spare` is a new one for a copy."""
        return there

    def stop(self) -> None:
        """End its processes. The task under way raises `Stopped`."""
        self.workspace.stop()
