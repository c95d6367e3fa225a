"""One pass of `torch.export` through a module, and the sizes for which it is the module's own."""

import logging
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stderr
from dataclasses import dataclass, replace
from io import StringIO
from types import FunctionType
from typing import Any
from unittest import mock

import onnx_ir as ir
import sympy
import torch
from onnx_ir.passes import common
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.nn.modules import transformer

from zoo.plugin import ZooError, progress
from zoo_importers._calls.exported import checked_calls, name_inputs, random_operator
from zoo_importers._calls.failures import cause_of
from zoo_importers._calls.runner import Example
from zoo_importers._calls.signature import Signature
from zoo_importers._calls.trees import NUMBER_TYPES, Tree, leaves, slots, with_slots
from zoo_importers._torch.programs import program_to_onnx
from zoo_importers.module.calling import inference, on_copies, placed_cause
from zoo_importers.module.guards import Guard, holds
from zoo_importers.module.recurrent import TRANSLATIONS, padded_sequences

aten = torch.ops.aten
_PREFIX = "inner."
_AS_A_SCRIPT = "import `torch.jit.script(module)` in Python, with `inputs=` in place of `example=`"
_AXIS = re.compile(r"\[(\d+)\]\.size\(\)\[(\d+)\]$")
_NUMBERS = NUMBER_TYPES | {
    torch.SymBool: torch.bool,
    torch.SymInt: torch.int64,
    torch.SymFloat: torch.float32,
}


@dataclass(frozen=True, eq=False)
class Trace:
    program: Any
    sizes: Mapping[str, int]
    guards: tuple[Guard, ...]
    """Where they all hold, the module takes this way through its code."""
    needs: tuple[Guard, ...]
    """Those that are built into its shapes. Where another one fails, it may still be right."""
    random_operator: str | None

    def run(self, tensors: Sequence[Any]) -> Any:
        program, given = self.program, iter(tensors)
        stored = program.state_dict | program.constants
        inputs = (
            (spec.kind.name, next(given) if spec.target is None else stored[spec.target])
            for spec in program.graph_signature.input_specs
        )
        with inference():
            copies = (tensor if kind == "PARAMETER" else tensor.clone() for kind, tensor in inputs)
            return program.graph_module(*copies)

    def as_onnx(self, signature: Signature) -> ir.Model:
        with _exporting():
            program = (
                self.program.run_decompositions({}) if signature.state.inputs else self.program
            )
            state = [_PREFIX + path for path in signature.state.inputs]
            model = program_to_onnx(program, state, own_operators=TRANSLATIONS)
        name_inputs(model, signature)
        # It holds the user's paths and lines of code.
        common.ClearMetadataAndDocStringPass()(model)
        for value in list(model.graph.initializers.values()):
            if (name := str(value.name).removeprefix(_PREFIX)) not in model.graph.initializers:
                value.name = name
        return model

    def later_guards(self, example: Example) -> list[Guard]:
        """What the ONNX exporter assumed besides, as it broke operators into simpler ones."""
        guards, _ = _guards(self.program, replace(example, sizes=self.sizes))
        return [guard for guard in guards if guard not in self.guards]


