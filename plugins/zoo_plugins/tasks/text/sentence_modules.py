"""The stored modules of a sentence model, for a vector that its graph does not give.

A graph from another exporter ends at the tokens, and no graph knows where a prompt ends.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from zoo.plugin import ZooError, note
from zoo_plugins.tasks.scores import Floats, sigmoid
from zoo_plugins.tasks.stored_model import read_json
from zoo_plugins.tasks.text.sentence_settings import unsupported

LISTING = "modules.json"

ACTIVATIONS: dict[str, Callable[[Floats], Floats]] = {
    "Identity": lambda x: x,
    "Sigmoid": sigmoid,
    "Tanh": np.tanh,
    "ReLU": lambda x: np.maximum(x, 0),
    "LeakyReLU": lambda x: np.maximum(x, 0.01 * x),
    "GELU": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "SiLU": lambda x: x * sigmoid(x),
    "Mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
}
"""By the name of torch's module."""

# Each is given the tokens' vectors and their places, counted from 1.
_POOLINGS: dict[str, Callable[[Floats, Floats], Floats]] = {
    "cls": lambda tokens, _: tokens[0],
    "max": lambda tokens, _: tokens.max(axis=0),
    "mean": lambda tokens, _: tokens.mean(axis=0),
    "mean_sqrt_len_tokens": lambda tokens, _: tokens.sum(axis=0) / math.sqrt(len(tokens)),
    "weightedmean": lambda tokens, places: places @ tokens / places.sum(),
    "lasttoken": lambda tokens, _: tokens[-1],
}
_OLD_KEYS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "weightedmean": "weightedmean_tokens",
}


class _Listed(msgspec.Struct):
    type: str
    path: str = ""


@dataclass(frozen=True)
class Module:
    kind: str
    folder: Path

    @property
    def config(self) -> dict[str, Any]:
        return read_json(self.folder / "config.json")


@dataclass(frozen=True)
class Embedder:
    modes: tuple[str, ...] = ("mean",)
    steps: tuple[Callable[[Floats], Floats], ...] = ()

    def __call__(self, tokens: Floats, skipped: int = 0) -> Floats:
        """The first `skipped` tokens are the prompt's."""
        if skipped >= len(tokens):
            raise ZooError("the text has no tokens after its prompt", "give some words")
        places = np.arange(1.0, len(tokens) + 1)[skipped:]
        vector = np.concatenate([_POOLINGS[mode](tokens[skipped:], places) for mode in self.modes])
        try:
            for step in self.steps:
                vector = step(vector)
        except (KeyError, ValueError) as error:
            raise ZooError(
                f"the weights of the modules in {LISTING} do not fit the graph: {error}",
                "import the model from the folder that sentence-transformers saved",
            ) from error
        return vector


def listed_modules(folder: Path) -> list[Module]:
    """The modules after the encoder."""
    if not (path := folder / LISTING).is_file():
        return []
    try:
        listed = msgspec.json.decode(path.read_bytes(), type=list[_Listed])
    except msgspec.DecodeError as error:
        raise ZooError(f"{LISTING} cannot be read: {error}", "save the model again") from None
    modules = []
    for each in listed[1:]:
        if Path(each.path).anchor or ".." in Path(each.path).parts:
            raise unsupported(LISTING, f"the path {each.path}")
        is_own = each.type.startswith("sentence_transformers.")
        modules.append(
            Module(each.type.rpartition(".")[2] if is_own else each.type, folder / each.path)
        )
    return modules


def excludes_prompt(modules: list[Module]) -> bool:
    return any(each.config.get("include_prompt") is False for each in modules)


def embedder(modules: list[Module]) -> Embedder:
    if not modules:
        note("the model names no pooling, so the mean of its token vectors stands in")
        return Embedder()
    pooling, *later = modules
    if pooling.kind != "Pooling" or not (settings := pooling.config):
        raise unsupported(LISTING, f"the module {pooling.kind} where a configured Pooling belongs")
    old = [mode for mode in _POOLINGS if settings.get(f"pooling_mode_{_OLD_KEYS.get(mode, mode)}")]
    given = settings.get("pooling_mode") or old or "mean"
    modes = tuple(map(str, given if isinstance(given, list) else [given]))
    if unknown := set(modes) - _POOLINGS.keys():
        raise unsupported(LISTING, f"the pooling_mode {min(unknown)}")
    return Embedder(modes, steps=tuple(map(_step, later)))


def activation(name: str, file: str) -> Callable[[Floats], Floats]:
    known = ACTIVATIONS.get(name.rpartition(".")[2]) if name.startswith("torch.") else None
    if known is None:
        raise unsupported(file, f"the activation {name}")
    return known


def _step(module: Module) -> Callable[[Floats], Floats]:
    config = module.config
    routes = {value for key, value in config.items() if key.startswith("module_")}
    is_weighted = module.kind in ("Dense", "LayerNorm")
    if routes - {None, "sentence_embedding"} or not (
        is_weighted or module.kind in ("Normalize", "Dropout")
    ):
        raise unsupported(LISTING, f"the module {module.kind} in {module.folder.name}")
    if module.kind == "Dropout":
        return lambda x: x
    if module.kind == "Normalize":
        return lambda x: x / max(float(np.linalg.norm(x)), 1e-12)
    weights = _weights(module)
    if module.kind == "LayerNorm":
        return lambda x: (
            (x - x.mean()) / np.sqrt(x.var() + 1e-5) * weights["norm.weight"] + weights["norm.bias"]
        )
    activate = activation(str(config.get("activation_function", "torch.nn.Tanh")), LISTING)

    def dense(x: Floats) -> Floats:
        y = activate(weights["linear.weight"] @ x + weights.get("linear.bias", 0.0))
        if config.get("use_residual"):
            y = y + (x if len(x) == len(y) else weights["residual.weight"] @ x)
        return y

    return dense


def _weights(module: Module) -> dict[str, Floats]:
    from safetensors.numpy import load

    try:
        arrays = load((module.folder / "model.safetensors").read_bytes())
    except Exception as error:  # safetensors has an error of its own, beside those of the file.
        raise ZooError(
            f"the weights of the module {module.folder.name} cannot be read: {error}",
            "import the model from the folder that sentence-transformers saved",
        ) from error
    return {name: array.astype(np.float64) for name, array in arrays.items()}
