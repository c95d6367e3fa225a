"""Calling the real module, with its state handed in and read back."""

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
            return tensor * scale if slot.dtype.is_floating_point else tensor
        # One is valid as an index, a length, a count and a mask.
        if slot.name in self.fills or not slot.dtype.is_floating_point:
            return torch.full(shape, self.fills.get(slot.name, 1), dtype=slot.dtype)
        random = torch.Generator().manual_seed(zlib.crc32(slot.name.encode()))
        return ((torch.rand(shape, generator=random) * 0.9 + 0.1) * scale).to(slot.dtype)


def attribute(owner: Any, path: str) -> Any:
    """A script's own attribute, even one that is called like one of torch's, such as `_c`."""
    for name in filter(None, path.split(".")):
        is_script = isinstance(owner, torch.ScriptObject)
        owner = owner.getattr(name) if is_script else getattr(owner, name)
    return owner


def _copied(tree: Tree) -> Tree:
    return mapped(tree, lambda _, leaf: leaf.detach().clone() if torch.is_tensor(leaf) else leaf)
