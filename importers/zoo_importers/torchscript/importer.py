"""The `torchscript` importer. It imports torch only once there is something to convert."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from zoo.plugin import Conversion, Decline, ImportRequest, Plan, Session, Unavailable, ZooError
from zoo_importers.torchscript.choice import archive_of, choose_files

if TYPE_CHECKING:
    from zoo_importers._calls.program import Program


class TorchScriptImporter:
    def __init__(self) -> None:
        self._loaded: dict[Path, Program] = {}

    def inspect(self, request: ImportRequest) -> Plan | Decline:
        files = choose_files(request)
        if isinstance(files, Decline):
            return files
        archive = archive_of(request.snapshot, files)
        archive.check_size()
        if operators := archive.custom_operators():
            raise ZooError(
                f"{archive.file} uses the custom operator{'s' * (len(operators) > 1)} "
                f"{', '.join(operators)}, whose code is in another library and not in the file",
                "write that part with torch's own operators and save the model again, or export it "
                "to ONNX where that library is installed",
            )
        if not request.trusted:
            kind = "an exported program (.pt2)" if archive.format == "pt2" else "TorchScript"
            raise ZooError(
                f"{archive.file} is {kind} from a remote source, and importing it runs its code",
                "add --trust if you trust its author",
            )
        return Plan(files=tuple(files), task=request.task)

    def convert(self, request: ImportRequest, plan: Plan) -> Conversion:
        return self._program(request, plan).convert()

    def original(self, request: ImportRequest, plan: Plan, graph: str) -> Session:
        return self._program(request, plan).original()

    def _program(self, request: ImportRequest, plan: Plan) -> "Program":
        if request.scratch not in self._loaded:
            archive = archive_of(request.snapshot, plan.files)
            if find_spec("torch") is None:
                raise Unavailable(
                    f"reading {archive.file} needs torch, which is not installed",
                    "pip install torch",
                )
            from zoo_importers.torchscript.loading import loaded

            self._loaded = {request.scratch: loaded(archive, request)}
        return self._loaded[request.scratch]
