"""Imports .mlmodel files and .mlpackage folders. It reads them with coremltools, without a Mac."""

import posixpath
from typing import TYPE_CHECKING

from zoo.plugin import Conversion, Decline, ImportRequest, Plan, Session, Snapshot, ZooError
from zoo_importers.coreml.choice import MANIFEST, choose_file, package_of

if TYPE_CHECKING:
    from zoo_importers.coreml.features import Message


class CoreMlImporter:
    """Its converters are imported late, since every source that gets this far is shown to it."""

    def inspect(self, request: ImportRequest) -> Plan | Decline:
        if isinstance(file := choose_file(request), Decline):
            return file
        from zoo_importers.coreml.dispatch import unsupported_any
        from zoo_importers.coreml.loading import read_spec, weight_files
        from zoo_importers.coreml.purpose import task_of
        from zoo_importers.onnx.config import find_config, read_config
        from zoo_plugins._graphs.stamp import read_stamp

        snapshot = request.snapshot
        self._file = file
        self._spec: Message = read_spec(snapshot, file)
        if names := unsupported_any(self._spec):
            raise ZooError(
                f"{file} has what the coreml importer does not support: {', '.join(names)}",
                "import the model that this one was converted from, or train it again as one"
                " of the types in docs/coreml.md",
            )
        config_file = find_config(snapshot, file)
        self._config = read_config(snapshot, config_file)
        self._stamp = read_stamp(self._spec.description.metadata.userDefined, file)
        files = [*_leading_files(snapshot, file), file]
        files += weight_files(self._spec, file, snapshot).values()
        files += [config_file] if config_file else []
        task = request.task or self._stamp.task or task_of(self._spec, self._config)
        return Plan(files=tuple(dict.fromkeys(files)), task=task)

    def convert(self, request: ImportRequest, plan: Plan) -> Conversion:
        from zoo_importers.coreml.graph import build_graph
        from zoo_importers.coreml.loading import mapped_weights
        from zoo_importers.coreml.purpose import labels_of, picture_settings

        weights = mapped_weights(self._spec, self._file, request.snapshot)
        return Conversion(
            graphs={"model": build_graph(self._spec, weights, self._config)},
            labels=self._stamp.labels or labels_of(self._spec, self._config, plan.task),
            assets=picture_settings(self._spec),
        )

    def original(self, request: ImportRequest, plan: Plan, graph: str) -> Session:
        from zoo_importers.coreml.loading import weight_files
        from zoo_importers.coreml.original import run_original

        for name in weight_files(self._spec, self._file, request.snapshot).values():
            request.snapshot.fetch(name)
        return run_original(self._spec, request.snapshot.fetch(self._file))


def _leading_files(snapshot: Snapshot, file: str) -> list[str]:
    """The host looks for a bundle beside a plan's first file, and that of a package is outside."""
    if (package := package_of(file)) is None:
        return []
    beside = posixpath.dirname(package.rstrip("/"))
    names = (posixpath.join(beside, "io.npz"), package + MANIFEST)
    return [name for name in names if name in snapshot.files]
