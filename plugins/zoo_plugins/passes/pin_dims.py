"""Gives symbolic dimensions a fixed size."""

import onnx_ir as ir

from zoo.graph import (
    dimension_names,
    infer_shapes,
    replace_dimensions,
    shaped_values,
)
from zoo.plugin import UsageError

_LARGEST = 2**31 - 1


class PinDims(ir.passes.InPlacePass):
    def __init__(self, /, **sizes: int) -> None:
        for name, size in sizes.items():
            if type(size) is not int or not 0 <= size <= _LARGEST:
                raise UsageError(
                    f"the dimension {name} cannot have the size {size!r}",
                    f"give a whole number from 0 to {_LARGEST:,}",
                )
        self._sizes = sizes

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        if not self._sizes:
            return ir.passes.PassResult(model, modified=False)
        graph = model.graph
        free = dimension_names(*graph.inputs)
        derived = dimension_names(*graph.outputs) - free
        _check_names(self._sizes, free, derived)

        declared = {value: value.shape for value in graph.outputs}
        for value in graph.inputs:
            replace_dimensions(value, self._sizes)
        _infer_anew(model, {name: size for name, size in self._sizes.items() if name in free})
        _check_derived(declared, {n: size for n, size in self._sizes.items() if n in derived})
        return ir.passes.PassResult(model, modified=True)


def _check_names(sizes: dict[str, int], free: set[str], derived: set[str]) -> None:
    if unknown := sorted(sizes.keys() - free - derived):
        raise UsageError(
            f"the graph has no symbolic dimension called {', '.join(unknown)}",
            f"its symbolic dimensions are: {', '.join(sorted(free))}"
            if free
            else "its inputs have no symbolic dimensions, so there is nothing to pin",
        )


def _infer_anew(model: ir.Model, sizes: dict[str, int]) -> None:
    """Exporters reuse a name for sizes that differ, so a name counts only where inference fails."""
    declared = {value: value.shape for value in shaped_values(model)}
    for value in declared:
        replace_dimensions(value, dict.fromkeys(sizes))
    infer_shapes(model)
    if not all(_is_fixed(value) for value in model.graph.outputs):
        _infer_outputs_by_folding(model)
    for value, shape in declared.items():
        value.shape = _merged(value.shape, shape)
        replace_dimensions(value, sizes)


def _infer_outputs_by_folding(model: ir.Model) -> None:
    """ONNX's inference loses track of shapes that the graph computes, as transformers' do."""
    # This imports onnxscript, which takes longer than all the rest.
    from zoo_plugins.passes.fold_constants import fold

    folded = model.clone()
    if fold(folded):
        infer_shapes(folded)
    for value, twin in zip(model.graph.outputs, folded.graph.outputs, strict=True):
        value.shape = _merged(twin.shape, value.shape)


def _is_fixed(value: ir.Value) -> bool:
    is_tensor = isinstance(value.type, ir.TensorType)
    return not is_tensor or (value.shape is not None and value.shape.is_static())


def _merged(inferred: ir.Shape | None, declared: ir.Shape | None) -> ir.Shape | None:
    """The inferred sizes, and what was declared for the other dimensions."""
    if inferred is None or declared is None or len(inferred) != len(declared):
        return declared if inferred is None else inferred
    merged: ir.Shape = declared.copy()
    for axis, dim in enumerate(inferred):
        if isinstance(dim, int) or declared.is_unknown_dim(axis):
            merged[axis] = dim
    return merged


def _check_derived(declared: dict[ir.Value, ir.Shape | None], sizes: dict[str, int]) -> None:
    """A dimension that only outputs have can be confirmed, but not chosen."""
    for value, shape in declared.items():
        for before, after in zip(shape or (), value.shape or (), strict=False):
            name = None if isinstance(before, int) else before.value
            if name in sizes and after != sizes[name]:
                raise UsageError(
                    f"{name} is a dimension of the output {value.name}, and "
                    + (
                        f"comes to {after}" if isinstance(after, int) else "follows from the inputs"
                    ),
                    "pin only the dimensions of the inputs",
                )
