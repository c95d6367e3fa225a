"""The files of a sentence model's modules, to be stored with it and to leave with an export."""

import json
import posixpath
from typing import Any

from zoo.plugin import Snapshot
from zoo_importers._pretrained.documents import read_json
from zoo_importers._pretrained.layout import usual_weights
from zoo_importers._pretrained.sentence_modules import ModuleList
from zoo_importers._pretrained.weights.collection import open_weights


def module_assets(snapshot: Snapshot, listing: ModuleList | None) -> dict[str, bytes]:
    """modules.json, and what the plan has of the modules after the encoder."""
    if listing is None:
        return {}
    assets = {"modules.json": snapshot.fetch(listing.file).read_bytes()}
    if listing.modules and listing.modules[0].path:  # The encoder's files are stored at the top.
        first, *later = read_json(snapshot, listing.file, list[dict[str, Any]])
        assets["modules.json"] = json.dumps([first | {"path": ""}, *later], indent=2).encode()
    for module in listing.modules[1:]:
        if (path := posixpath.normpath(module.path)) == ".":
            continue
        folder = posixpath.join(posixpath.dirname(listing.file), path)
        if (config := f"{folder}/config.json") in snapshot.files:
            assets[f"{path}/config.json"] = snapshot.fetch(config).read_bytes()
        if weights := usual_weights(snapshot, folder):
            assets[f"{path}/model.safetensors"] = _as_safetensors(snapshot, weights)
    return assets


def _as_safetensors(snapshot: Snapshot, file: str) -> bytes:
    """In float32, so that numpy alone reads them, whatever they were saved as."""
    from safetensors.numpy import save

    weights = open_weights(snapshot, [file])
    arrays = {name: weights.take(name, weights.shape(name)).read().copy() for name in weights}
    return bytes(save(arrays, metadata={"format": "pt"}))