class Tracer:
    def __init__(
        self, module: Any, call: Callable[[dict[str, Tree]], Tree], example: Example, name: str
    ) -> None:
        self._module, self._call, self._example, self.name = module, call, example, name

    def trace(self, sizes: Mapping[str, int], *, as_written: bool = False) -> Trace:
        """`as_written` is for code that takes `int` or `float` for more than a conversion."""
        shown = ", ".join(f"{dim}={size}" for dim, size in sizes.items())
        progress(f"following {self.name}" + (shown and f" at {shown}"))
        example = replace(self._example, sizes=sizes)
        inputs = slots(example.arguments)
        # Their values are never read, so a size that is too large to run takes no memory.
        tensors = tuple(torch.empty(example.shape(slot), dtype=slot.dtype) for slot in inputs)
        free = tuple(
            {axis: torch.export.Dim.AUTO for axis, dim in enumerate(slot.shape) if dim in sizes}
            for slot in inputs
        )
        flat = _Flat(self._module, self._call, example.arguments)
        scopes = _scopes(self._module)
        builtins = nullcontext() if as_written else _symbolic_builtins(scopes)
        sequences = padded_sequences(scopes)
        try:
            with on_copies(self._module), inference(), _exporting(), builtins, sequences:
                program = torch.export.export(flat, tensors, dynamic_shapes=(free,), strict=False)
        except GuardOnDataDependentSymNode as error:
            place = placed_cause(error).removeprefix(cause_of(error))
            raise ZooError(
                f"what {self.name} does depends on the values in a tensor{place}, and a graph "
                "would hold only one of its ways",
                f"write that choice with `torch.where` or `torch.cond`, or {_AS_A_SCRIPT}",
            ) from error
        except ZooError:
            raise
        except Exception as error:
            raise ZooError(
                f"`torch.export` cannot follow {self.name}: {placed_cause(error)}",
                f"write that part with torch's own operators, or {_AS_A_SCRIPT}",
            ) from error
        calls = checked_calls(program, self.name)
        guards, needs = _guards(program, example)
        _simplify(program)
        return Trace(program, sizes, guards, needs, random_operator(calls))

    def read_buffers(self, changed: Sequence[str]) -> list[str]:
        """All of them, unless none bears on the result, as with a count of the calls."""
        with _exporting():
            program = self.trace(self._example.sizes).program.run_decompositions({})
        listed = program.graph_signature
        outputs = zip(program.graph.output_node().args[0], listed.output_specs, strict=True)
        needed = {node for node, spec in outputs if spec.kind.name == "USER_OUTPUT"}
        for node in reversed(program.graph.nodes):
            if node in needed:
                needed |= set(node.all_input_nodes)
        read = {listed.inputs_to_buffers.get(node.name) for node in needed}
        return list(changed) if any(_PREFIX + path in read for path in changed) else []


class _Flat(torch.nn.Module):  # type: ignore[misc]
    def __init__(
        self, module: Any, call: Callable[[dict[str, Tree]], Tree], arguments: Tree
    ) -> None:
        super().__init__()
        self.inner = module
        names = [slot.name for slot in slots(arguments)]
        self._on: Callable[[Sequence[Any]], Tree] = lambda tensors: call(
            with_slots(arguments, lambda slot: tensors[names.index(slot.name)])
        )

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        results = (
            leaf for _, leaf in leaves(self._on(tensors)) if not isinstance(leaf, str | None)
        )
        return tuple(
            torch.scalar_tensor(one, dtype=_NUMBERS[type(one)]) if type(one) in _NUMBERS else one
            for one in results
        )


def _guards(program: Any, example: Example) -> tuple[tuple[Guard, ...], tuple[Guard, ...]]:
    """All that torch assumed of the sizes, which its ONNX exporter would drop."""
    inputs, sizes = slots(example.arguments), example.sizes
    dims = {dim: sympy.Symbol(dim, integer=True) for dim in sizes}
    fakes = [
        node.meta["val"] for node in program.graph.find_nodes(op="placeholder")[-len(inputs) :]
    ]
    known = fakes[0].fake_mode.shape_env
    names = {}
    for symbol, sources in known.var_to_sources.items():
        if place := _AXIS.search(sources[0].name):
            dim = inputs[int(place[1])].shape[int(place[2])]
            names[symbol] = dims[dim] if isinstance(dim, str) else sympy.Integer(dim)

    def readable(guard: Guard) -> list[Guard]:
        guard = guard.xreplace(names)
        if guard == sympy.true:
            return []
        try:
            holds(guard, sizes)
        except LookupError:  # All that is known then is that it holds at these sizes.
            about = {symbol.name for symbol in guard.free_symbols}
            return [sympy.Eq(dims[d], sizes[d]) for d in dims if d in about or about - dims.keys()]
        return [guard]

    shapes = [
        sympy.Eq(
            dims[dim], size.node.expr if isinstance(size, torch.SymInt) else size, evaluate=False
        )
        for slot, fake in zip(inputs, fakes, strict=True)
        for dim, size in zip(slot.shape, fake.shape, strict=True)
        if isinstance(dim, str)
    ]
    needs = [one for guard in shapes for one in readable(guard)]
    asserted = [one.expr for one in known.deferred_runtime_asserts.get(None, ())]
    assumed = [*(guard.expr for guard in known.guards), *asserted]
    # torch reasons as if no free size were 1, and says so in no guard.
    guards = [dims[dim] > 1 for dim, size in sizes.items() if size > 1]
    guards += [one for guard in assumed for one in readable(guard)]
    return tuple(dict.fromkeys([*guards, *needs])), tuple(needs)


