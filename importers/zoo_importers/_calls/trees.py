"""Nested tuples, lists and dicts, and the names that their leaves have in the graph."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

Tree = Any
Shape = tuple[int | str, ...]

NUMBER_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float32}


@dataclass(frozen=True)
class Slot:
    """A leaf that is an input or output of the graph. Any other leaf is a constant."""

    name: str
    dtype: Any
    shape: Shape = ()
    is_number: bool = False
    """The module has a Python number here, and the graph a tensor without axes."""
    is_sequence: bool = False
    """The module has a list of varying length here, and the graph an ONNX sequence."""


def branches(tree: Tree) -> dict[Any, Tree] | None:
    """None for a leaf."""
    if isinstance(tree, dict):
        return tree
    if isinstance(tree, tuple | list):
        return dict(zip(getattr(tree, "_fields", range(len(tree))), tree, strict=True))
    return None


def below(name: str, key: object) -> str:
    return f"{name}.{key}" if name else str(key)


def mapped(tree: Tree, change: Callable[[str, Any], Any], name: str = "") -> Tree:
    """The same structure, with each leaf replaced by `change(its name, leaf)`."""
    if (parts := branches(tree)) is None:
        return change(name, tree)
    return rebuilt(tree, [mapped(part, change, below(name, key)) for key, part in parts.items()])


def rebuilt(like: Tree, parts: list[Tree]) -> Tree:
    if isinstance(like, dict):
        return dict(zip(like, parts, strict=True))
    if hasattr(like, "_fields"):
        return like._make(parts)
    return tuple(parts) if isinstance(like, tuple) else parts


def leaves(tree: Tree, name: str = "") -> Iterator[tuple[str, Any]]:
    if (parts := branches(tree)) is None:
        yield name, tree
    for key, part in (parts or {}).items():
        yield from leaves(part, below(name, key))


def slots(tree: Tree) -> list[Slot]:
    return [leaf for _, leaf in leaves(tree) if isinstance(leaf, Slot)]


def with_slots(tree: Tree, change: Callable[[Slot], Any]) -> Tree:
    return mapped(tree, lambda _, leaf: change(leaf) if isinstance(leaf, Slot) else leaf)


def slot_for(name: str, value: Any) -> Any:
    """The slot that a tensor or number fits. Anything else stays as it is."""
    if isinstance(value, torch.Tensor):
        return Slot(name, value.dtype, tuple(value.shape))
    if type(value) in NUMBER_TYPES:
        return Slot(name, NUMBER_TYPES[type(value)], is_number=True)
    return value


def filled(template: Tree, tensors: Mapping[str, Any]) -> Tree:
    """What the module takes. The tensors are copies, since it may write to them."""
    return with_slots(
        template,
        lambda slot: tensors[slot.name].item() if slot.is_number else tensors[slot.name].clone(),
    )


def picked(template: Tree, value: Tree) -> dict[str, Any]:
    """The tensors that `value` has at the slots of `template`."""
    if isinstance(template, Slot):
        is_number = template.is_number
        return {template.name: torch.tensor(value, dtype=template.dtype) if is_number else value}
    if (expected := branches(template)) is None:
        return {}
    parts = branches(value) or {}
    if len(parts) != len(expected):
        raise ValueError(f"it gives {len(parts)} values where it gave {len(expected)} before")
    found = [parts[key] for key in expected] if isinstance(value, dict) else parts.values()
    pairs = zip(expected.values(), found, strict=True)
    return {name: tensor for pair in pairs for name, tensor in picked(*pair).items()}
