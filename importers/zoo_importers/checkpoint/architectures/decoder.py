"""What the importer needs to know of an architecture that generates text."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from onnx_ir import Value

from zoo_importers._layers.network import Network
from zoo_importers.checkpoint.config import Config
from zoo_importers.checkpoint.graph.step import Step

Document = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Decoder:
    prefix: str
    """What stands before the layers' weights in a checkpoint that has a head."""
    saved_as: str
    """The class of transformers that has the language-modelling head."""
    keys: Mapping[str, str]
    """The field of `Config` that each key of config.json sets."""
    other_keys: tuple[str, ...] = ()
    """The keys that `complete` reads, and those that change nothing in float32."""
    fixed_keys: Mapping[str, object] = field(default_factory=dict)
    """The keys that are accepted with one value only, unless they are among `keys`."""
    adopted_code: str | None = None
    """The module that its publisher ships with the weights, which transformers has taken in."""
    defaults: Config
    complete: Callable[[Config, Document, str], Config] = lambda config, document, file: config
    """Works out the fields that follow from several keys, or declines."""
    predict: Callable[[Network, Config, Step], Value]
    """From the new tokens to their logits."""
    by_columns: str = ""
    """A pattern for the matrices that keep a column for each output, where most keep a row."""
    spare_weights: tuple[str, ...] = ()
    """Patterns for weights that generation does not use."""
