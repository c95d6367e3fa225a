"""A model that has been read and found convertible, with the files around it."""

import numpy as np

from zoo.plugin import Conversion, Plan, Session, Snapshot, Stamp, ZooError
from zoo_importers._usage.config import find_config, read_config
from zoo_importers.coreml.choice import leading_files
from zoo_importers.coreml.dispatch import unsupported_any
from zoo_importers.coreml.graph import build_graph
from zoo_importers.coreml.loading import read_spec, weight_files
from zoo_importers.coreml.original import run_original
from zoo_importers.coreml.program.constants import Array
from zoo_importers.coreml.purpose import labels_of, picture_settings, task_of


class SavedModel:
    def __init__(self, snapshot: Snapshot, file: str) -> None:
        self._snapshot, self._file = snapshot, file
        self._spec = read_spec(snapshot, file)
        if names := unsupported_any(self._spec):
            raise ZooError(
                f"{file} has what the coreml importer does not support: {', '.join(names)}",
                "import the model that it was converted from, if there is one",
            )
        self._weight_files = weight_files(self._spec, file, snapshot)
        self._config_file = find_config(snapshot, file)
        self._config = read_config(snapshot, self._config_file)
        self._stamp = Stamp.read(self._spec.description.metadata.userDefined, file)

    def plan(self, task: str | None) -> Plan:
        files = [*leading_files(self._snapshot, self._file), self._file]
        files += self._weight_files.values()
        files += [self._config_file] if self._config_file else []
        task = task or self._stamp.task or task_of(self._spec, self._config)
        return Plan(files=tuple(dict.fromkeys(files)), task=task)

    def convert(self, task: str | None) -> Conversion:
        weights = {name: self._mapped(file) for name, file in self._weight_files.items()}
        return Conversion(
            graphs={"model": build_graph(self._spec, weights, self._config)},
            labels=self._stamp.labels or labels_of(self._spec, self._config, task),
            assets=picture_settings(self._spec),
        )

    def original(self) -> Session:
        for file in self._weight_files.values():
            self._snapshot.fetch(file)
        return run_original(self._spec, self._snapshot.fetch(self._file))

    def _mapped(self, file: str) -> Array:
        path = self._snapshot.fetch(file)
        if path.stat().st_size == 0:
            return np.zeros(0, np.uint8)
        return np.asarray(np.memmap(path, np.uint8, mode="r"))
