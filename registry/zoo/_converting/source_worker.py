"""The caller's handle on the worker that reads and converts one source."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from zoo._catalog.entry import Entry
    from zoo._catalog.lock import LockedValues
    from zoo._contract.specs import PassSpec
    from zoo._converting.built import Built
    from zoo._converting.resolved import Resolved
    from zoo._host.sources import Located
    from zoo._host.targets import Choice
    from zoo._host.worker import Worker
    from zoo._model import GraphInfo


class SourceWorker:
    """Each method is that of `building.Build`, run in the worker."""

    def __init__(
        self, worker: Worker, entry: Entry, source: Located, tokenizer: Located | None
    ) -> None:
        self._worker = worker
        self._reading = f"reading {entry.source}"
        self._converting = f"converting {entry.source}"
        worker.hold(self._reading, "zoo._converting.building:Build", entry, source, tokenizer)

    def resolve(self) -> Resolved:
        return cast("Resolved", self._worker.ask(self._reading, "resolve"))

    def bundle(self) -> tuple[Path, ...]:
        return tuple(self._worker.ask(self._reading, "bundle"))

    def notes(self) -> tuple[str, ...]:
        return tuple(self._worker.ask(self._reading, "notes"))

    def fetched(self, names: Sequence[str], tokenizer: bool) -> tuple[Path, str | None]:
        found = self._worker.ask(self._reading, "fetched", names, tokenizer)
        return cast("tuple[Path, str | None]", found)

    def convert(
        self,
        folder: Path,
        base_folder: Path | None,
        dims: Mapping[str, int],
        passes: Sequence[Choice[PassSpec]],
    ) -> Built:
        built = self._worker.ask(self._converting, "convert", folder, base_folder, dims, passes)
        return cast("Built", built)

    def has_original(self) -> bool:
        return bool(self._worker.ask(self._reading, "has_original"))

    def add_original(self, cases: Path, graphs: Sequence[GraphInfo], pins: dict[str, int]) -> None:
        """The last thing asked of the worker, which then frees the original's memory."""
        with self._worker:
            self._worker.ask("running the original", "add_original", cases, graphs, pins)

    def locked_values(self, graphs: Sequence[GraphInfo]) -> LockedValues:
        values = self._worker.ask("running the original", "locked_values", graphs)
        return cast("LockedValues", values)
