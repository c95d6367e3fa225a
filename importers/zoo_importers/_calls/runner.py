"""Calling the real module, with its state handed in and read back."""

import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from zoo_importers._calls.trees import Slot, Tree, filled, mapped, slots

State = dict[str, Tree]
"""By the dotted path of each attribute."""


class Runner:
    def __init__(
        self, module: Any, call: Callable[[dict[str, Tree]], Tree], state: Sequence[str]
    ) -> None:
        self._module, self._call, self._paths = module, call, state
        self.initial_state = self._state()

    def run(self, arguments: dict[str, Tree], state: State | None = None) -> tuple[Tree, State]:
        """One call, from the state that the module came in unless another is given."""
        for path, value in _copied(self.initial_state if state is None else state).items():
            above, _, name = path.rpartition(".")
            owner = attribute(self._module, above)
            if isinstance(owner, torch.ScriptObject):
                owner.setattr(name, value)
            else:
                setattr(owner, name, value)
        # The optimising executor profiles and compiles, which a few calls never repay.
        with torch.no_grad(), torch.jit.optimized_execution(False):
            return _copied(self._call(arguments)), self._state()

    def _state(self) -> State:
        found = {path: attribute(self._module, path) for path in self._paths}
        state: State = _copied(found)
        return state


@dataclass(frozen=True)
class Example:
    """Inputs that the module takes."""

    arguments: dict[str, Tree]
    sizes: Mapping[str, int] = field(default_factory=dict)
    """Of each symbolic dimension."""
    fills: Mapping[str, float] = field(default_factory=dict)
    """By input, the one value that it holds where the usual ones will not do."""
    given: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """By input, a tensor of the user's, whose values are repeated or cut to fit other sizes."""

    def shape(self, slot: Slot) -> list[int]:
        return [dim if isinstance(dim, int) else self.sizes[dim] for dim in slot.shape]

    def tensors(self, scale: float = 1) -> dict[str, Any]:
        return {slot.name: self._tensor(slot, scale) for slot in slots(self.arguments)}

    def values(self, scale: float = 1) -> dict[str, Tree]:
        values: dict[str, Tree] = filled(self.arguments, self.tensors(scale))
        return values

    def _tensor(self, slot: Slot, scale: float) -> Any:
        shape = self.shape(slot)
        tensor = self.given.get(slot.name, torch.empty(0))
        # On `torch.zeros`, graphs that differ may give one answer.
        if tensor.numel() and not (slot.dtype.is_floating_point and tensor.min() == tensor.max()):
            for axis, size in enumerate(shape):
                tensor = tensor.index_select(axis, torch.arange(size) % tensor.shape[axis])
            if holds_lengths(slot.name, tensor):
                return self._fitted_lengths(tensor, self.given[slot.name])
            return tensor * scale if slot.dtype.is_floating_point else tensor
        # One is valid as an index, a length, a count and a mask.
        if slot.name in self.fills or not slot.dtype.is_floating_point:
            return torch.full(shape, self.fills.get(slot.name, 1), dtype=slot.dtype)
        random = torch.Generator().manual_seed(zlib.crc32(slot.name.encode()))
        return ((torch.rand(shape, generator=random) * 0.9 + 0.1) * scale).to(slot.dtype)

    def _fitted_lengths(self, lengths: Any, given: Any) -> Any:
        """They follow the axis that the longest fills best, and stay sorted if they were."""
        batch = {slot.shape[0] for slot in slots(self.arguments) if len(slot.shape) == 1}
        axes = [
            (was, self.sizes[dim])
            for slot in slots(self.arguments)
            if slot.name in self.given
            for was, dim in zip(self.given[slot.name].shape, slot.shape, strict=True)
            if isinstance(dim, str) and dim not in batch and was >= given.max()
        ]
        if axes:
            was, size = min(axes)
            lengths = (lengths * size + was - 1) // was
        return lengths.sort(descending=True).values if (given.diff() <= 0).all() else lengths


def holds_lengths(name: str, tensor: Any) -> bool:
    is_named_so = re.search(r"(^|_)len(gth)?s?$", name, re.IGNORECASE) is not None
    return is_named_so and tensor.ndim == 1 and tensor.dtype in (torch.int32, torch.int64)


def attribute(owner: Any, path: str) -> Any:
    """A script's own attribute, even one that is called like one of torch's, such as `_c`."""
    for name in filter(None, path.split(".")):
        is_script = isinstance(owner, torch.ScriptObject)
        owner = owner.getattr(name) if is_script else getattr(owner, name)
    return owner


def _copied(tree: Tree) -> Tree:
    return mapped(tree, lambda _, leaf: leaf.detach().clone() if torch.is_tensor(leaf) else leaf)
