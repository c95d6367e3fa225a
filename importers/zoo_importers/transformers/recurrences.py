"""Recurrent layers as loops that ONNX keeps. A traced Python loop is unrolled to one length.

Several families each copy the same function, so a replacement is found by that function's name.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional


def _linear_loop(decay: torch.Tensor, drive: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
    """Every state of `state = decay * state + drive`, along the first axis."""
    states = []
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
    memory: torch.Tensor,
) -> tuple[torch.Tensor, torch.Tensor]:
    """A memory that fades, and is corrected towards each key's value. Vectors are rows."""
    outputs = []
    for step in range(keys.shape[0]):
        memory = memory * decay[step]
        error = (values[step] - keys[step] @ memory) * rates[step]
        memory = memory + keys[step].transpose(-1, -2) * error
        outputs.append(queries[step] @ memory)
    return torch.stack(outputs), memory


def _log_sum_loop(decay: torch.Tensor, terms: torch.Tensor, total: torch.Tensor) -> torch.Tensor:
    """Before each step, the logarithm of the fading sum of the earlier terms' exponentials."""
    totals = []
    for step in range(terms.shape[0]):
        totals.append(total)
        total = torch.logaddexp(total + decay, terms[step])
    return torch.stack(totals)


def _scripted(loop: Callable[..., Any]) -> Any:
    if torch.compiler.is_exporting():
        raise NotImplementedError("a recurrent layer would be unrolled to one length")
    return _compiled(loop)


@functools.cache
def _compiled(loop: Callable[..., Any]) -> Any:
    return torch.jit.script(loop)


def _linear(decay: Any, drive: Any, state: Any = None) -> Any:
    state = torch.zeros_like(drive[0]) if state is None else state
    return _scripted(_linear_loop)(decay, drive, state)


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
    return_last_state: bool = False,
    initial_state: Any = None,
    **_: Any,
) -> Any:
    """Mamba's. Time is the last axis of what it takes and gives."""
    x, dt, b, c = (tensor.permute(2, 0, 1) for tensor in (x, dt, b, c))
    dt = dt if delta_bias is None else dt + delta_bias
    dt = functional.softplus(dt) if delta_softplus else dt
    states = _linear((dt[..., None] * a).exp(), (dt * x)[..., None] * b[:, :, None], initial_state)
    y = (states * c[:, :, None]).sum(-1)
    y = (y if D is None else y + x * D).permute(1, 2, 0)
    y = y if z is None else y * functional.silu(z)
    return (y, states[-1]) if return_last_state else y


