"""Steps of the recurrent decoders that keep their states outside transformers' cache layers."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest import mock

import torch

from zoo_importers._transformers.cache import PAST, PRESENT, cache_keyword, layer_names
from zoo_importers.transformers.states import state_name

Tensors = Mapping[str, Any]

_RWKV_STATES = (
    ("conv_state", 0),
    ("conv_state", 1),
    ("recurrent_state", 0),
    ("recurrent_state", 1),
)


class _ByLayer(list[Any]):
    """Stands for a tensor whose last axis is the layer, and is never written in place."""

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(key[-1])

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key[-1], value)


def _rwkv_step(model: Any, tokens: Tensors, past: Tensors) -> dict[str, Any]:
    """Its state is the last token's two vectors, a weighted mean, and the logarithm of its weight.

    transformers keeps the last two as a fraction and an exponent, which cannot start from zeros.
    """
    layers = range(model.config.num_hidden_layers)
    zeros = torch.zeros(len(tokens["input_ids"]), model.config.hidden_size)
    given = []
    for layer in layers:
        *last, mean, weight = (past.get(state_name(PAST, layer, *s), zeros) for s in _RWKV_STATES)
        weight = weight.masked_fill((mean == 0) & (weight == 0), -1e30)
        if tokens["input_ids"].shape[1] == 1:  # transformers would mix the rows of a batch.
            last = [vector[:, None] for vector in last]
        given.append((*last, mean, torch.ones_like(mean), weight))
    state = [_ByLayer(parts) for parts in zip(*given, strict=True)]
    outputs = {"logits": model(input_ids=tokens["input_ids"], state=state, use_cache=True).logits}
    for layer, (*last, top, bottom, exponent) in enumerate(zip(*state, strict=True)):
        found = zip(_RWKV_STATES, (*last, top / bottom, exponent + bottom.log()), strict=True)
        outputs |= {state_name(PRESENT, layer, *place): value for place, value in found}
    return outputs


def _griffin_step(model: Any, tokens: Tensors, past: Tensors) -> dict[str, Any]:
    """RecurrentGemma keeps its states in its modules."""
    from transformers import Cache, DynamicLayer

    blocks = [layer.temporal_block for layer in model.model.layers]
    attending = {
        n: DynamicLayer() for n, block in enumerate(blocks) if not hasattr(block, "rg_lru")
    }
    for number, layer in attending.items():
        if layer_names(PAST, number)[0] in past:
            layer.update(*(past[name] for name in layer_names(PAST, number)))
    # The mask asks the first layer for the length, whichever kind it is.
    first = next(iter(attending.values()))
    cache = Cache(layers=[attending.get(number, first) for number in range(len(blocks))])
    recurring = {n: block for n, block in enumerate(blocks) if n not in attending}
    windows: dict[int, Any] = {}

    def remember(number: int, earlier: Any, _module: Any, _inputs: Any, new: Any) -> None:
        windows[number] = torch.cat([earlier, new.transpose(1, 2)], dim=-1)

    def convolve(number: int, conv: Any, _new: Any) -> Any:
        """For several tokens, transformers' own convolution forgets those before."""
        return torch.conv1d(windows[number], conv.weight, conv.bias, groups=conv.groups)

    with ExitStack() as stack:
        for number, block in recurring.items():
            zeros = torch.zeros(len(tokens["input_ids"]), block.lru_width, block.conv1d_width - 1)
            earlier = past.get(state_name(PAST, number, "conv_state"), zeros)
            state = past.get(state_name(PAST, number, "recurrent_state"), zeros[..., 0])
            for each in (
                mock.patch.object(block, "conv1d_state", earlier),
                mock.patch.object(block.rg_lru, "recurrent_states", state),
                mock.patch.object(
                    block.conv_1d, "forward", partial(convolve, number, block.conv_1d)
                ),
                block.linear_x.register_forward_hook(partial(remember, number, earlier)),
            ):
                stack.enter_context(each)
        outputs = {
            "logits": model(**tokens, **{cache_keyword(model): cache}, use_cache=True).logits
        }
        for number, block in recurring.items():
            kept = windows[number][..., 1 - block.conv1d_width :]
            outputs[state_name(PRESENT, number, "conv_state")] = kept
            outputs[state_name(PRESENT, number, "recurrent_state")] = block.rg_lru.recurrent_states
    for number, layer in attending.items():
        outputs |= zip(layer_names(PRESENT, number), (layer.keys, layer.values), strict=True)
    return outputs


OWN_STEPS: dict[str, Callable[[Any, Tensors, Tensors], dict[str, Any]]] = {
    "rwkv": _rwkv_step,
    "recurrent_gemma": _griffin_step,
}
