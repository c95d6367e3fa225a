"""Which files of a snapshot make up the checkpoint."""

import posixpath
import re
from dataclasses import dataclass

from msgspec import Struct

from zoo.plugin import Snapshot, ZooError
from zoo_importers._pretrained.adapter import CONFIG, WEIGHTS, Adapter, lacks_base, read_adapter
from zoo_importers._pretrained.documents import Declined, read_json

_INDEX = ".index.json"
_USUAL_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_WEIGHTS = re.compile(r"(?!training_args|openvino_|optimizer).*\.(safetensors|bin)(\.index\.json)?")
_SHARD = re.compile(r"(.*)-\d+-of-\d+(\.\w+)")
_OTHER_FRAMEWORKS = {
    "tf_model.h5": "TensorFlow",
    "tf_model.h5.index.json": "TensorFlow",
    "flax_model.msgpack": "Flax",
    "flax_model.msgpack.index.json": "Flax",
}


class _ShardIndex(Struct):
    weight_map: dict[str, str]


@dataclass(frozen=True)
class Layout:
    config: str
    weights: str
    """The weights file, or the index of its shards."""
    adapter: Adapter | None = None
    """What is merged into the weights."""

    def beside(self, name: str) -> str:
        return posixpath.join(posixpath.dirname(self.config), name)


def find_layout(snapshot: Snapshot, folder: str, chosen: str | None) -> Layout:
    """The checkpoint in `folder`, or the one that the file `chosen` in it belongs to."""
    config = posixpath.join(folder, "config.json")
    name = posixpath.basename(chosen or config)
    if name in (CONFIG, *WEIGHTS):
        if config not in snapshot.files or not (weights := usual_weights(snapshot, folder)):
            raise lacks_base(snapshot, folder)
        return Layout(config, weights, read_adapter(snapshot, folder))
    if name != "config.json" and not _WEIGHTS.fullmatch(name):
        raise Declined(f"{chosen} is neither config.json nor a weights file", recognised=False)
    if chosen is not None and chosen not in snapshot.files:
        raise Declined(f"there is no file {chosen}", "check the name given to --file")
    weights = usual_weights(snapshot, folder) if name == "config.json" else chosen
    if weights is None:
        raise _no_weights(snapshot, folder)
    if config not in snapshot.files:
        raise Declined(
            f"{weights} has no config.json beside it",
            "save the model with `save_pretrained`, which writes both",
        )
    if name == "config.json" and any(posixpath.join(folder, n) in snapshot.files for n in WEIGHTS):
        raise Declined(
            f"an adapter lies beside {weights}, and nothing says whether it is merged in",
            f"`--file {weights}` takes them as they are, and "
            f"`--file {posixpath.join(folder, CONFIG)}` merges it in",
        )
    if shard := _SHARD.fullmatch(weights):
        weights = shard[1] + shard[2] + _INDEX
        if weights not in snapshot.files:
            raise _no_index(weights)
    return Layout(config, weights)


def usual_weights(snapshot: Snapshot, folder: str) -> str | None:
    names = (posixpath.join(folder, name) for name in _USUAL_WEIGHTS)
    return next((name for name in names if name in snapshot.files), None)


def tensor_files(snapshot: Snapshot, weights: str) -> tuple[str, ...]:
    """The files that hold the tensors: `weights` itself, or the shards that it lists."""
    if not weights.endswith(_INDEX):
        return (weights,)
    shards = set(read_json(snapshot, weights, _ShardIndex).weight_map.values())
    if not shards:
        raise ZooError(f"{weights} lists no shards", "save the model again")
    return tuple(sorted({snapshot.referenced(shard, by=weights) for shard in shards}))


def _no_weights(snapshot: Snapshot, folder: str) -> Declined:
    def has(name: str) -> bool:
        return posixpath.join(folder, name) in snapshot.files

    if has(CONFIG):
        return lacks_base(snapshot, folder)
    if not has("config.json"):
        return _in_subfolders(snapshot) or Declined("there is no config.json", recognised=False)
    names = sorted(snapshot.files)
    beside = [name for name in names if posixpath.dirname(name) == folder]
    for name in beside:
        if shard := _SHARD.fullmatch(name):
            return _no_index(shard[1] + shard[2] + _INDEX)
    if others := [name for name in beside if _WEIGHTS.fullmatch(posixpath.basename(name))]:
        return Declined(
            "there is no model.safetensors or pytorch_model.bin",
            f"name the weights, as in `--file {others[0]}`",
        )
    frameworks = sorted({framework for name, framework in _OTHER_FRAMEWORKS.items() if has(name)})
    if frameworks and not any(name.endswith(".onnx") for name in names):
        return Declined(
            f"the weights are for {' and '.join(frameworks)} only",
            "load them in transformers 4 with `from_tf=True` or `from_flax=True`, "
            "then `save_pretrained` and import that folder",
        )
    return _in_subfolders(snapshot) or Declined(
        "config.json has no model.safetensors or pytorch_model.bin beside it", recognised=False
    )


def _no_index(index: str) -> Declined:
    return Declined(
        f"the weights are in shards, and their index {index} is missing",
        "copy the index beside the shards",
    )


def _in_subfolders(snapshot: Snapshot) -> Declined | None:
    """The refusal of a folder of checkpoints, such as Trainer's output. It suggests the newest."""
    found = [
        (folder, name)
        for folder, name in map(posixpath.split, snapshot.files)
        if posixpath.basename(folder) not in ("onnx", "openvino")
        and (name == CONFIG or (name == "config.json" and usual_weights(snapshot, folder)))
    ]
    if not found:
        return None
    found.sort(key=lambda each: (len(each[0]), each))
    folders = list(dict(found))
    return Declined(
        f"the checkpoints are in subfolders: {', '.join(folders[-5:])}",
        f"choose one, as in `--file {posixpath.join(*found[-1])}`",
    )
