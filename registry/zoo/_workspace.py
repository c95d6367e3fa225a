"""What one command works with: the catalogues, the store and a time limit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from zoo._catalog.catalog import Catalog
from zoo._catalog.lock import Pin
from zoo._store.store import Store

if TYPE_CHECKING:
    from zoo._host.worker import Worker
    from zoo._model import Model

DEFAULT_BACKEND = "onnxruntime"
REFERENCE_BACKEND = "reference"
DEFAULT_TIMEOUT = 600.0
TUNING_FLOOR = 0.999


def proving_backend(model: Model) -> str:
    """The backend that a model was verified on: the default, unless that cannot run it."""
    return (model.verification.backend or DEFAULT_BACKEND).split()[0]


@dataclass(frozen=True)
class Workspace:
    project: Catalog | None
    builtin: Catalog
    store: Store
    timeout: float

    @property
    def catalogs(self) -> list[Catalog]:
        """In the order in which names are looked up."""
        return [self.project, self.builtin] if self.project else [self.builtin]

    @property
    def listed(self) -> Catalog:
        """The catalogue that `zoo list` and `--all` mean."""
        return self.project or self.builtin

    def pins(self) -> list[Pin]:
        return [pin for catalog in self.catalogs for pin in catalog.pins.values()]

    def worker(self) -> Worker:
        from zoo._host.passing_over import ForgivingWorker

        return ForgivingWorker(self.timeout, {"ZOO_HOME": str(self.store.home)})
