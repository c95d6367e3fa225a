"""Recurrent layers as loops that ONNX keeps. A traced Python loop is unrolled to one length.

Several families each copy the same function, so a replacement is found by that function's name.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional


def _linear_loop(decay: torch.Tensor, drive: torch.Tensor) -> torch.Tensor:
    """Every state of `state = decay * state + drive`, along the first axis."""
    state, states = torch.zeros_like(drive[0]), []
    for step in range(drive.shape[0]):
        state = decay[step] * state + drive[step]
        states.append(state)
    return torch.stack(states)


def _delta_loop(
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    decay: torch.Tensor,
    rates: torch.Tensor,
) -> torch.Tensor:
    """A memory that fades, and is corrected towards each key's value. Vectors are rows."""
    memory, outputs = torch.zeros_like(keys[0].transpose(-1, -2) * values[0]), []
    for step in range(keys.shape[0]):
        memory = memory * decay[step]
        error = (values[step] - keys[step] @ memory) * rates[step]
        memory = memory + keys[step].transpose(-1, -2) * error
        outputs.append(queries[step] @ memory)
    return torch.stack(outputs)


def _log_sum_loop(decay: torch.Tensor, terms: torch.Tensor) -> torch.Tensor:
    """Before each step, the logarithm of the fading sum of the earlier terms' exponentials."""
    total, totals = torch.zeros_like(terms[0]) - 1e30, []
    for step in range(terms.shape[0]):
        totals.append(total)
        total = torch.logaddexp(total + decay, terms[step])
    return torch.stack(totals)


@functools.cache
def _scripted(loop: Callable[..., Any]) -> Any:
    return torch.jit.script(loop)


def _selective_scan(
    x: Any,
    dt: Any,
    a: Any,
    b: Any,
    c: Any,
    *,
    D: Any = None,
    z: Any = None,
    delta_bias: Any = None,
    delta_softplus: bool = False,
    **_: Any,
) -> Any:
    """Mamba's. Time is the last axis of what it takes and gives."""
    x, dt, b, c = (tensor.permute(2, 0, 1) for tensor in (x, dt, b, c))
    dt = dt if delta_bias is None else dt + delta_bias
    dt = functional.softplus(dt) if delta_softplus else dt
    states = _scripted(_linear_loop)((dt[..., None] * a).exp(), (dt * x)[..., None] * b[:, :, None])
    y = (states * c[:, :, None]).sum(-1)
    y = (y if D is None else y + x * D).permute(1, 2, 0)
    return y if z is None else y * functional.silu(z)


def _delta_rule(
    query: Any, key: Any, value: Any, g: Any, beta: Any, *, use_qk_l2norm_in_kernel: bool, **_: Any
) -> tuple[Any, None]:
    """Gated DeltaNet's, which fades a whole head, and Kimi's, which fades each channel."""
    if use_qk_l2norm_in_kernel:
        query, key = (x * ((x * x).sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (query, key))
    if (group := int(value.shape[2]) // int(key.shape[2])) > 1:
        query, key = (x.repeat_interleave(group, dim=2) for x in (query, key))
    rows = (x[:, :, :, None] for x in (query * int(query.shape[-1]) ** -0.5, key, value))
    decay = (g if g.ndim == 4 else g[..., None]).exp()[..., None]
    steps = (x.transpose(0, 1) for x in (*rows, decay, beta[..., None, None]))
    return _scripted(_delta_loop)(*steps)[:, :, :, 0].transpose(0, 1), None


def _weighted_values(decay: Any, bonus: Any, key: Any, value: Any, **_: Any) -> tuple[Any, None]:
    """RWKV's: a mean of the values so far, weighted by the keys, with a bonus for the newest."""
    key, value, fading = key.transpose(0, 1), value.transpose(0, 1), -decay.exp()
    earlier = _scripted(_log_sum_loop)(fading, key)
    share = (key - earlier - fading).sigmoid()
    means = _scripted(_linear_loop)(1 - share, share * value)
    before = torch.cat([means[:1], means[:-1]])
    return (before + (key + bonus - earlier).sigmoid() * (value - before)).transpose(0, 1), None


def _gated_scan(hidden_states: Any, recurrent_gate: Any, reset: Any, **_: Any) -> tuple[Any, None]:
    """Griffin's, in RecurrentGemma."""
    steps = (x.transpose(0, 1) for x in (recurrent_gate.masked_fill(reset, 0), hidden_states))
    return _scripted(_linear_loop)(*steps).transpose(0, 1), None


RECURRENCES: dict[str, Callable[..., Any]] = {
    "mamba_selective_scan": _selective_scan,
    "torch_chunk_gated_delta_rule": _delta_rule,
    "chunk_kimi_delta_attention": _delta_rule,
    "rwkv_linear_attention": _weighted_values,
    "_rnn_scan": _gated_scan,
}
"""They hold for a call without a cache, which is the only kind that such a model is traced with."""
