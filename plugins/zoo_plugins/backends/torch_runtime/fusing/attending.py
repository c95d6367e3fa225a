"""Attention through torch's fused kernels, with the result that the separate operators give."""

from typing import Any

import torch
from torch.nn import functional

from zoo_plugins.backends.torch_runtime.kernels.table import Kernel
from zoo_plugins.backends.torch_runtime.tensors import Tensor, widened

# The GPU's kernels load 16 bytes at a time.
_ALIGNMENT = 8


def swallows(dtype: Any) -> float:
    """A mask this low leaves nothing of a score that is added to it."""
    return {torch.float16: -65000.0, torch.float64: -1e18}.get(dtype, -1e9)


def _prepare_mask(mask: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
    """The mask in the queries' type, and a factor for the queries.

    In a row that is masked throughout by a huge number, the graph's sum loses the scores, and
    weighs the keys alike. The fused kernels scale the sum, which can overflow, and then give zeros.
    So such a row's query is made zero, and its mask is raised until the highest entry is zero.
    """
    mask = torch.atleast_1d(mask)
    if not mask.numel():
        return mask, mask.new_ones(())
    highest = mask.amax(-1, keepdim=True)
    counts = highest > swallows(mask.dtype)
    dtype = query.dtype if query.is_floating_point() else mask.dtype
    # Raising every row changes nothing but the rounding, and keeps it in a narrower type's range.
    lift = highest if dtype != mask.dtype else highest.masked_fill(counts, 0)
    # A row of minus infinity is NaN in the graph, and the factor makes it so in every kernel.
    return (mask - lift).to(dtype), (counts + highest * 0).to(dtype)


def _attend(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor = None,
    prepared: Tensor = None,
    factor: Tensor = None,
    *,
    scale: float,
    axis: int,
    to_the_end: bool,
    result_type: Any,
) -> Tensor:
    """`keys` come transposed, as the graph multiplies by them."""
    result_type = result_type or values.dtype
    if query.is_cpu:
        # There, torch's kernel rounds the shares to half precision, and most CPUs only emulate it.
        query, keys, values = widened(query), widened(keys), widened(values)
    if not (query.dtype == keys.dtype == values.dtype and query.is_floating_point()):
        query, keys, values = query.float(), keys.float(), values.float()
    if not _is_plain(query, keys, values, mask, axis):
        scores = torch.matmul(widened(query), widened(keys)) * scale
        if mask is not None:
            scores = (scores + mask).to(scores.dtype)
        flat = scores.flatten(axis) if to_the_end else scores
        shares = flat.softmax(-1 if to_the_end else axis).reshape(scores.shape)
        return torch.matmul(shares, widened(values)).to(result_type)
    is_flat = query.ndim == 3
    if mask is not None:
        query = query * factor.to(query.dtype)
        mask = prepared.to(query.dtype).expand(*prepared.shape[:-1], keys.shape[-1]).contiguous()
        mask = mask.reshape((1,) * (4 - mask.ndim) + mask.shape)
    # The fused kernels take four axes, and no other number.
    q, k, v = (_aligned(x.unsqueeze(0) if is_flat else x) for x in (query, keys.mT, values))
    mixed = functional.scaled_dot_product_attention(q, k, v, attn_mask=mask, scale=scale)
    return (mixed.squeeze(0) if is_flat else mixed).to(result_type)


def _is_plain(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, axis: int) -> bool:
    """Whether it is attention as torch means it: over the last axis, with no broadcasting."""
    if query.ndim not in (3, 4) or axis not in (-1, query.ndim - 1):
        return False
    if not query.shape[:-2] == keys.shape[:-2] == values.shape[:-2]:
        return False
    if not (query.numel() and values.numel()):
        return False
    if mask is None:
        return True
    scores = (*query.shape[:-1], keys.shape[-1])
    sizes = zip(reversed(mask.shape), reversed(scores), strict=False)
    return mask.ndim <= query.ndim and all(size in (1, full) for size, full in sizes)


def _aligned(x: Tensor) -> Tensor:
    *outer, inner = x.stride()
    # A stride of zero, as of one key head for all, takes a path of its own in the masked kernel.
    is_dense = inner == 1 and all(outer)
    if is_dense and not any(step % _ALIGNMENT for step in (x.storage_offset(), *outer)):
        return x
    return x.clone(memory_format=torch.contiguous_format)


PREPARE_MASK, ATTEND = Kernel(_prepare_mask, outputs=2), Kernel(_attend)
