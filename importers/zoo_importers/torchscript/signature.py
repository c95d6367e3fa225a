"""The named inputs and outputs of the graph, and where each is in a call of the module."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from zoo.plugin import ZooError
from zoo_importers.torchscript.examples import neighbours
from zoo_importers.torchscript.runner import Example, Runner
from zoo_importers.torchscript.state import StateSignature, state_signature
from zoo_importers.torchscript.trees import (
    Slot,
    Tree,
    below,
    branches,
    leaves,
    rebuilt,
    slot_for,
    slots,
)


@dataclass(frozen=True)
class Signature:
    example: Example
    result: Tree
    state: StateSignature

    @property
    def inputs(self) -> list[Slot]:
        return slots([self.example.arguments, self.state.inputs])

    @property
    def outputs(self) -> list[Slot]:
        return slots([self.result, self.state.outputs])

    def tensors(self) -> dict[str, Any]:
        return self.example.tensors() | self.state.later


def find_signature(runner: Runner, example: Example, file: str) -> Signature:
    results = [runner.run(example.values())[0]]
    if _has_list(results[0]):
        results += _other_results(runner, example)
    state = state_signature(runner, example, file)
    taken = {slot.name for slot in slots([example.arguments, state.inputs, state.outputs])}
    has_names = isinstance(results[0], dict) or hasattr(results[0], "_fields")
    root = "" if has_names else "output"
    while taken & {name for name, _ in leaves(results[0], root)}:
        root = f"{root}_" if root else "output"
    signature = Signature(example, _template(results, root, file), state)
    if not signature.outputs:
        raise ZooError(f"{file} returns no tensor or number", "let `forward` return its result")
    names = [slot.name for slot in (*signature.inputs, *signature.outputs)]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ZooError(
            f"two inputs or outputs of {file} would be called {twice}",
            "rename that argument or key, and save the model again",
        )
    return signature


def _has_list(tree: Tree) -> bool:
    return isinstance(tree, list) or any(map(_has_list, (branches(tree) or {}).values()))


def _other_results(runner: Runner, example: Example) -> list[Tree]:
    """The length of a list may follow the sizes, the values or the numbers that go in."""
    larger = {name: value + 1 for name, value in example.fills.items()}
    calls = [example.values(-10), Example(example.arguments, example.sizes, larger).values(10)]
    calls += [other.values() for _, others in neighbours(example) for other in others[:2]]
    results = []
    for arguments in calls:
        with suppress(Exception):
            results.append(runner.run(arguments)[0])
    return results


def _template(results: Sequence[Tree], name: str, file: str) -> Tree:
    first = results[0]
    if (parts := branches(first)) is None:
        return slot_for(name, first)
    everyones = [branches(result) or {} for result in results]
    if all(other.keys() == parts.keys() for other in everyones):
        children = [
            _template([other[key] for other in everyones], below(name, key), file) for key in parts
        ]
        return rebuilt(first, children)
    items = [item for other in everyones for item in other.values()]
    if isinstance(first, list) and all(map(torch.is_tensor, items)):
        return Slot(name, items[0].dtype, is_sequence=True)
    raise ZooError(
        f"what {file} returns as {name or 'its result'} has a structure that depends on the input",
        "return the same keys every time, or a list of tensors, and save the model again",
    )