def _simplify(program: Any) -> None:
    """The guards say what the assertions do, and which axes a `squeeze` drops."""
    for node in list(program.graph.nodes):
        if node.target in (aten._assert_scalar.default, aten._assert_tensor_metadata.default):
            program.graph.erase_node(node)
        elif node.target in (aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims):
            shape = node.args[0].meta["val"].shape
            asked = node.args[1] if len(node.args) > 1 else range(len(shape))
            axes = ([asked] if isinstance(asked, int) else asked) if shape else []
            ones = [axis for axis in axes if isinstance(shape[axis], int) and shape[axis] == 1]
            if len(shape) - len(ones) == node.meta["val"].ndim and not node.kwargs:
                node.target = aten.squeeze.dims if ones else aten.alias.default
                node.args = (node.args[0], ones) if ones else node.args[:1]
    program.graph_module.recompile()


@contextmanager
def _exporting() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(redirect_stderr(StringIO()))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.ERROR)
        # It compares a mask's values with a causal one's, only to choose a faster kernel.
        stack.enter_context(mock.patch.object(transformer, "_detect_is_causal_mask", _as_declared))
        yield


def _as_declared(mask: Any, is_causal: bool | None = None, size: Any = None) -> bool:
    return is_causal is True


def _length(value: Any) -> Any:
    return value.shape[0] if isinstance(value, torch.Tensor) and value.ndim else len(value)


class _Conversion(type):
    """For a stand-in of `int` or `float` that leaves a size symbolic."""

    def __call__(cls, *given: Any, **options: Any) -> Any:
        plain = cls.__mro__[1]
        if len(given) == 1 and isinstance(given[0], torch.SymInt | torch.SymFloat):
            return (torch.sym_int if plain is int else torch.sym_float)(given[0])
        return plain(*given, **options)

    def __instancecheck__(cls, value: Any) -> bool:
        symbolic = torch.SymInt if cls.__mro__[1] is int else torch.SymFloat
        return isinstance(value, cls.__mro__[1] | symbolic)


def _scopes(module: Any) -> list[dict[str, Any]]:
    """The globals of its code, where that is neither torch's nor zoo's."""
    kinds = {kind for part in module.modules() for kind in type(part).__mro__}
    own = (kind for kind in kinds if not kind.__module__.startswith("torch."))
    members = [vars(holder) for holder in (*own, *module.modules())]
    functions = (one for some in members for one in some.values() if type(one) is FunctionType)
    scopes = {id(one.__globals__): one.__globals__ for one in functions}
    others = ("torch.", "zoo_importers.", "builtins")
    return [one for one in scopes.values() if not str(one.get("__name__")).startswith(others)]


@contextmanager
def _symbolic_builtins(scopes: Sequence[dict[str, Any]]) -> Iterator[None]:
    """Python's own `len`, `int` and `float` make a plain number of a size, which fixes it."""
    stand_ins = {kind.__name__: _Conversion(kind.__name__, (kind,), {}) for kind in (int, float)}
    added = [
        (scope, name)
        for scope in scopes
        for name, stand_in in {**stand_ins, "len": _length}.items()
        if name not in scope and scope.setdefault(name, stand_in)
    ]
    try:
        yield
    finally:
        for scope, name in added:
            del scope[name]
