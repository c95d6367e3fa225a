"""The caller's handle on the worker that reads and converts one source."""

from __future__ import annotations
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from zoo._build.building import Build

if TYPE_CHECKING:
    from zoo._catalog.entry import Entry
    from zoo._catalog.lock import LockedValues
    from zoo._types.specs import PassSpec
    from zoo._build.built import Built
    from zoo._build.resolved import Resolved
    from zoo._plugins.sources import Located
    from zoo._plugins.choice import Choice
    from zoo._worker.worker import Worker
    from zoo._types.model import GraphInfo





class SourceWorker:
    """Each method is that of `building.Build`, run in the worker."""

    def __init__(
        self, worker: Worker, entry: Entry, source: Located, tokenizer: Located | None
    ) -> None:
        self._worker = worker
        self._reading = f"reading {entry.source}"
        self._converting = f"converting {entry.source}"
        self._build = worker.hold(self._reading, Build, entry, source, tokenizer)

    def resolve(self) -> Resolved:
        return self._build.call(self._reading, Build.resolve)

    def bundle(self) -> tuple[Path, ...]:
        return tuple(self._build.call(self._reading, Build.bundle))

    def notes(self) -> tuple[str, ...]:
        return tuple(self._build.call(self._reading, Build.notes))

    def fetched(self, names: Sequence[str], tokenizer: bool) -> tuple[Path, str | None]:
        return self._build.call(self._reading, Build.fetched, names, tokenizer)

    def convert(
        self,
        folder: Path,
        base_folder: Path | None,
        dims: Mapping[str, int],
        passes: Sequence[Choice[PassSpec]],
    ) -> Built:
        return self._build.call(self._converting, Build.convert, folder, base_folder, dims, passes)

    def has_original(self) -> bool:
        return bool(self._build.call(self._reading, Build.has_original))

    def add_original(self, cases: Path, graphs: Sequence[GraphInfo], pins: dict[str, int]) -> None:
        """The last thing asked of the worker, which then frees the original's memory."""
        with self._worker:
            self._build.call("running the original", Build.add_original, cases, graphs, pins)

    def locked_values(self, graphs: Sequence[GraphInfo]) -> LockedValues:
        return self._build.call("running the original", Build.locked_values, graphs)
