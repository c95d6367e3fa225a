"""A module as a source of graphs: its inputs, its state, and the graph for all its sizes."""

import inspect
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from typing import Any

import onnx_ir as ir
import torch

from zoo.plugin import Conversion, DimRange, TensorInfo, UsageError, ValueRange, ZooError, note
from zoo_importers._calls.examples import (
    check_names,
    described,
    with_declared,
    with_free_dimensions,
    working_example,
)
from zoo_importers._calls.original import to_numpy
from zoo_importers._calls.program import Program
from zoo_importers._calls.runner import Example, Runner, State, holds_lengths
from zoo_importers._calls.signature import Signature
from zoo_importers._calls.trees import Slot, Tree, filled, leaves, mapped, slots
from zoo_importers._torch.routes import Route
from zoo_importers.module.branches import joined
from zoo_importers.module.calling import (
    are_close,
    become,
    called,
    inference,
    on_copies,
    parameters_of,
    plain_form,
)
from zoo_importers.module.guards import as_text
from zoo_importers.module.survey import Survey
from zoo_importers.module.traces import Tracer

_SIDES = {1: ("length",), 2: ("height", "width"), 3: ("depth", "height", "width")}
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class ModuleProgram(Program):
    """`arguments` are the user's example, of which the first `by_place` go without their names."""

    def __init__(
        self,
        module: Any,
        name: str,
        inputs: Sequence[TensorInfo],
        arguments: dict[str, Tree] | None,
        by_place: int,
    ) -> None:
        self._module = _ModuleSource(module, name, arguments, by_place)
        super().__init__(self._module, name, inputs)

    def convert(self) -> Conversion:
        conversion, signature = super().convert(), self._signature
        graph = conversion.graphs["model"]
        examples = (replace(signature.example, sizes=sizes) for sizes in self._module.proofs)
        witnesses = [
            {name: to_numpy(tensor) for name, tensor in example.tensors().items()}
            for example in examples
            if not signature.state.inputs
        ]
        # Where no table bounds whole numbers, the example does. Lengths follow their axis.
        seen = {
            name: ValueRange(int(tensor.min()), int(tensor.max()))
            for name, tensor in signature.example.given.items()
            if tensor.numel() and not tensor.is_floating_point() and not tensor.is_complex()
            if not (holds_lengths(name, tensor) and len(signature.example.sizes) > 1)
        }
        graph = replace(
            graph,
            witnesses=witnesses,
            conditions=self._module.conditions,
            values=seen | dict(graph.values),
        )
        return replace(conversion, graphs={"model": replace(graph, route=Route.EXPORT.value)})


class _ModuleRunner(Runner):
    """What a call leaves in the module, but for the state, is gone before the next."""

    def run(self, arguments: dict[str, Tree], state: State | None = None) -> tuple[Tree, State]:
        with on_copies(self._module), inference():
            return super().run(arguments, state)


