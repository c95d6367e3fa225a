"""The cache of a recurrent or hybrid decoder, whose layers keep states of a fixed size."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
from transformers import cache_utils

from zoo_importers._transformers.cache import PAST, PRESENT, layer_names

_KINDS = ("conv_state", "recurrent_state")
_SCAN = "mamba_selective_scan"


def state_name(stage: str, layer: int, kind: str, place: int = 0) -> str:
    return f"{stage}.{layer}.{kind}" + (f"_{place}" if place else "")


def is_state(name: str) -> bool:
    return name.rpartition(".")[2].startswith(_KINDS)


def stateful_cache(config: Any, tensors: Mapping[str, Any]) -> Any | None:
    """A cache that holds the past among `tensors`, if some layers of this model have states."""
    try:
        cache = cache_utils.DynamicCache(config=config)
    except Exception:  # Its config does not describe its layers.
        return None
    # What an indexer keeps has no names here, and a short trial would not miss it.
    has_indexer = any(hasattr(layer, "compression_tails") for layer in cache.layers)
    if has_indexer or not any(map(_has_states, cache.layers)):
        return None
    cache.layers = [_without_window(layer) for layer in cache.layers]
    past = _past_length(tensors)
    for index, layer in enumerate(cache.layers):
        keys, values = layer_names(PAST, index)
        if keys in tensors:
            layer.update(tensors[keys], tensors[values])
        for name, kind, place in _places(PAST, index, layer):
            if name in tensors:
                getattr(layer, f"{kind}s")[place] = tensors[name].clone()
                getattr(layer, f"is_{kind}s_initialized")[place] = True
                layer.has_previous_state[place] = True
                layer.cumulative_length_linear = torch.zeros((), dtype=torch.int64) + past
                if kind == "conv_state":
                    layer.conv_kernel_size[place] = int(tensors[name].shape[-1])
    return cache


def present_with_states(cache: Any) -> dict[str, Any]:
    present: dict[str, Any] = {}
    for index, layer in enumerate(cache.layers):
        if getattr(layer, "keys", None) is not None:
            keys, values = layer_names(PRESENT, index)
            present |= {keys: layer.keys, values: layer.values}
        for name, kind, place in _places(PRESENT, index, layer):
            if (state := getattr(layer, f"{kind}s")[place]) is not None:
                present[name] = state
    return present


@contextmanager
def scans_going_on(model: Any, cache: Any) -> Iterator[None]:
    """Mamba's scan of several tokens starts from zeros in transformers, whatever is cached."""
    starts: list[Any] = []
    look_up = cache.get_recurrent_state

    def remembered(*args: Any, **kwargs: Any) -> Any:
        state = look_up(*args, **kwargs)
        # Zamba scans each of its heads in turn.
        starts[:] = [] if state is None else state.unbind(1) if state.ndim == 4 else [state]
        return state

    def scan(source: Any, own: Any, *args: Any, **kwargs: Any) -> Any:
        if not starts:
            return own(*args, **kwargs)
        if "initial_state" not in inspect.signature(own).parameters:
            own = partial(_token_by_token, source.mamba_selective_state_update)
        return own(*args, initial_state=starts.pop(0), **kwargs)

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(cache, "get_recurrent_state", remembered))
        for source in {inspect.getmodule(type(module)) for module in model.modules()}:
            if own := getattr(source, _SCAN, None):
                stack.enter_context(mock.patch.object(source, _SCAN, partial(scan, source, own)))
        yield


def _token_by_token(
    update: Any, x: Any, dt: Any, a: Any, b: Any, c: Any, *, initial_state: Any, **options: Any
) -> tuple[Any, Any]:
    """The scan, by transformers' own step for one token, which changes the state in place."""
    state = initial_state.clone()
    fixed = {"dt_bias": options["delta_bias"], "dt_softplus": options["delta_softplus"]}
    steps = zip(*(each.unbind(-1) for each in (x, dt, b, c, options["z"])), strict=True)
    outputs = [
        update(state, x, dt, a, b, c, options["D"], z=z, **fixed) for x, dt, b, c, z in steps
    ]
    return torch.stack(outputs, -1), state


def _has_states(layer: Any) -> bool:
    return hasattr(layer, "recurrent_states")


def _without_window(layer: Any) -> Any:
    """A window is left to the mask, so that all layers have the one length `past_sequence`."""
    if type(layer) is cache_utils.DynamicSlidingWindowLayer:
        return cache_utils.DynamicLayer()
    if _has_states(layer) and getattr(layer, "is_sliding", False):
        return cache_utils.LinearAttentionAndFullAttentionLayer(layer.number_of_states)
    return layer


def _places(stage: str, index: int, layer: Any) -> Iterator[tuple[str, str, int]]:
    """The name of each state that a layer may have, its kind, and its place among that kind."""
    for place in range(layer.number_of_states if _has_states(layer) else 0):
        for kind in _KINDS:
            yield state_name(stage, index, kind, place), kind, place


def _past_length(tensors: Mapping[str, Any]) -> Any:
    if "attention_mask" in tensors:
        return tensors["attention_mask"].shape[1] - tensors["input_ids"].shape[1]
    return next((x.shape[2] for name, x in tensors.items() if name.endswith(".key")), 0)
