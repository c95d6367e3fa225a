"""What one command works with: the catalogues, the store, a time limit and its data."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING
from weakref import WeakSet

from zoo._catalog.catalog import Catalog
from zoo._catalog.entry import Entry
from zoo._catalog.lock import Pin
from zoo._store.store import Store

if TYPE_CHECKING:
    from zoo._worker.process import Start
    from zoo._worker.worker import Worker


@dataclass(frozen=True)
class Workspace:
    project: Catalog | None
    builtin: Catalog
    store: Store
    timeout: float
    data: Path | None = None
    """The command's `--data`, as a file or folder that a worker can read."""
    stopped: Event = field(default_factory=Event)
    workers: WeakSet[Worker] = field(default_factory=WeakSet)

    def __post_init__(self) -> None:
        object.__setattr__(self, "store", Store(self.store.home, self.project))

    @property
    def catalogs(self) -> list[Catalog]:
        """In the order in which names are looked up."""
        return [self.project, self.builtin] if self.project else [self.builtin]

    @property
    def listed(self) -> Catalog:
        """The catalogue that `zoo list` and `--all` mean."""
        return self.project or self.builtin

    def data_for(self, entry: Entry) -> Path | None:
        """The user's real inputs for a model: the command's, or else its entry's."""
        return self.data or (Path(entry.data) if entry.data else None)

    def pins(self) -> list[Pin]:
        return [pin for catalog in self.catalogs for pin in catalog.pins.values()]

    def worker(self, start: Start = "forked") -> Worker:
        from zoo._plugins.discovery import HANDED_DOWN, to_hand_down, unguarded_packages
        from zoo._worker.worker import Worker

        environment = {"ZOO_HOME": str(self.store.home), HANDED_DOWN: to_hand_down()}
        worker = Worker(
            self.timeout,
            environment,
            start=start,
            plugins=unguarded_packages(),
            stopped=self.stopped,
        )
        self.workers.add(worker)
        return worker

    def stop(self) -> None:
        """End its workers, from any thread. The call under way raises `Stopped`."""
        self.stopped.set()
        for worker in list(self.workers):
            worker.close()