def _delta_rule(
    query: Any,
    key: Any,
    value: Any,
    g: Any,
    beta: Any,
    *,
    use_qk_l2norm_in_kernel: bool,
    initial_state: Any = None,
    **_: Any,
) -> tuple[Any, Any]:
    """Gated DeltaNet's, which fades a whole head, and Kimi's, which fades each channel."""
    if use_qk_l2norm_in_kernel:
        query, key = (x * ((x * x).sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (query, key))
    if (group := int(value.shape[2]) // int(key.shape[2])) > 1:
        query, key = (x.repeat_interleave(group, dim=2) for x in (query, key))
    rows = (x[:, :, :, None] for x in (query * int(query.shape[-1]) ** -0.5, key, value))
    decay = (g if g.ndim == 4 else g[..., None]).exp()[..., None]
    steps = (x.transpose(0, 1) for x in (*rows, decay, beta[..., None, None]))
    if initial_state is None:
        initial_state = torch.zeros_like(key[:, 0, :, :, None] * value[:, 0, :, None])
    outputs, memory = _scripted(_delta_loop)(*steps, initial_state)
    return outputs[:, :, :, 0].transpose(0, 1), memory


def _weighted_values(
    decay: Any, bonus: Any, key: Any, value: Any, state: Any = None, **_: Any
) -> tuple[Any, Any]:
    """RWKV's: a mean of the values so far, weighted by the keys, with a bonus for the newest."""
    key, value, fading = key.transpose(0, 1), value.transpose(0, 1), -decay.exp()
    zeros = torch.zeros_like(key[0])
    top, bottom, exponent = state or (zeros, zeros + 1, zeros - 1e30)
    earlier = _scripted(_log_sum_loop)(fading, key, exponent + bottom.log())
    share = (key - earlier - fading).sigmoid()
    means = _linear(1 - share, share * value, top / bottom)
    before = torch.cat([(top / bottom)[None], means[:-1]])
    mixed = before + (key + bonus - earlier).sigmoid() * (value - before)
    after = (means[-1], zeros + 1, torch.logaddexp(earlier[-1] + fading, key[-1]))
    return mixed.transpose(0, 1), state and after


def _gated_scan(
    hidden_states: Any, recurrent_gate: Any, reset: Any, recurrent_states: Any, **_: Any
) -> tuple[Any, Any]:
    """Griffin's, in RecurrentGemma."""
    decay, drive = recurrent_gate.masked_fill(reset, 0), hidden_states
    states = _linear(decay.transpose(0, 1), drive.transpose(0, 1), recurrent_states)
    return states.transpose(0, 1), states[-1]


def _in_fitting_chunks(
    scan: Any, x: Any, dt: Any, a: Any, b: Any, c: Any, *, chunk_size: int, **options: Any
) -> Any:
    """Mamba 2's scan, which would pad a single token to a chunk of hundreds."""
    length = x.shape[1]
    if (bias := options.pop("dt_bias", None)) is not None:
        dt = dt + bias
    dt = functional.softplus(dt) if options.pop("dt_softplus", False) else dt
    limited = dt.clamp(*options.pop("dt_limit", (0.0, math.inf)))
    # transformers' step for one token does not apply the limits.
    dt = limited if options.get("initial_states") is None else torch.where(length == 1, dt, limited)
    chunk = length.clamp(max=chunk_size)
    padding = (chunk - length % chunk) % chunk  # With a dt of 0 it leaves the state alone.
    x, dt, b, c = (functional.pad(t, (0, 0) * (t.ndim - 2) + (0, padding)) for t in (x, dt, b, c))
    result = scan(x, dt, a, b, c, chunk_size=chunk, **options)
    return (result[0][:, :length], result[1]) if isinstance(result, tuple) else result[:, :length]


def _unmasked_if_alone(create_mask: Any, *args: Any, **kwargs: Any) -> Any:
    """transformers masks no recurrent layer in a step of one token."""
    mask = create_mask(*args, **kwargs)
    return None if mask is None else torch.where(mask.shape[1] == 1, torch.ones_like(mask), mask)


def _after_conv_state(layer: Any, new: Any, state_idx: int = 0, **_: Any) -> Any:
    joined = torch.cat([layer.conv_states[state_idx], new], dim=-1)
    layer.conv_states[state_idx] = joined[..., -layer.conv_kernel_size[state_idx] :]
    if state_idx == 0:
        layer.cumulative_length_linear = layer.cumulative_length_linear + new.shape[-1]
    return joined


def _as_recurrent_state(layer: Any, new: Any, state_idx: int = 0, **_: Any) -> Any:
    layer.recurrent_states[state_idx] = new
    return new


RECURRENCES: dict[str, Callable[..., Any]] = {
    "mamba_selective_scan": _selective_scan,
    "torch_chunk_gated_delta_rule": _delta_rule,
    "chunk_kimi_delta_attention": _delta_rule,
    "rwkv_linear_attention": _weighted_values,
    "_rnn_scan": _gated_scan,
}
WRAPPERS: dict[str, Callable[..., Any]] = {
    "mamba2_chunk_scan": _in_fitting_chunks,
    "create_recurrent_attention_mask": _unmasked_if_alone,
}
"""Each is first given the function that it stands in for."""
STATE_UPDATES: dict[str, Callable[..., Any]] = {
    "update_conv_state": _after_conv_state,
    "update_recurrent_state": _as_recurrent_state,
}
"""For a layer of the cache, whose own methods write in place."""
