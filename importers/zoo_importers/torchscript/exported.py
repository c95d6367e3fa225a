"""A `.pt2`: a program from `torch.export`, with its own example inputs and ranges."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from torch.utils import _pytree as pytree
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from zoo.plugin import DimRange, UsageError, ValueRange, ZooError
from zoo_importers._calls.examples import (
    check_names,
    described,
    dim_name,
    with_declared,
    working_example,
)
from zoo_importers._calls.exported import checked_calls, name_inputs, random_operator
from zoo_importers._calls.failures import reported
from zoo_importers._calls.runner import Example, Runner
from zoo_importers._calls.signature import Signature
from zoo_importers._calls.trees import Slot, Tree, leaves, mapped, slots


class ExportedSource:
    def __init__(self, path: Path, file: str) -> None:
        self._file = file
        with warnings.catch_warnings(action="ignore"), path.open("rb") as stream:
            self._program = program = torch.export.load(stream)
            self.is_exact = not _mend_derived_sizes(program)
            calls = checked_calls(program, file)
            # Only a program without in-place operators lists the buffers that it changes.
            if any(node.target._schema.is_mutable for node in calls):
                what = f"what {file} writes in place cannot become an output"
                with reported(what, "make that tensor a buffer, and export the model again"):
                    self._program = program.run_decompositions({})
            self._module = program.module()
        listed = self._program.graph_signature
        state = [*listed.buffers_to_mutate.values(), *listed.parameters_to_mutate.values()]
        self.runner = Runner(self._module, self._call, state)
        self.random_operator = random_operator(calls)
        self.dims: dict[str, DimRange] = {}
        self.values: dict[str, ValueRange] = {}
        self._symbols: dict[str, str] = {}
        self._keywords: list[str] = []

    def example(self, declared: dict[str, Slot]) -> Example:
        sizes: dict[str, int] = {}

        def slot_of(name: str, node: Any) -> Any:
            fake = node.meta["val"]
            if not isinstance(fake, torch.Tensor | torch.SymInt):
                return fake
            if isinstance(fake, torch.SymInt):
                value = self._example_size(fake)
                self.values[name] = ValueRange(value, value)
                return Slot(name, torch.int64, is_number=True)
            slot = Slot(name, fake.dtype, (0,) * fake.ndim)
            shape = (self._dim(slot, axis, size, sizes) for axis, size in enumerate(fake.shape))
            return replace(slot, shape=tuple(shape))

        arguments = mapped(self._argument_nodes(), slot_of)
        check_names(declared, arguments, [])
        for slot in slots(arguments):
            self._narrow(slot, declared.get(slot.name, slot))
        example = with_declared(Example(arguments, sizes), declared)
        numbers = {name: [valid.low] for name, valid in self.values.items()}
        return working_example(self.runner, example, numbers, self._file)

    def export(self, signature: Signature) -> ir.Model:
        # It imports onnxscript, which an archive of the other format does not need.
        from zoo_importers._torch.programs import program_to_onnx

        model = program_to_onnx(self._program, signature.state.inputs)
        name_inputs(model, signature)
        return model

    def _call(self, arguments: dict[str, Tree]) -> Tree:
        positional = (tree for name, tree in arguments.items() if name not in self._keywords)
        return self._module(*positional, **{name: arguments[name] for name in self._keywords})

    def _argument_nodes(self) -> dict[str, Tree]:
        program = self._program
        kinds = (spec.kind.name for spec in program.graph_signature.input_specs)
        placeholders = zip(program.graph.find_nodes(op="placeholder"), kinds, strict=True)
        nodes = [node for node, kind in placeholders if kind == "USER_INPUT"]
        positional, keywords = pytree.tree_unflatten(nodes, program.call_spec.in_spec)
        self._keywords = list(keywords)
        names = program.module_call_graph[0].signature.forward_arg_names
        names = names or [f"input_{at}" for at in range(len(positional))]
        arguments: dict[str, Tree] = dict(zip(names, positional, strict=False)) | keywords
        for name, leaf in leaves(arguments):
            if not isinstance(leaf, torch.fx.Node):
                raise ZooError(
                    f"{self._file} takes {name} as a {type(leaf).__name__}",
                    "export a wrapper that takes tensors, or tuples, lists and dicts of them",
                )
        return arguments

    def _dim(self, slot: Slot, axis: int, size: Any, sizes: dict[str, int]) -> int | str:
        if isinstance(size, int) or size.node.expr.is_number:
            return int(size)
        symbol = str(size.node.expr)
        if symbol not in self._symbols:
            self._symbols[symbol] = name = dim_name(slot, axis, sizes)
            sizes[name] = self._example_size(size)
            valid = self._range_of(size)
            high = int(valid.upper) if valid.upper.is_Integer else None
            # torch reasons as if a free size were 2 or more, and runs it with 1 all the same.
            low = 1 if high is None and valid.lower <= 2 else max(1, int(valid.lower))
            self.dims[name] = DimRange(low, high)
        return self._symbols[symbol]

    def _example_size(self, size: Any) -> int:
        if size.node.hint is not None:
            return int(size.node.hint)
        return max(2, int(self._range_of(size).lower))

    def _range_of(self, size: Any) -> Any:
        ranges = self._program.range_constraints
        return ranges.get(size.node.expr) or bound_sympy(size.node.expr, ranges)

    def _narrow(self, own: Slot, given: Slot) -> None:
        """`--input` may fix or rename a dimension that the program left free."""
        fits = own.dtype == given.dtype and len(own.shape) == len(given.shape)
        pairs = list(zip(own.shape, given.shape, strict=False))
        if not fits or any(isinstance(old, int) and old != new for old, new in pairs):
            raise UsageError(
                f"{own.name} is {described(own)} in {self._file}, not {described(given)}",
                "a .pt2 keeps its shapes: export it again with `dynamic_shapes` to free a size",
            )
        for old, new in pairs:
            if isinstance(old, str) and isinstance(new, str):
                self.dims[new] = self.dims[old]


def _mend_derived_sizes(program: Any) -> bool:
    """Loading files a size such as `4*n` among the symbols, where the exporter trips over it."""
    inputs = (node.meta.get("val") for node in program.graph.find_nodes(op="placeholder"))
    sizes = [size for fake in inputs for size in getattr(fake, "shape", ())]
    nodes = [size.node for size in sizes if isinstance(size, torch.SymInt)]
    derived = [node for node in nodes if not node.expr.is_Atom]
    for node in derived:
        (symbol,), known = node.expr.free_symbols, node.shape_env
        offset, step = node.expr.subs(symbol, 0), node.expr.coeff(symbol)
        known.backed_var_to_val.setdefault(symbol, (node.hint - offset) / step)
        if (valid := known.var_to_range.pop(node.expr, None)) is not None:
            ends = ((end - offset) // step for end in (valid.lower, valid.upper))
            known.var_to_range.setdefault(symbol, ValueRanges(*ends))
    for known in {node.shape_env for node in derived}:
        for table in (known.var_to_range, known.backed_var_to_val):
            for key in [key for key in table if not key.is_Symbol]:
                del table[key]
    return bool(derived)
