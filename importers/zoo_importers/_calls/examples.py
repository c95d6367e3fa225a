"""Finding inputs that the module takes, and which of their sizes may change."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice, product
from typing import TypeVar

import torch

from zoo.plugin import TensorInfo, UsageError, ZooError
from zoo_importers._calls.failures import cause_of
from zoo_importers._calls.runner import Example, Runner
from zoo_importers._calls.trees import Shape, Slot, Tree, leaves, slots, with_slots

Axis = tuple[str, int]
T = TypeVar("T")

MAX_ELEMENTS = 2**28
_USUAL_SIZES = (12, 3, 32, 64, 128, 224, 256, 512, 1024, 16000, 1)
_MOST_GUESSED_ELEMENTS = 2**22
_MOST_TRIES = 24
_DIMS_BY_RANK = {4: {2: "height", 3: "width"}, 5: {2: "depth", 3: "height", 4: "width"}}


def declared_slot(info: TensorInfo) -> Slot:
    dtype = getattr(torch, info.dtype, None)
    if not isinstance(dtype, torch.dtype) or info.shape is None:
        raise UsageError(
            f"--input {info.name} needs one of torch's types, and a shape",
            f"write it like {info.name}=float32[batch,3,224,224]",
        )
    dims = (unnamed(info.name, axis) if dim is None else dim for axis, dim in enumerate(info.shape))
    return Slot(info.name, dtype, tuple(dims))


def check_names(declared: Mapping[str, Slot], arguments: Tree, others: list[str]) -> None:
    names = [slot.name for slot in slots(arguments)]
    for name in declared:
        if name not in names and not name.startswith("state."):
            unused = [one for one in others if not slots(arguments[one])]
            raise UsageError(
                f"the model has no input called {name}",
                f"its inputs are {', '.join([*names, *unused])}",
            )


def unnamed(name: str, axis: int) -> str:
    return f"{name.replace('.', '_')}_dim{axis}"


def dim_name(slot: Slot, axis: int, taken: Mapping[str, object]) -> str:
    """The usual name for an axis in this place, unless another dimension has it."""
    usual = _DIMS_BY_RANK.get(len(slot.shape), {}).get(axis)
    if axis == 0:
        usual = "batch"
    elif axis == 1 and len(slot.shape) == (3 if slot.dtype.is_floating_point else 2):
        usual = "sequence"
    return unnamed(slot.name, axis) if usual is None or usual in taken else usual


def working_example(
    runner: Runner, start: Example, numbers: Mapping[str, Sequence[float]], file: str
) -> Example:
    """Give sizes to the dimensions that have none, and each of `numbers` one of its values."""
    inputs = slots(start.arguments)
    free = [dim for slot in inputs for dim in slot.shape if isinstance(dim, str)]
    batches = {slot.shape[0] for slot in inputs if len(slot.shape) > 1}
    batches |= {dim for dim in free if "batch" in dim}
    free = [dim for dim in dict.fromkeys(free) if dim not in start.sizes]
    guesses = [
        {dim: batch if dim in batches else size for dim in free}
        for batch, size in chain(product((2, 1), _USUAL_SIZES), [(12, 12)])
    ]
    guesses += [dict.fromkeys(free, size) for size in _USUAL_SIZES]
    whole = {slot.name: 0 for slot in inputs if not slot.dtype.is_floating_point}
    choices = islice(product(*numbers.values()), _MOST_TRIES)
    settings = [dict(zip(numbers, choice, strict=True)) for choice in choices]
    causes: list[str] = []
    tried: list[Example] = []
    for others, setting, guess in product(({}, whole), settings, guesses):
        example = replace(start, sizes={**start.sizes, **guess}, fills={**others, **setting})
        largest = max((math.prod(example.shape(slot)) for slot in inputs), default=0)
        if example in tried or largest > (_MOST_GUESSED_ELEMENTS if tried else MAX_ELEMENTS):
            continue
        tried.append(example)
        try:
            runner.run(example.values())
        except Exception as error:
            causes.append(cause_of(error))
        else:
            return example
    shown = " ".join(f"{slot.name}={described(slot)}" for slot in inputs)
    raise ZooError(
        f"{file} does not run on {shown or 'no inputs'}: "
        f"{causes[0] if causes else f'an input has over {MAX_ELEMENTS:,} values'}",
        "give the types and shapes that it takes with --input, and numbers for the sizes that it "
        "needs exactly",
    )


def described(slot: Slot) -> str:
    return f"{str(slot.dtype).removeprefix('torch.')}[{','.join(map(str, slot.shape))}]"


def at_other_sizes(example: Example, run: Callable[[Example], T]) -> list[tuple[Example, T]]:
    """What `run` gives at up to two other sizes of each dimension, of those that it takes."""
    results = []
    for dim, size in example.sizes.items():
        taken: list[tuple[Example, T]] = []
        for other in dict.fromkeys((size + 1, size // 2 or 3, size * 2)):
            if len(taken) < 2:
                changed = replace(example, sizes={**example.sizes, dim: other})
                with suppress(Exception):
                    taken.append((changed, run(changed)))
        results += taken
    return results


def observed_dim(sizes: Sequence[tuple[Example, int]]) -> int | str | None:
    """The size that an axis had in every run, or else the dimension that it followed."""
    first, size = sizes[0]
    if all(other == size for _, other in sizes):
        return size
    return next((dim for dim in first.sizes if all(at.sizes[dim] == n for at, n in sizes)), None)


def with_free_dimensions(runner: Runner, traced: Example, *, is_trace: bool = True) -> Example:
    """Name the axes whose size may change. Those that change together share one."""
    inputs = {slot.name: slot for slot in slots(traced.arguments)}
    probe = _Probe(runner, traced, is_trace)
    by_size: dict[int | str, list[Axis]] = {}
    for slot in inputs.values():
        for axis, dim in enumerate(slot.shape):
            by_size.setdefault(dim, []).append((slot.name, axis))
    groups = [group for size, axes in by_size.items() for group in probe.groups(axes, int(size))]
    sizes: dict[str, int] = {}
    names: dict[Axis, int | str] = {}
    for group in sorted(groups, key=lambda group: list(inputs).index(group[0][0])):
        slot, axis = inputs[group[0][0]], group[0][1]
        dim = dim_name(slot, axis, sizes)
        sizes[dim] = int(slot.shape[axis])
        names |= dict.fromkeys(group, dim)
    return replace(traced, arguments=_reshaped(traced.arguments, names), sizes=sizes)


def with_declared(example: Example, declared: Mapping[str, Slot]) -> Example:
    """Apply `--input`. What it says of a dimension holds for every input that shares it."""
    renamed: dict[int | str, int | str] = {}
    sizes = dict(example.sizes)
    for slot in slots(example.arguments):
        if (given := declared.get(slot.name)) and len(given.shape) == len(slot.shape):
            for old, new, size in zip(slot.shape, given.shape, example.shape(slot), strict=True):
                if isinstance(old, str):
                    renamed.setdefault(old, new)
                if isinstance(new, str):
                    sizes[new] = size

    def changed(slot: Slot) -> Slot:
        shape: Shape = tuple(renamed.get(dim, dim) for dim in slot.shape)
        return declared.get(slot.name, replace(slot, shape=shape))

    arguments = with_slots(example.arguments, changed)
    used = {dim for slot in slots(arguments) for dim in slot.shape}
    sizes = {dim: size for dim, size in sizes.items() if dim in used}
    return Example(arguments, sizes, given=example.given)


class _Probe:
    """Runs a module with some axes at another size."""

    def __init__(self, runner: Runner, traced: Example, is_trace: bool) -> None:
        self._runner, self._traced, self._is_trace = runner, traced, is_trace
        self._shapes = self._output_shapes(traced)

    def groups(self, axes: list[Axis], size: int) -> Iterator[list[Axis]]:
        while group := next((some for some in _subsets(axes) if self._is_free(some, size)), None):
            axes = [axis for axis in axes if axis not in group]
            # An axis of size 1 changes alone by broadcasting, which nobody means.
            may_part = len(group) > 1 and size > 1 + self._is_trace
            if may_part and all(self._is_free([one], size) for one in group):
                yield from ([one] for one in group)
            else:
                yield group

    def _is_free(self, axes: list[Axis], size: int) -> bool:
        # Smaller where it can be: a loop that tracing unrolled ignores what is added to its input.
        others = [size // 2, size - 32, size - 1] if size > 3 else [size - 1 or 2]
        if not self._is_trace:
            others = [size + 1, size * 2, *(other for other in others if other > 1)]
        for other in dict.fromkeys(other for other in others if other > 0):
            arguments = _reshaped(self._traced.arguments, dict.fromkeys(axes, other))
            try:
                shapes = self._output_shapes(replace(self._traced, arguments=arguments))
            except Exception:
                continue
            return not (self._is_trace and self._is_baked(shapes, axes[0][1], size))
        return False

    def _is_baked(self, shapes: list[Shape], axis: int, size: int) -> bool:
        """Whether the outputs keep the traced size, as those of `x.view(2, -1)` do."""
        pairs = zip(self._shapes, shapes, strict=True)
        alike = [(old, new) for old, new in pairs if old[axis : axis + 1] == (size,)]
        kept = [new[axis : axis + 1] == (size,) and (axis == 0 or old != new) for old, new in alike]
        return bool(kept) and all(kept)

    def _output_shapes(self, example: Example) -> list[Shape]:
        result, _ = self._runner.run(example.values())
        return [tuple(leaf.shape) for _, leaf in leaves(result) if torch.is_tensor(leaf)]


def _subsets(axes: list[Axis]) -> list[list[Axis]]:
    """The likeliest first: the same axis of every input, any one axis of each, and then all."""
    places = dict.fromkeys(place for _, place in axes)
    same_place = [[axis for axis in axes if axis[1] == place] for place in places]
    names = dict.fromkeys(name for name, _ in axes)
    options = [[*(axis for axis in axes if axis[0] == name), None] for name in names]
    chosen = [[axis for axis in one if axis] for one in islice(product(*options), _MOST_TRIES)]
    everywhere = [subset for subset in same_place if len(subset) == len(names)]
    ordered = [*everywhere, *sorted([*same_place, *chosen], key=len, reverse=True), axes]
    return [list(subset) for subset in dict.fromkeys(map(tuple, ordered)) if subset]


def _reshaped(arguments: Tree, dims: Mapping[Axis, int | str]) -> Tree:
    def changed(slot: Slot) -> Slot:
        shape = (dims.get((slot.name, axis), dim) for axis, dim in enumerate(slot.shape))
        return replace(slot, shape=tuple(shape))

    return with_slots(arguments, changed)
