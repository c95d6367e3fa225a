"""What the importer needs to know of an architecture."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from onnx_ir import Value

from zoo_importers._layers.network import Network
from zoo_importers.checkpoint.config import Config


@dataclass(frozen=True)
class Head:
    """From the encoder's result to logits."""

    build: Callable[[Network, Config, Value], Value]
    weights: str
    """A pattern for the names of its weights."""


@dataclass(frozen=True, kw_only=True)
class Architecture:
    prefix: str
    """What stands before the encoder's weights in a checkpoint that has a head."""
    keys: Mapping[str, str]
    """The field of `Config` that each key of config.json sets."""
    defaults: Config
    encode: Callable[[Network, Config], Value]
    fill_mask: Head
    classify_text: Head
    pooler: str | None = None
    spare_weights: tuple[str, ...] = ()
    """Patterns for weights that no task uses."""
    max_length: Callable[[Config], int] = lambda config: config.max_position_embeddings
    text_classes: Callable[[Config], int] = lambda config: config.classes


def first_token_through(net: Network, config: Config, hidden: Value, name: str) -> Value:
    """The first token's vector, after a square linear layer."""
    first = net.select(hidden, 0, axis=1)
    return net.linear(first, name, config.hidden_size, config.hidden_size)
