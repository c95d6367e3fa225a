"""Loading an archive of either format."""

import torch

from zoo.plugin import ImportRequest, progress
from zoo_importers._calls.failures import reported
from zoo_importers._calls.program import Program, Source
from zoo_importers.torchscript.archive import Archive
from zoo_importers.torchscript.exported import ExportedSource
from zoo_importers.torchscript.portable import loadable_path
from zoo_importers.torchscript.scripts.source import ScriptSource


def loaded(archive: Archive, request: ImportRequest) -> Program:
    file = archive.file
    progress(f"loading {file}")
    archive.check_sums()
    with reported(
        f"torch {torch.__version__} cannot load {file}",
        "fetch it again if it is damaged; if a newer torch saved it, upgrade torch",
    ):
        path = loadable_path(archive, request.scratch)
        source: Source = (
            ExportedSource(path, file)
            if archive.format == "pt2"
            else ScriptSource(path, archive, request.scratch)
        )
    return Program(source, file, request.inputs)
