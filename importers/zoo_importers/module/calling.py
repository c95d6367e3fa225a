"""Calling a module as for inference, and leaving no mark on it."""

import copy
import dataclasses
import inspect
import os
import random
import sys
import sysconfig
import traceback
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from zoo.plugin import ZooError
from zoo_importers._calls.failures import cause_of
from zoo_importers._calls.trees import Tree, below, branches, leaves, rebuilt

_BY_PLACE = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_INSTALLED = {"site-packages", "dist-packages"}


@cache
def is_users(file: str) -> bool:
    """Whether a file is neither Python's, an installed package's nor zoo's."""
    parts = set(file.split(os.sep))  # noqa: PTH206
    is_pythons = file.startswith((sysconfig.get_path("stdlib"), "<frozen"))
    zoos = ("zoo", "zoo_importers", "zoo_plugins")
    folders = (
        f"{top}{os.sep}" for name in zoos for top in getattr(sys.modules.get(name), "__path__", ())
    )
    return not (is_pythons or parts & _INSTALLED or file.startswith(tuple(folders)))


def placed_cause(error: BaseException) -> str:
    """With the last line of the user's code that ran."""
    frames = [one for one in traceback.extract_tb(error.__traceback__) if is_users(one.filename)]
    frames = [
        one for one in frames if one.name != "<lambda>" and "eval_with_key" not in one.filename
    ]
    if not frames:
        return cause_of(error)
    file = os.path.basename(frames[-1].filename)  # noqa: PTH119
    # Code that was copied to a worker has lost its file.
    place = f"`{frames[-1].name}`" if file.startswith("<") else file
    return f"{cause_of(error)} ({place}, line {frames[-1].lineno})"


