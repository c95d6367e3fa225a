"""A key-value cache as named tensors, and as the object that transformers takes.

The names are optimum's. `role` is `decoder` or `encoder` in an encoder-decoder, and otherwise
empty. Importing this module imports neither torch nor transformers.
"""

import inspect
from collections.abc import Mapping
from itertools import count
from typing import Any

PAST = "past_key_values"
PRESENT = "present"


def layer_names(stage: str, layer: int, role: str = "") -> tuple[str, str]:
    """The names of one layer's keys and values. `stage` is `PAST` or `PRESENT`."""
    stem = f"{stage}.{layer}.{role}" if role else f"{stage}.{layer}"
    return f"{stem}.key", f"{stem}.value"


def cache_from(tensors: Mapping[str, Any], role: str = "") -> Any:
    """A `DynamicCache` that holds the past among `tensors`. The model extends it in place.

    It is not told the config, so a sliding-window layer keeps every token too, and the window is
    left to the mask. All layers then have the one length `past_sequence`.
    """
    from transformers import DynamicCache

    cache = DynamicCache()
    for layer in count():
        keys, values = layer_names(PAST, layer, role)
        if keys not in tensors:
            break
        cache.update(tensors[keys], tensors[values], layer)
    return cache


def present_of(cache: Any, role: str = "") -> dict[str, Any]:
    """The tensors of a `DynamicCache` by their names as outputs, layer by layer."""
    present: dict[str, Any] = {}
    for index, layer in enumerate(cache.layers):
        keys, values = layer_names(PRESENT, index, role)
        present |= {keys: layer.keys, values: layer.values}
    return present


def cache_keyword(model: Any) -> str:
    """The argument by which a model takes its cache. transformers 5 renamed it along the way."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else PAST
