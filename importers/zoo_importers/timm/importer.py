"""The `timm` importer. Only converting and running the original import timm and torch."""

from __future__ import annotations

import posixpath
from importlib.metadata import version
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from zoo.plugin import (
    Conversion,
    Decline,
    ImportRequest,
    OriginalTask,
    Plan,
    Session,
    Unavailable,
    ZooError,
    progress,
)
from zoo_importers._pretrained.documents import Declined, read_json
from zoo_importers._pretrained.layout import Layout, find_layout, tensor_files
from zoo_importers._torch.routes import Route, with_fallback
from zoo_importers._torchvision import import_torchvision

if TYPE_CHECKING:
    from zoo_importers.timm.network import Network

CLASSES, FEATURES = "image-classification", "image-feature-extraction"


class TimmImporter:
    def __init__(self) -> None:
        self._network: Network | None = None

    def inspect(self, request: ImportRequest) -> Plan | Decline:
        self._network = None
        try:
            layout, document = _checkpoint(request)
        except Declined as declined:
            return Decline(reason=declined.message)
        if missing := [name for name in ("torch", "torchvision", "timm") if not find_spec(name)]:
            reason = f"importing this timm model needs {' and '.join(missing)}"
            # Without the pin, pip takes the newest torchvision, and another torch to match it.
            pin = "" if "torch" in missing else f" torch=={version('torch').partition('+')[0]}"
            hint = f"pip install timm{pin} (zoo's `timm` extra); running it later needs no timm"
            # A ready graph beside the weights is the `onnx` importer's.
            if request.file is None and any(n.endswith(".onnx") for n in request.snapshot.files):
                return Decline(reason=reason, hint=hint)
            raise Unavailable(reason, hint)
        tasks = (FEATURES,) if document.get("num_classes") == 0 else (CLASSES, FEATURES)
        if request.task not in (None, *tasks):
            raise ZooError(
                f"this timm model has no head for {request.task}",
                f"give --task {' or '.join(tasks)}, or leave it out",
            )
        files = (layout.config, layout.weights, *tensor_files(request.snapshot, layout.weights))
        return Plan(files=tuple(dict.fromkeys(files)), task=request.task or tasks[0])

    def convert(self, request: ImportRequest, plan: Plan) -> Conversion:
        network = self._loaded(request, plan)
        from zoo_importers.timm.conversion import convert

        return with_fallback(convert(network, request.scratch, tuple(Route)))

    def fallback(self, request: ImportRequest, plan: Plan) -> Conversion:
        network = self._loaded(request, plan)
        from zoo_importers.timm.conversion import convert

        return convert(network, request.scratch, (Route.TRACER,))

    def original(self, request: ImportRequest, plan: Plan, graph: str) -> Session:
        network = self._loaded(request, plan)
        from zoo_importers.timm.original import Original

        return Original(network)

    def original_task(self, request: ImportRequest, plan: Plan) -> OriginalTask:
        network = self._loaded(request, plan)
        from zoo_importers.timm.original import Original

        return Original(network)

    def _loaded(self, request: ImportRequest, plan: Plan) -> Network:
        if self._network is None:
            (layout, document), snapshot = _checkpoint(request), request.snapshot
            progress(f"loading {document['architecture']}")
            folder = snapshot.fetch(layout.config).parent
            files = [snapshot.fetch(file) for file in tensor_files(snapshot, layout.weights)]
            try:
                import_torchvision()
                from zoo_importers.timm.network import load_network

                self._network = load_network(folder, document, files, plan.task == CLASSES)
            except ZooError:
                raise
            except Exception as error:
                summary = " ".join(str(error).split())[:300]
                raise ZooError(
                    f"timm cannot load the model: {type(error).__name__}: {summary}",
                    'check that `timm.create_model("local-dir:FOLDER", pretrained=True)` loads it; '
                    "a new architecture needs `pip install -U timm`",
                ) from error
        return self._network


def _checkpoint(request: ImportRequest) -> tuple[Layout, dict[str, Any]]:
    chosen = request.file or request.snapshot.file
    layout = find_layout(request.snapshot, posixpath.dirname(chosen or ""), chosen)
    document = read_json(request.snapshot, layout.config, dict[str, Any])
    # Older releases wrote the keys of pretrained_cfg at the top.
    has_recipe = "pretrained_cfg" in document or "input_size" in document
    is_timms = document.get("model_type") in (None, "timm_wrapper") and has_recipe
    if not is_timms or not isinstance(document.get("architecture"), str):
        raise Declined(f"{layout.config} is not timm's")
    if layout.adapter:
        raise ZooError("zoo merges no adapter into a timm model", "merge it with peft, and save it")
    return layout, document
