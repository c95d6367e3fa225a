"""The named inputs and outputs of the graph, and where each is in a call of the module."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch

from zoo.plugin import ZooError
from zoo_importers._calls.examples import at_other_sizes, observed_dim
from zoo_importers._calls.runner import Example, Runner
from zoo_importers._calls.state import StateSignature, state_signature
from zoo_importers._calls.trees import (
    Slot,
    Tree,
    below,
    branches,
    leaves,
    picked,
    rebuilt,
    slot_for,
    slots,
)

Observed = list[int | str | None]


@dataclass(frozen=True)
class Signature:
    example: Example
    result: Tree
    state: StateSignature
    observed_shapes: dict[str, Observed]
    """Of the outputs, as far as a few runs show them."""

    @property
    def inputs(self) -> list[Slot]:
        return slots([self.example.arguments, self.state.inputs])

    @property
    def outputs(self) -> list[Slot]:
        return slots([self.result, self.state.outputs])

    def tensors(self) -> dict[str, Any]:
        return self.example.tensors() | self.state.later


def find_signature(runner: Runner, example: Example, file: str) -> Signature:
    runs = _runs(runner, example)
    results = [result for _, result in runs]
    state = state_signature(runner, example, file)
    taken = {slot.name for slot in slots([example.arguments, state.inputs, state.outputs])}
    has_names = isinstance(results[0], dict) or hasattr(results[0], "_fields")
    root = "" if has_names else "output"
    while taken & {name for name, _ in leaves(results[0], root)}:
        root = f"{root}_" if root else "output"
    result = _template(results, root, file)
    shapes = _observed(result, runs) | {
        slot.name: [None if dim in state.sizes else dim for dim in slot.shape]
        for slot in slots(state.outputs)
    }
    signature = Signature(example, result, state, shapes)
    if not signature.outputs:
        raise ZooError(f"{file} returns no tensor or number", "let `forward` return its result")
    names = [slot.name for slot in (*signature.inputs, *signature.outputs)]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ZooError(
            f"two inputs or outputs of {file} would be called {twice}",
            "rename that argument or key, and save the model again",
        )
    return signature


def _runs(runner: Runner, example: Example) -> list[tuple[Example, Tree]]:
    """Shapes and lengths may follow the sizes, the values or the numbers that go in."""
    runs = [(example, runner.run(example.values())[0])]
    larger = {name: value + 1 for name, value in example.fills.items()}
    for other, scale in ((example, -10), (replace(example, fills=larger), 10)):
        with suppress(Exception):
            runs.append((other, runner.run(other.values(scale))[0]))
    return runs + at_other_sizes(example, lambda other: runner.run(other.values())[0])


def _observed(result: Tree, runs: Sequence[tuple[Example, Tree]]) -> dict[str, Observed]:
    outputs = [(at, picked(result, value)) for at, value in runs]
    observed = {}
    for slot in slots(result):
        if not slot.is_sequence:
            shapes = [(at, tensors[slot.name].shape) for at, tensors in outputs]
            if all(len(shape) == len(slot.shape) for _, shape in shapes):
                axes = ([(at, one[axis]) for at, one in shapes] for axis in range(len(slot.shape)))
                observed[slot.name] = [observed_dim(sizes) for sizes in axes]
    return observed


def _template(results: Sequence[Tree], name: str, file: str) -> Tree:
    first = results[0]
    if (parts := branches(first)) is None:
        if any(torch.is_tensor(other) != torch.is_tensor(first) for other in results):
            raise _unsteady(name, file)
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
    raise _unsteady(name, file)


def _unsteady(name: str, file: str) -> ZooError:
    return ZooError(
        f"what {file} returns as {name or 'its result'} has a structure that depends on the input",
        "return the same keys and types every time, and save the model again",
    )
