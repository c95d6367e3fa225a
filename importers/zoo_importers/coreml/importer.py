"""Imports .mlmodel files and .mlpackage folders. It reads them with coremltools, without a Mac."""

from pathlib import Path
from typing import TYPE_CHECKING

from zoo.plugin import Conversion, Decline, ImportRequest, Plan, Session, Snapshot
from zoo_importers.coreml.choice import choose_file, planned_file

if TYPE_CHECKING:
    from zoo_importers.coreml.saved_model import SavedModel


class CoreMlImporter:
    def __init__(self) -> None:
        # `inspect` has to parse the file to learn of its weights. The others take it from here.
        self._last: tuple[Path, SavedModel] | None = None

    def inspect(self, request: ImportRequest) -> Plan | Decline:
        if isinstance(file := choose_file(request), Decline):
            return file
        self._last = None
        return self._read(request.snapshot, file).plan(request.task)

    def convert(self, request: ImportRequest, plan: Plan) -> Conversion:
        return self._read(request.snapshot, planned_file(plan)).convert(plan.task)

    def original(self, request: ImportRequest, plan: Plan, graph: str) -> Session:
        return self._read(request.snapshot, planned_file(plan)).original()

    def _read(self, snapshot: Snapshot, file: str) -> "SavedModel":
        # Imported late, since sources of other formats come this way too.
        from zoo_importers.coreml.saved_model import SavedModel

        if self._last is None or self._last[0] != snapshot.root / file:
            self._last = snapshot.root / file, SavedModel(snapshot, file)
        return self._last[1]
