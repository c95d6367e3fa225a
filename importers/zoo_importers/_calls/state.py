"""The inputs and outputs that stand for what a module remembers between calls."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from zoo.plugin import ValueRange, ZooError
from zoo_importers._calls.examples import at_other_sizes, observed_dim, unnamed
from zoo_importers._calls.runner import Example, Runner, State
from zoo_importers._calls.trees import (
    Slot,
    Tree,
    filled,
    leaves,
    mapped,
    picked,
    slot_for,
    slots,
    with_slots,
)

_CALLS = 3
STATE_HINT = "let `forward` take that state as an argument and return it, and save the model again"


@dataclass(frozen=True)
class StateSignature:
    inputs: State = field(default_factory=dict)
    initial: dict[str, Any] = field(default_factory=dict)
    """What to feed on the first call, by input."""
    later: dict[str, Any] = field(default_factory=dict)
    """What is fed on a later one."""
    sizes: dict[str, int] = field(default_factory=dict)
    """Of the dimensions that only the state has, in `later`."""
    values: dict[str, ValueRange] = field(default_factory=dict)

    @property
    def outputs(self) -> State:
        outputs: State = with_slots(self.inputs, lambda s: replace(s, name=f"next_{s.name}"))
        return outputs


def state_signature(runner: Runner, example: Example, file: str) -> StateSignature:
    """Watch the state over a few calls, and at other sizes of the inputs."""
    if not _agree(runner, example, None, None):
        raise ZooError(
            f"{file} keeps state in a tensor without a name: a second call gives another result. "
            "Tracing does that to a tensor that is no buffer",
            "make that tensor a buffer with `register_buffer`, and save the model again",
        )
    if not runner.initial_state:
        return StateSignature()
    history = _history(runner, example)
    for path in runner.initial_state:
        _check_steady(path, [state[path] for state in history], file)
    template = mapped(history[-1], slot_for, "state")
    seen = [picked(template, state) for state in history]
    runs = [(example, tensors) for tensors in seen]
    runs += at_other_sizes(example, lambda other: picked(template, _history(runner, other)[-1]))
    own: dict[str, int] = {}

    def dim_of(slot: Slot, axis: int) -> int | str:
        dim = observed_dim([(at, tensors[slot.name].shape[axis]) for at, tensors in runs])
        if dim is not None:
            return dim
        own[unnamed(slot.name, axis)] = int(slot.shape[axis])
        return unnamed(slot.name, axis)

    def shaped(slot: Slot) -> Slot:
        return replace(slot, shape=tuple(dim_of(slot, axis) for axis in range(len(slot.shape))))

    inputs = with_slots(template, shaped)
    initial = _initial(runner, example, inputs, file)
    values = {
        slot.name: _range_of(slot, [tensors[slot.name] for tensors in (initial, *seen)])
        for slot in slots(inputs)
        if slot.dtype != torch.bool and not slot.dtype.is_complex
    }
    return StateSignature(inputs, initial, seen[-1], own, values)


def unsupported_state(file: str, path: str, why: str) -> ZooError:
    return ZooError(f"{file} keeps state in {path}, which {why}", STATE_HINT)


def _history(runner: Runner, example: Example) -> list[State]:
    states = [runner.initial_state]
    for _ in range(_CALLS):
        states.append(runner.run(example.values(), states[-1])[1])
    return states[1:]


def _check_steady(path: str, values: Sequence[Tree], file: str) -> None:
    kinds = [[(name, slot_for(name, leaf)) for name, leaf in leaves(value)] for value in values]
    for _, leaf in kinds[-1]:
        if not isinstance(leaf, Slot):
            raise unsupported_state(file, path, "is neither a tensor nor a number")
    forms = {
        tuple((name, getattr(s, "dtype", None), len(getattr(s, "shape", ()))) for name, s in kind)
        for kind in kinds
    }
    if len(forms) > 1 or not kinds[-1]:
        raise unsupported_state(file, path, "changes its length, type or rank from call to call")


def _initial(runner: Runner, example: Example, inputs: State, file: str) -> dict[str, Any]:
    """Values that fit the inputs, and on which the module does what it does when just loaded.

    Many modules start from None or an empty tensor, and make their zeros on the first call.
    """
    saved = dict(leaves(runner.initial_state, "state"))
    start = {slot.name: _start(slot, saved.get(slot.name), example) for slot in slots(inputs)}
    made_up = [
        name
        for name, tensor in start.items()
        if saved.get(name) is None or torch.as_tensor(saved[name]).shape != tensor.shape
    ]
    if made_up and not _agree(runner, example, None, filled(inputs, start)):
        paths = ", ".join(name.removeprefix("state.") for name in made_up)
        why = "is set up by the first call, in a way that no input can stand for"
        raise unsupported_state(file, paths, why)
    return start


def _agree(runner: Runner, example: Example, *states: State | None) -> bool:
    """Whether a call from each of two states gives the same results and the same next state."""
    results = []
    try:
        for state in states:
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)
                found = leaves(runner.run(example.values(), state))
            results.append([leaf for _, leaf in found if not isinstance(leaf, str)])
        torch.testing.assert_close(*results, equal_nan=True)
    except Exception:
        return False
    return True


def _start(slot: Slot, saved: Any, example: Example) -> Any:
    shape = [dim if isinstance(dim, int) else example.sizes.get(dim) for dim in slot.shape]
    if saved is not None:
        tensor = torch.as_tensor(saved).to(slot.dtype)
        with suppress(RuntimeError):
            return tensor.expand([-1 if size is None else size for size in shape]).clone()
    return torch.zeros([size or 0 for size in shape], dtype=slot.dtype)


def _range_of(slot: Slot, tensors: Sequence[Any]) -> ValueRange:
    """Values like those that the module itself puts there."""
    seen = torch.cat([tensor.flatten().double() for tensor in tensors])
    seen = seen[seen.isfinite()]
    low, high = (seen.min().item(), seen.max().item()) if seen.numel() else (0.0, 0.0)
    if slot.dtype.is_floating_point:
        return ValueRange(low, high if high > low else low + 1)
    # A counter takes every value on its way. A remembered setting, such as a rate, does not.
    is_setting = seen.numel() > 0 and len(seen.unique()) <= high - low and not slot.shape
    return ValueRange(seen[-1].item(), seen[-1].item()) if is_setting else ValueRange(low, high)
