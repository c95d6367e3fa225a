"""sentence-transformers' modules in torch. They share no arithmetic with the graph's."""

from collections.abc import Callable
from typing import Any

import torch

from zoo.plugin import Snapshot
from zoo_importers._pretrained.sentence_modules import (
    Dense,
    LayerNorm,
    Normalize,
    SentenceModules,
    Step,
)
from zoo_importers._transformers.loading import read_state


def sentence_embedder(modules: SentenceModules, snapshot: Snapshot) -> Callable[[Any, Any], Any]:
    """From the hidden states and the mask."""
    steps = [_step(snapshot, step) for step in modules.steps]

    def embed(hidden: Any, mask: Any) -> Any:
        x = torch.stack(
            [_pool_row(*row, modules.pooling) for row in zip(hidden, mask, strict=True)]
        )
        for step in steps:
            x = step(x)
        return x

    return embed


def _pool_row(tokens: Any, mask: Any, modes: tuple[str, ...]) -> Any:
    places = mask.nonzero()[:, 0]
    if not len(places):
        return tokens.new_zeros(len(modes) * tokens.shape[1])
    kept, weights = tokens[places], (places - places[0] + 1)[:, None]
    pooled = {
        "cls": kept[0],
        "lasttoken": kept[-1],
        "max": kept.amax(0),
        "mean": kept.mean(0),
        "mean_sqrt_len_tokens": kept.sum(0) / len(kept) ** 0.5,
        "weightedmean": (kept * weights).sum(0) / weights.sum(),
    }
    return torch.cat([pooled[mode] for mode in modes])


def _step(snapshot: Snapshot, step: Step) -> Any:
    functional = torch.nn.functional
    if isinstance(step, Normalize):
        return functional.normalize
    state = read_state([snapshot.fetch(step.weights)])
    state = {name: tensor.float() for name, tensor in state.items()}
    if isinstance(step, LayerNorm):
        scale, bias = state["norm.weight"], state["norm.bias"]
        return lambda x: functional.layer_norm(x, scale.shape, scale, bias)
    return lambda x: _dense(x, step, state)


def _dense(x: Any, dense: Dense, state: dict[str, Any]) -> Any:
    linear = torch.nn.functional.linear
    activation = getattr(torch.nn, dense.activation)()
    y = activation(linear(x, state["linear.weight"], state.get("linear.bias")))
    if not dense.use_residual:
        return y
    return y + (linear(x, state["residual.weight"]) if "residual.weight" in state else x)
