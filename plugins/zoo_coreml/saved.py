"""A saved ML Program, as coremltools' own loader reads it."""

import importlib
import json
from pathlib import Path
from typing import Any

from zoo.plugin import Unavailable, ZooError
from zoo_coreml.library import coremltools


def load_function(package: Path) -> Any:
    """The default function of an .mlpackage, or of the .mlmodel file inside one."""
    spec = coremltools().proto.Model_pb2.Model()
    # coremltools' package class rewrites the manifest of a package that it has only read.
    model = _root_model(package) if package.is_dir() else package
    spec.ParseFromString(model.read_bytes())
    if (kind := spec.WhichOneof("Type")) != "mlProgram":
        raise Unavailable(f"only an ML Program can be evaluated without Core ML, not a {kind}")

    name = spec.description.defaultFunctionName or "main"
    for other in set(spec.mlProgram.functions) - {name}:
        del spec.mlProgram.functions[other]
    loader = importlib.import_module("coremltools.converters.mil.frontend.milproto.load")
    try:
        program = loader.load(spec, spec.specificationVersion, str(model.parent / "weights"))
    except Exception as error:  # It raises whatever the operation that it builds raises.
        raise Unavailable(f"coremltools cannot load {package.name}: {error}") from error
    return program.functions[name]


def _root_model(package: Path) -> Path:
    manifest = json.loads((package / "Manifest.json").read_bytes())
    path: str = manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"]
    if Path(path).is_absolute() or ".." in Path(path).parts:
        raise ZooError(f"the manifest of {package.name} names {path!r}, which is outside it")
    return package / "Data" / path