class _ModuleSource:
    is_exact = False

    def __init__(
        self, module: Any, name: str, arguments: dict[str, Tree] | None, by_place: int
    ) -> None:
        for part in list(module.modules()):
            become(part, plain_form(part))
        module.eval()
        self._module, self._name = module, name
        self._given, self._by_place = arguments, by_place
        self.runner: Runner = _ModuleRunner(module, self._call, ())
        self.random_operator: str | None = None
        self.dims: dict[str, DimRange] = {}
        self.values: dict[str, ValueRange] = {}
        self.conditions: list[str] = []
        self.proofs: Sequence[Mapping[str, int]] = []
        """The sizes at which the graph has to be verified."""

    def example(self, declared: dict[str, Slot]) -> Example:
        if self._given is None:
            example = Example(self._declared_arguments(declared))
        else:
            example = self._given_example(self._given, declared)
        example = working_example(self.runner, example, {}, self._name)
        if not slots(example.arguments):
            raise UsageError(f"{self._name} is given no tensor", "give an example that has one")
        self.runner = _ModuleRunner(self._module, self._call, self._state(example))
        return example

    def export(self, signature: Signature) -> ir.Model:
        tracer = Tracer(self._module, self._call, signature.example, self._name)
        survey = Survey(tracer, self.runner, signature.example)
        for dim in sorted(survey.fixed):
            why = f"the code of {self._name} loops over {dim}, or makes a plain number of it"
            if self._given is None:
                raise UsageError(f"{why}, so it cannot vary", "give it a number in --input")
            note(f"{why}, so it is fixed at {signature.example.sizes[dim]}")
        self.dims |= survey.ranges
        self.conditions = [text for text in map(as_text, survey.conditions) if text]
        self.random_operator = survey.random_operator
        branches = survey.branches()
        model = joined(branches, signature)
        doubts = [guard for _, trace in branches for guard in trace.later_guards(signature.example)]
        self.proofs = survey.proofs(doubts)
        return model

    def _call(self, arguments: dict[str, Tree]) -> Tree:
        return called(self._module, arguments, self._by_place)

    def _given_example(self, given: dict[str, Tree], declared: dict[str, Slot]) -> Example:
        tensors = {name: leaf for name, leaf in leaves(given) if torch.is_tensor(leaf)}
        if fixed := [f"{name}={leaf!r:.40}" for name, leaf in leaves(given) if name not in tensors]:
            note(f"the graph is for {', '.join(fixed)}; only a tensor becomes an input")
        arguments = mapped(
            given,
            lambda name, leaf: (
                Slot(name, leaf.dtype, tuple(leaf.shape)) if name in tensors else leaf
            ),
        )
        check_names(declared, arguments, [])
        for own in slots(arguments):
            asked = declared.get(own.name, own)
            if (asked.dtype, len(asked.shape)) != (own.dtype, len(own.shape)):
                raise UsageError(
                    f"{own.name} is {described(own)} in the example, not {described(asked)}",
                    "declare it with the example's type and axes, or leave that out",
                )
        example = Example(arguments, given=tensors)
        example = with_free_dimensions(self.runner, example, is_trace=False)
        return with_declared(self._with_shared_sizes(example), declared)

    def _with_shared_sizes(self, example: Example) -> Example:
        """Some modules put up with a mask of any length, which nobody means."""
        for first, second in combinations(slots(example.arguments), 2):
            shapes = {slot.name: slot.shape for slot in slots(example.arguments)}
            for kept, other in zip(shapes[first.name], shapes[second.name], strict=False):
                if kept == other or not (isinstance(kept, str) and isinstance(other, str)):
                    continue
                sizes = example.sizes
                if sizes.get(kept, -1) == sizes.get(other) and not self._may_differ(example, other):
                    shape = tuple(kept if dim == other else dim for dim in shapes[second.name])
                    example = with_declared(example, {second.name: replace(second, shape=shape)})
        return example

    def _may_differ(self, example: Example, dim: str) -> bool:
        if all("mask" in slot.name for slot in slots(example.arguments) if dim in slot.shape):
            return False
        tracer = Tracer(self._module, self._call, example, self._name)
        for size in (example.sizes[dim] * 2, example.sizes[dim] - 1 or 1):
            other = replace(example, sizes={**example.sizes, dim: size})
            try:
                self.runner.run(other.values())
            except Exception:
                continue
            try:
                tracer.trace(other.sizes, as_written=True)
            except ZooError:
                return False
        return True

    def _declared_arguments(self, declared: dict[str, Slot]) -> dict[str, Tree]:
        parameters = parameters_of(self._module)
        named = [one for one in parameters if one.kind not in _VARIADIC]
        needed = [one.name for one in named if one.default is one.empty]
        if not declared and len(needed) == 1 and (guess := _first_input(self._module, needed[0])):
            note(f"its input is taken to be {guess.name}={described(guess)}, by its first layer")
            declared = {guess.name: guess}
        arguments: dict[str, Tree] = _nested(
            {name: slot for name, slot in declared.items() if not name.startswith("state.")}
        )
        names = [one.name for one in named]
        unknown = [name for name in arguments if name not in names]
        if unknown and len(named) == len(parameters):
            raise UsageError(
                f"the model has no input called {unknown[0]}", f"its inputs are {', '.join(names)}"
            )
        if missing := [name for name in needed if name not in arguments] or ["x"] * (not arguments):
            flags = (f"--input {shlex.quote(f'{name}=float32[batch,SIZE]')}" for name in missing)
            raise UsageError(
                f"nothing says what {self._name} takes as {', '.join(missing)}",
                f"give an `example` in Python, or add {' '.join(flags)} with its types and sizes",
            )
        # Hooks are given only the arguments that go by their place.
        places = [one.name for one in named if one.kind != one.KEYWORD_ONLY]
        if any(one.kind == one.VAR_POSITIONAL for one in parameters):
            places += unknown
        self._by_place = next(
            (at for at, name in enumerate(places) if name not in arguments), len(places)
        )
        return {name: arguments[name] for name in places[: self._by_place]} | arguments

    def _state(self, example: Example) -> list[str]:
        """The buffers that a call changes and that bear on the result. Other memory is refused."""
        module = self._module
        before = dict(module.named_buffers())
        with on_copies(module):
            results = [self._once(example)]
            after = dict(module.named_buffers())
            changed = [path for path, old in before.items() if not _is_same(old, after.get(path))]
            for _ in range(2):
                for path in changed:
                    above, _, name = path.rpartition(".")
                    setattr(module.get_submodule(above), name, before[path].clone())
                results.append(self._once(example))
        if not all(are_close(later, results[0]) for later in results[1:]):
            raise ZooError(
                f"{self._name} gives another result each time it is called, even in eval mode",
                "keep what it remembers in a buffer, with `register_buffer`",
            )
        if changed:
            with suppress(ZooError):  # The conversion will say why.
                return Tracer(module, self._call, example, self._name).read_buffers(changed)
        return changed

    def _once(self, example: Example) -> Tree:
        with inference():
            result = self._call(filled(example.arguments, example.tensors()))
        return mapped(result, lambda _, leaf: leaf.clone() if torch.is_tensor(leaf) else leaf)


