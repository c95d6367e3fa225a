"""What sentence-transformers' modules.json puts after the encoder."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Struct

from zoo.plugin import Snapshot, ZooError
from zoo_importers._pretrained.documents import Declined, read_json
from zoo_importers._pretrained.layout import usual_weights

_EMBEDDING = "sentence_embedding"
# In the order in which the results are joined.
_OLD_POOLING_KEYS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_POOLING_KEYS = (
    "pooling_mode",
    "embedding_dimension",
    "word_embedding_dimension",
    "include_prompt",
)
_DENSE_KEYS = ("in_features", "out_features", "bias", "activation_function", "use_residual")
TORCH_ACTIVATIONS = {
    "Identity": "linear",
    "Tanh": "tanh",
    "ReLU": "relu",
    "GELU": "gelu",
    "SiLU": "silu",
    "Sigmoid": "sigmoid",
    "Mish": "mish",
    "LeakyReLU": "leaky_relu",
}


class ListedModule(Struct, frozen=True):
    type: str
    path: str = ""

    @property
    def kind(self) -> str:
        """The class's name. Its package has moved between releases."""
        own = self.type.startswith("sentence_transformers.")
        return self.type.rpartition(".")[2] if own else self.type


class Dense(Struct, frozen=True):
    weights: str
    out_features: int
    bias: bool = True
    activation_function: str = "torch.nn.Tanh"
    use_residual: bool = False

    @property
    def activation(self) -> str:
        return self.activation_function.rpartition(".")[2]


class LayerNorm(Struct, frozen=True):
    weights: str


class Normalize(Struct, frozen=True):
    pass


Step = Dense | LayerNorm | Normalize


@dataclass(frozen=True)
class SentenceModules:
    pooling: tuple[str, ...] = ("mean",)
    steps: tuple[Step, ...] = ()


@dataclass(frozen=True)
class ModuleList:
    file: str
    modules: list[ListedModule]

    def encoder_folder(self, snapshot: Snapshot) -> str:
        """Old releases kept the encoder in a subfolder."""
        if not self.modules or not self.modules[0].path:
            return posixpath.dirname(self.file)
        config = posixpath.join(self.modules[0].path, "config.json")
        return posixpath.dirname(snapshot.referenced(config, by=self.file))


def list_modules(snapshot: Snapshot, folder: str) -> ModuleList | None:
    """The list in this folder, or the one above that names this folder as its encoder's."""
    for place in (folder, posixpath.dirname(folder)):
        if (file := posixpath.join(place, "modules.json")) in snapshot.files:
            modules = read_json(snapshot, file, list[ListedModule])
            if place == folder or (modules and posixpath.join(place, modules[0].path) == folder):
                return ModuleList(file, modules)
    return None


def cross_encoder_files(snapshot: Snapshot, folder: str) -> list[str]:
    """The files that show a folder to be a saved `CrossEncoder`. Empty for any other."""
    file = posixpath.join(folder, "config_sentence_transformers.json")
    if file not in snapshot.files:
        return []
    if read_json(snapshot, file, dict[str, Any]).get("model_type") != "CrossEncoder":
        return []
    listing = posixpath.join(folder, "modules.json")
    return [file, listing] if listing in snapshot.files else [file]


def modules_for_task(
    snapshot: Snapshot,
    listing: ModuleList | None,
    asked: str | None,
    files: list[str],
    notes: list[str],
) -> SentenceModules | None:
    """For an embedding task or none. It adds to `files` what it reads, and to `notes`."""
    if listing is None or len(listing.modules) < 2:
        if asked != "sentence-similarity":
            return None
        notes.append("the model names no pooling, so sentence_embedding is the mean of the tokens")
        return SentenceModules()
    try:
        return read_modules(snapshot, listing, files)
    except Declined as declined:
        if asked != "feature-extraction":
            raise
        notes.append(f"there is no sentence_embedding: {declined.message}")
        return None


def read_modules(snapshot: Snapshot, listing: ModuleList, files: list[str]) -> SentenceModules:
    """Read the modules that follow the encoder, of which the first is the pooling.

    Their files are added to `files`, also those that lead to a refusal.
    """
    encoder, pooling, *later = listing.modules
    if not encoder.type.startswith("sentence_transformers."):
        raise _unsupported(f"{listing.file} has the module {encoder.type}")

    def config_of(module: ListedModule, keys: tuple[str, ...]) -> dict[str, Any]:
        name = snapshot.referenced(posixpath.join(module.path, "config.json"), by=listing.file)
        files.append(name)
        config = read_json(snapshot, name, dict[str, Any])
        for key, value in config.items():
            usual_route = key.startswith("module_") and value in (None, _EMBEDDING)
            if key not in keys and not usual_route:
                raise _unsupported(f"{name} has {key}: {value!r:.60}")
        return config

    def weights_of(module: ListedModule) -> str:
        folder = posixpath.dirname(files[-1])
        name = posixpath.basename(usual_weights(snapshot, folder) or "model.safetensors")
        files.append(snapshot.referenced(posixpath.join(module.path, name), by=listing.file))
        return files[-1]

    def steps() -> Iterator[Step]:
        for module in later:
            if module.kind == "Dense":
                config = config_of(module, _DENSE_KEYS)
                yield _dense(files[-1], config, weights_of(module))
            elif module.kind == "LayerNorm":
                config_of(module, ("dimension",))
                yield LayerNorm(weights_of(module))
            elif module.kind == "Normalize":
                # Most releases save no config for it.
                folder = posixpath.join(posixpath.dirname(listing.file), module.path)
                if module.path and posixpath.join(folder, "config.json") in snapshot.files:
                    config_of(module, ())
                yield Normalize()
            elif module.kind != "Dropout":
                raise _unsupported(f"{listing.file} has the module {module.type}")

    if pooling.kind != "Pooling":
        raise _unsupported(f"{listing.file} has the module {pooling.type}")
    config = config_of(pooling, (*_POOLING_KEYS, *_OLD_POOLING_KEYS))
    return SentenceModules(_pooling_modes(files[-1], config), tuple(steps()))


def _pooling_modes(file: str, config: dict[str, Any]) -> tuple[str, ...]:
    old = [mode for key, mode in _OLD_POOLING_KEYS.items() if config.get(key)]
    given = config.get("pooling_mode") or old or "mean"
    modes = given if isinstance(given, list) else [given]
    for mode in modes:
        if mode not in _OLD_POOLING_KEYS.values():
            raise _unsupported(f"{file} has pooling_mode: {mode!r:.60}")
    return tuple(modes)


def _dense(file: str, config: dict[str, Any], weights: str) -> Dense:
    try:
        dense = msgspec.convert({**config, "weights": weights}, Dense)
    except msgspec.ValidationError as error:
        raise ZooError(f"{file} cannot be read: {error}", "save the model again") from None
    if not dense.activation_function.startswith("torch.") or (
        dense.activation not in TORCH_ACTIVATIONS
    ):
        raise _unsupported(f"{file} has activation_function: {dense.activation_function}")
    return dense


def _unsupported(what: str) -> Declined:
    return Declined(
        f"{what}, which is not supported",
        "`--task feature-extraction` imports the encoder alone",
    )