class Wrapper(torch.nn.Module):  # type: ignore[misc]
    """Stands for one that only compiles or spreads the module inside it, and keeps its hooks."""

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        return next(self.children())(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_"):
                raise
            return getattr(next(self.children()), name)


def plain_form(module: Any) -> tuple[type, dict[str, Any]]:
    """Its class and attributes, without `torch.compile` and `DataParallel`."""
    attributes = {k: v for k, v in vars(module).items() if k != "_compiled_call_impl"}
    wrappers = ("OptimizedModule", "DataParallel", "DistributedDataParallel")
    if type(module).__name__ not in wrappers or not type(module).__module__.startswith("torch."):
        return type(module), attributes
    return Wrapper, {k: attributes.get(k, usual) for k, usual in vars(Wrapper()).items()}


def become(module: Any, form: tuple[type, dict[str, Any]]) -> None:
    if type(module) is not form[0]:
        object.__setattr__(module, "__class__", form[0])
    object.__setattr__(module, "__dict__", form[1])


@contextmanager
def on_copies(module: Any, *, of_weights: bool = False) -> Iterator[None]:
    """In the block, each submodule has copies of its attributes, buffers and hook tables."""
    found = [(one, (type(one), vars(one))) for one in module.modules()]
    copies: dict[int, Any] = {}
    try:
        for one, (kind, attributes) in [(one, plain_form(one)) for one, _ in found]:
            become(one, (kind, {k: _copied(v, copies, of_weights) for k, v in attributes.items()}))
        yield
    finally:
        for one, form in found:
            become(one, form)


def _copied(value: Any, copies: dict[int, Any], of_weights: bool) -> Any:
    if id(value) in copies:
        return copies[id(value)]
    kind = type(value)
    if isinstance(value, torch.nn.Parameter):
        twin = copy.deepcopy(value) if of_weights else value
    elif isinstance(value, torch.Tensor):
        twin = value.detach().clone()
    elif kind in (np.ndarray, set, torch.Generator):
        twin = copy.copy(value)
    elif kind in (dict, OrderedDict, defaultdict, list, deque):
        copies[id(value)] = twin = copy.copy(value)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            twin[key] = _copied(item, copies, of_weights)
    elif _is_record(value):
        copies[id(value)] = twin = (
            SimpleNamespace() if kind is SimpleNamespace else object.__new__(kind)
        )
        vars(twin).update({k: _copied(v, copies, of_weights) for k, v in vars(value).items()})
    else:
        return value
    copies[id(value)] = twin
    return twin


def _is_record(value: Any) -> bool:
    """A plain object of the user's, all of which is in its attributes."""
    kind: Any = type(value)
    if kind.__new__ is not object.__new__ or isinstance(value, torch.nn.Module):
        return kind is SimpleNamespace
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    is_plain = not (hasattr(kind, "__slots__") or hasattr(kind, "__del__"))
    return is_plain and hasattr(value, "__dict__") and is_users(file)


@contextmanager
def inference() -> Iterator[None]:
    """Eager, without gradients, from one seed, and with every generator put back afterwards."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
        stack.enter_context(torch.random.fork_rng(devices=devices))
        torch.default_generator.manual_seed(0)
        # The fast path of attention zeroes padded tokens, which the module's own code does not.
        stack.callback(
            torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled()
        )
        torch.backends.mha.set_fastpath_enabled(False)
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(torch.no_grad())
        yield


def parameters_of(module: Any) -> list[inspect.Parameter]:
    while plain_form(module)[0] is Wrapper:
        module = next(module.children())
    return list(inspect.signature(module.forward).parameters.values())


def by_name(module: Any, example: Any) -> tuple[dict[str, Tree], int]:
    """An example's arguments, and how many of them go by their place."""
    if isinstance(example, Mapping):
        return _as_tree(example, "", "takes"), 0
    given = tuple(example) if type(example) in (tuple, list) else (example,)
    names = [one.name for one in parameters_of(module) if one.kind in _BY_PLACE]
    names += [f"input_{at}" for at in range(len(names), len(given))]
    return _as_tree(dict(zip(names, given, strict=False)), "", "takes"), len(given)


def called(module: Any, arguments: Mapping[str, Tree], by_place: int) -> Tree:
    """Its result, in tuples, lists and dicts."""
    pairs = list(arguments.items())
    result = module(*(value for _, value in pairs[:by_place]), **dict(pairs[by_place:]))
    return _as_tree(result, "output", "returns")


def _as_tree(value: Any, name: str, verb: str) -> Any:
    if isinstance(value, Mapping):
        value = dict(value)
    elif verb == "returns" and dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if (parts := branches(value)) is not None:
        return rebuilt(value, [_as_tree(v, below(name, key), verb) for key, v in parts.items()])
    is_setting = verb == "takes" and not any(
        torch.is_tensor(leaf) for _, leaf in leaves(dict(getattr(value, "__dict__", {})))
    )
    is_plain = isinstance(
        value,
        torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool | int | float | str | None,
    )
    if not (is_plain or is_setting) or isinstance(value, np.ndarray):
        raise ZooError(
            f"the module {verb} {name} as a {type(value).__name__}, which a graph has no form for",
            f"wrap it in a module that {verb} tensors, or tuples, lists and dicts of them",
        )
    return value


def are_close(found: Tree, expected: Tree, looseness: float = 1) -> bool:
    """Whether two results have the same numbers, but for the order of their sums."""
    ours, theirs = (
        [torch.as_tensor(leaf) for _, leaf in leaves(tree) if not isinstance(leaf, str | None)]
        for tree in (found, expected)
    )
    if [one.shape for one in ours] != [one.shape for one in theirs]:
        return False
    for one, other in zip(ours, theirs, strict=True):
        noise = (
            looseness * max(1e-5, 4 * torch.finfo(other.dtype).eps)
            if other.is_floating_point()
            else 0
        )
        scale = other.nan_to_num(0, 0, 0).abs().max().item() if noise and other.numel() else 0
        if not torch.allclose(one.to(other.dtype), other, noise, noise * scale, equal_nan=True):
            return False
    return True
