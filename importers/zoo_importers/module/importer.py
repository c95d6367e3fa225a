"""The `module` importer. It imports torch only once it has been given a module."""

import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from zoo.plugin import Conversion, Decline, ImportRequest, Plan, Session, Unavailable, ZooError
from zoo_importers._torch.routes import Route, require

if TYPE_CHECKING:
    from zoo_importers.module.conversion import ModuleProgram

CAPTURED = "module.captured"


class ModuleImporter:
    def __init__(self) -> None:
        self._loaded: dict[Path, ModuleProgram] = {}

    def capture(self, value: object, example: object, folder: Path) -> Path:
        from zoo_importers.module.capture import capture

        return capture(value, example, folder / CAPTURED)

    def inspect(self, request: ImportRequest) -> Plan | Decline:
        file = request.file or ""
        if file.endswith(".py"):
            hint = f"write {file}:NAME, where NAME is the module, its class, or what makes it"
            return Decline(reason="it names no module in that file", hint=hint, recognised=True)
        if file != CAPTURED and not re.fullmatch(r".+\.py:[\w.]+", file):
            return Decline(reason="it is not written FILE.py:NAME")
        if not request.trusted:
            raise ZooError(
                f"{file} is from a remote source, and importing it runs its code",
                "add --trust if you trust its author",
            )
        if file == CAPTURED:
            return Plan(files=(file,), task=request.task)
        _require_torch(file)
        from zoo_importers.module.definitions import defined

        # Only running the code tells which files it reads.
        self._loaded[request.scratch], read = defined(request.snapshot.root, file, request.inputs)
        return Plan(files=(file, *read), task=request.task)

    def convert(self, request: ImportRequest, plan: Plan) -> Conversion:
        return self._program(request).convert()

    def original(self, request: ImportRequest, plan: Plan, graph: str) -> Session:
        return self._program(request).original()

    def _program(self, request: ImportRequest) -> "ModuleProgram":
        if request.scratch not in self._loaded:
            _require_torch("a module")
            from zoo_importers.module.capture import restored

            path = request.snapshot.fetch(CAPTURED)
            self._loaded[request.scratch] = restored(path, request.inputs)
        return self._loaded[request.scratch]


def _require_torch(what: str) -> None:
    if find_spec("torch") is None:
        raise Unavailable(
            f"importing {what} needs torch, which is not installed", "pip install torch"
        )
    require(Route.EXPORT)
