"""Which file of a snapshot describes the model: an .mlmodel, alone or inside its package."""

import posixpath

import msgspec

from zoo.plugin import Decline, ImportRequest, Plan, Snapshot, ZooError
from zoo_importers._json_files import load_json
from zoo_importers._wording import choose_one

_MANIFEST = "Manifest.json"
_CONTENTS = "Data/com.apple.CoreML/"
_BUNDLE = "io.npz"
_COMPILED = "coremldata.bin"


class _Item(msgspec.Struct):
    path: str


class _Manifest(msgspec.Struct, rename="camel"):
    root_model_identifier: str
    item_info_entries: dict[str, _Item]


def choose_file(request: ImportRequest) -> str | Decline:
    snapshot = request.snapshot
    given = request.file or snapshot.file
    if given is not None and given not in snapshot.files:
        given = posixpath.join(given, _MANIFEST)  # A package is a folder, and is named like a file.
    names = list(snapshot.files) if given is None else [given]
    models = sorted({model for name in names if (model := _model(snapshot, name))})
    if len(models) > 1:
        models = [model.removesuffix(f"/{_MANIFEST}") for model in models]
        return choose_one(f"it holds {len(models)} Core ML models", models)
    if models:
        return _root_model(snapshot, models[0]) if models[0].endswith(_MANIFEST) else models[0]
    for name in names:
        if posixpath.basename(name) == _COMPILED or ".mlmodelc/" in f"{snapshot.root.name}/{name}":
            stem, found, _ = f"{snapshot.root.name}/{name}".partition(".mlmodelc/")
            what = f"{posixpath.basename(stem)}.mlmodelc" if found else "it"
            return Decline(
                reason=f"{what} is a compiled Core ML model, which only Apple's runtime reads",
                hint="import the .mlpackage or .mlmodel that this .mlmodelc was compiled from",
                recognised=True,
            )
    return Decline(reason="it has no .mlmodel or .mlpackage")


def leading_files(snapshot: Snapshot, file: str) -> list[str]:
    """The host looks for a bundle beside a plan's first file, and that of a package is outside."""
    if (package := _package_of(file)) is None:
        return []
    names = (posixpath.join(posixpath.dirname(package.rstrip("/")), _BUNDLE), package + _MANIFEST)
    return [name for name in names if name in snapshot.files]


def planned_file(plan: Plan) -> str:
    return next(name for name in plan.files if posixpath.basename(name) not in (_BUNDLE, _MANIFEST))


def _package_of(file: str) -> str | None:
    """The folder of the package that holds the file, with its slash, or "" for the top."""
    folder, found, _ = f"/{file}".rpartition(f"/{_CONTENTS}")
    return f"{folder}/".removeprefix("/") if found else None


def _model(snapshot: Snapshot, name: str) -> str | None:
    """The name that stands for the model of which this file is the manifest or the description."""
    if posixpath.basename(name) == _MANIFEST and name in snapshot.files:
        folder = name.removesuffix(_MANIFEST)
        is_named = f"{snapshot.root.name}/{folder}".lower().endswith(".mlpackage/")
        return name if is_named or f"{folder}{_CONTENTS}model.mlmodel" in snapshot.files else None
    if not name.lower().endswith(".mlmodel") or posixpath.basename(name).startswith("._"):
        return None
    package = _package_of(name)
    has_manifest = package is not None and package + _MANIFEST in snapshot.files
    return f"{package}{_MANIFEST}" if has_manifest else name


def _root_model(snapshot: Snapshot, name: str) -> str:
    try:
        manifest = msgspec.convert(load_json(snapshot.fetch(name)), _Manifest)
        path = manifest.item_info_entries[manifest.root_model_identifier].path
    except (ValueError, KeyError) as error:
        raise ZooError(
            f"{name} is damaged, and names no model: {error}",
            "copy or download the whole package again",
        ) from None
    return snapshot.referenced(posixpath.join("Data", path), by=name)
