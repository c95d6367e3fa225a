"""BigBird's attention, which turns sparse on long inputs, in a form that holds at every length."""

import math
from collections.abc import Callable
from typing import Any

import torch


def attends_in_blocks(module: Any) -> bool:
    is_sparse = getattr(module, "attention_type", None) == "block_sparse"
    return is_sparse and hasattr(module, "self") and not getattr(module.config, "is_decoder", False)


def masked_into_blocks(attention: Any) -> Callable[..., Any]:
    """BigBird's attention as full attention, with a mask that makes it sparse on long inputs."""
    full, config = attention.forward, attention.config

    def forward(hidden: Any, attention_mask: Any, *args: Any, **kwargs: Any) -> Any:
        places = torch.arange(hidden.shape[1])
        is_long = places[-1] >= (5 + 2 * config.num_random_blocks) * config.block_size
        bias = torch.where(is_long, _block_bias(places // config.block_size, config), 0.0)
        # Sparse attention gives a padded token no context at all.
        silent = (is_long & (attention_mask[:, 0, 0] != 0))[..., None]
        with attention.output.register_forward_pre_hook(
            lambda _, inputs: (inputs[0].masked_fill(silent, 0), *inputs[1:])
        ):
            return full(hidden, torch.minimum(attention_mask, bias) + bias.relu(), *args, **kwargs)

    return forward


def _block_bias(blocks: Any, config: Any) -> Any:
    """Outside training every "random" block is the first, which then counts that much more."""
    is_global = (blocks == 0) | (blocks == blocks[-1])
    seen = ((blocks[:, None] - blocks).abs() <= 1) | is_global | is_global[:, None]
    repeated = (blocks == 0) & ~is_global[:, None]
    bias = repeated.float() * math.log(1 + config.num_random_blocks)
    return bias.masked_fill(~seen, torch.finfo(torch.float32).min)
