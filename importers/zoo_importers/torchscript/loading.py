"""Loading an archive of either format."""

from pathlib import Path

import torch

from zoo.plugin import ImportRequest, progress
from zoo_importers._calls.failures import reported
from zoo_importers._calls.program import Program, Source
from zoo_importers._torch.routes import Route, require
from zoo_importers.torchscript.archive import Archive
from zoo_importers.torchscript.portable import loadable_path


def loaded(archive: Archive, request: ImportRequest) -> Program:
    file = archive.file
    progress(f"loading {file}")
    archive.check_sums()
    with reported(
        f"torch {torch.__version__} cannot load {file}",
        "fetch it again if it is damaged; if a newer torch saved it, upgrade torch",
    ):
        path = loadable_path(archive, request.scratch)
        source = _source_of(path, archive, request.scratch)
    return Program(source, file, request.inputs)


def _source_of(path: Path, archive: Archive, scratch: Path) -> Source:
    """Each format has one exporter, and does without the other."""
    if archive.format == "pt2":
        require(Route.EXPORT)
        from zoo_importers.torchscript.exported import ExportedSource

        return ExportedSource(path, archive.file)
    require(Route.TRACER)
    from zoo_importers.torchscript.scripts.source import ScriptSource

    return ScriptSource(path, archive, scratch)
