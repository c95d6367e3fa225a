"""What has to change in a model while it is traced. The reference runs with none of it."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any
from unittest import mock

import torch
from transformers import cache_utils, masking_utils

from zoo_importers.transformers.calls import Call, Tensors, reads_end_token, with_end_token
from zoo_importers.transformers.experts import chosen_experts, has_experts_interface
from zoo_importers.transformers.recurrences import RECURRENCES, STATE_UPDATES, WRAPPERS
from zoo_importers.transformers.rewriting import Rewriter
from zoo_importers.transformers.sparse_attention import attends_in_blocks, masked_into_blocks
from zoo_importers.transformers.subject import Subject


def plain_call(subject: Subject, call: Call, inputs: Tensors) -> Tensors:
    """The model as it is, and as if this were its first call."""
    with torch.no_grad(), _attention_restored(subject.model):
        if not reads_end_token(subject):
            return call(subject, inputs)
        # transformers refuses rows that differ in their count of end tokens.
        count = len(inputs["input_ids"])
        rows = [call(subject, {n: x[i : i + 1] for n, x in inputs.items()}) for i in range(count)]
        return {name: torch.cat([row[name] for row in rows]) for name in rows[0]}


def patched_call(subject: Subject, call: Call, inputs: Tensors) -> Tensors:
    with ExitStack() as stack:
        stack.enter_context(_attention_restored(subject.model))
        without_vmap = {"_vmap_expansion_sdpa": _broadcast, "TransformGetItemToIndex": nullcontext}
        stack.enter_context(mock.patch.dict(vars(masking_utils), without_vmap))
        stack.enter_context(mock.patch.object(torch.autograd.Function, "apply", _forward_only))
        for owner, name, replacement in list(_replacements(subject.model)):
            stack.enter_context(mock.patch.object(owner, name, replacement))
        if reads_end_token(subject):
            inputs = inputs | {"input_ids": with_end_token(subject, inputs)}
            stack.enter_context(_last_end_token_only(subject, inputs["input_ids"]))
        with Rewriter():
            return call(subject, inputs)


def _replacements(model: Any) -> Iterator[tuple[Any, str, Any]]:
    """The functions and methods that a trace would keep one path through, and their stand-ins."""
    modules = list(model.modules())
    sources = {inspect.getmodule(type(module)) for module in modules}
    for name, replacement in RECURRENCES.items():
        owners = (owner for owner in (*sources, *modules) if hasattr(owner, name))
        yield from ((owner, name, replacement) for owner in owners)
    for name, wrap in WRAPPERS.items():
        owners = (owner for owner in sources if hasattr(owner, name))
        yield from ((owner, name, partial(wrap, getattr(owner, name))) for owner in owners)
    if layer := getattr(cache_utils, "LinearAttentionLayer", None):
        yield from ((layer, name, update) for name, update in STATE_UPDATES.items())
    for module in modules:
        if has_experts_interface(module):
            yield module, "forward", chosen_experts.__get__(module)
        elif type(module).__name__.endswith("Experts") and hasattr(module, "num_experts"):
            yield module, "forward", _visiting_every_expert(module)
        elif attends_in_blocks(module):
            yield module, "forward", masked_into_blocks(module)


@contextmanager
def _attention_restored(model: Any) -> Iterator[None]:
    """BigBird gives up sparse attention for good when it sees one short input."""
    switching = [
        (module, module.attention_type)
        for module in model.modules()
        if hasattr(module, "set_attention_type") and hasattr(module, "attention_type")
    ]
    try:
        yield
    finally:
        for module, attention_type in switching:
            module.set_attention_type(attention_type)
            module.eval()


def _broadcast(mask_function: Any) -> Any:
    """In place of vmap, which cannot be traced."""

    def mask(*ranges: Any) -> Any:
        grid = masking_utils._non_vmap_expansion_sdpa(*ranges)
        return mask_function(*grid).expand(*(axis.shape[0] for axis in ranges))

    return mask


@classmethod  # type: ignore[misc]
def _forward_only(function: Any, *args: Any, **kwargs: Any) -> Any:
    """A function with a gradient of its own hides the sizes and weights that it reads."""
    has_context = function.setup_context is torch.autograd.Function.setup_context
    return function.forward(*[mock.Mock()] * has_context, *args, **kwargs)


def _visiting_every_expert(experts: Any) -> Callable[..., Any]:
    """For a loop of a model's own over the experts that have tokens. It gets the idle ones too."""
    forward, real_nonzero = experts.forward, torch.Tensor.nonzero

    def nonzero(x: Any, **options: Any) -> Any:
        lists_experts = x.ndim == 1 and not options and len(x) - experts.num_experts in (0, 1)
        every = torch.arange(experts.num_experts)[:, None]
        return every if lists_experts else real_nonzero(x, **options)

    def visit(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_exporting():
            raise NotImplementedError("a loop over experts takes it a second for each")
        with mock.patch.object(torch.Tensor, "nonzero", nonzero):
            return forward(*args, **kwargs)

    return visit


@contextmanager
def _last_end_token_only(subject: Subject, ids: Any) -> Iterator[None]:
    """The head gathers all end tokens, and would mix up rows that have unequal counts of them."""
    model = subject.model
    is_end = ids == model.config.eos_token_id
    is_last = is_end & (is_end.long().cumsum(1) == is_end.long().sum(1, keepdim=True))
    real_eq = torch.Tensor.eq

    def eq(tensor: Any, other: Any) -> Any:
        asks_for_ends = type(other) is int and other == model.config.eos_token_id
        return is_last if asks_for_ends and tensor.shape == ids.shape else real_eq(tensor, other)

    with mock.patch.object(torch.Tensor, "eq", eq):
        yield