def _is_same(old: Any, new: Any) -> bool:
    """One that takes another shape is a cache, which each call may fill anew."""
    return (
        new is None
        or new.shape != old.shape
        or bool(old.isclose(new.to(old.dtype), 0, 0, True).all())
    )


def _nested(declared: Mapping[str, Any]) -> Tree:
    """`batch.image` is a key of a dict, and `pyramid.0` an item of a list."""
    groups: dict[str, dict[str, Any]] = {}
    for name, slot in declared.items():
        head, _, rest = name.partition(".")
        groups.setdefault(head, {})[rest] = slot
    tree = {head: below.get("") or _nested(below) for head, below in groups.items()}
    return (
        [tree[key] for key in sorted(tree, key=int)]
        if tree and all(map(str.isdigit, tree))
        else tree
    )


def _first_input(module: Any, name: str) -> Slot | None:
    nn = torch.nn
    for layer in module.modules():
        if isinstance(layer, nn.Embedding):
            return Slot(name, torch.int64, ("batch", "sequence"))
        if isinstance(layer, nn.Linear):
            return Slot(name, layer.weight.dtype, ("batch", layer.in_features))
        if isinstance(layer, nn.modules.conv._ConvNd):
            sides = _SIDES[len(layer.kernel_size)]
            return Slot(name, layer.weight.dtype, ("batch", layer.in_channels, *sides))
        if isinstance(layer, nn.RNNBase):
            axes = ("batch", "sequence") if layer.batch_first else ("sequence", "batch")
            return Slot(name, layer.weight_ih_l0.dtype, (*axes, layer.input_size))
    return None
