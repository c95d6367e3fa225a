"""Running a saved ML Program without Core ML, and without ONNX, so that it can vouch for either.

Each operation is computed by coremltools where it does that correctly, and by `kernels` otherwise.
"""

import inspect
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zoo.plugin import Unavailable, ZooError
from zoo_coreml.inference import can_infer, infer
from zoo_coreml.kernels import KERNELS
from zoo_coreml.library import coremltools
from zoo_coreml.saved import load_function

# The interpreter does these itself. A cast is nothing but a result in its declared type.
_BUILT_IN = frozenset({"const", "cast", "cond", "while_loop"})

# The value of each of the program's variables.
Scope = MutableMapping[Any, Any]


def evaluate(package: Path, *, half: bool = False) -> "Evaluation":
    """A session that computes the package in float32.

    With `half`, each result that the program declares as float16 is rounded to it, so that what
    overflows on a device overflows here.
    """
    return Evaluation(load_function(package), half=half)


class Evaluation:
    """A loaded program. Its floats go in and come out as float32, by the features' names.

    A classifier gives its label as [batch] and its probabilities as [batch, classes].
    """

    def __init__(self, function: Any, *, half: bool) -> None:
        operations = list(_operations(function))
        if missing := sorted({op.op_type for op in operations if not _is_supported(op)}):
            raise Unavailable(f"only Core ML itself can compute {', '.join(missing)}")
        self.name = f"coremltools {coremltools().__version__}"
        if any(op.op_type in KERNELS for op in operations):
            self.name += " and numpy"
        self._function = function
        self._half = half
        self._types = coremltools().converters.mil.mil.types

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        with np.errstate(all="ignore"):
            scope = {var: self._input(var, inputs) for var in self._function.inputs.values()}
            results = self._run_block(self._function, scope)
        outputs = zip(self._function.outputs, results, strict=True)
        return {var.name: np.array(result) for var, result in outputs}

    def _input(self, var: Any, inputs: Mapping[str, Any]) -> Any:
        if var.name not in inputs:
            raise ZooError(f"the package's input {var.name!r} was not given")
        given = np.asarray(inputs[var.name])
        if not _fits(given.shape, var.shape):
            raise ZooError(f"the package takes {var.name!r} as {var.shape}, not {given.shape}")
        value = self._as_declared(given, var)
        if value.dtype.kind != "f" and not np.array_equal(value, given):
            raise ZooError(f"the values of {var.name!r} do not fit the package's {value.dtype}")
        return value

    def _run_block(self, block: Any, outer: Scope, arguments: Sequence[Any] = ()) -> list[Any]:
        own = dict(zip(block.inputs, arguments, strict=True)) if arguments else {}
        scope = ChainMap(own, outer)
        steps = [op for op in block.operations if not _is_weight(op)]
        last_reader = {var: op for op in steps for var in _reads(op)}
        last_reader.update(dict.fromkeys(block.outputs))
        for op in steps:
            own.update(zip(op.outputs, self._results(op, scope), strict=True))
            for var in (*_reads(op), *op.outputs):
                if last_reader.get(var, op) is op:
                    own.pop(var, None)
        return [self._value(var, scope) for var in block.outputs]

    def _value(self, var: Any, scope: Scope) -> Any:
        if isinstance(var, list | tuple):
            return tuple(self._value(item, scope) for item in var)
        if var in scope:
            return scope[var]
        # A weight is widened for one use at a time, so the model is never held in float32.
        weight = _weight(var)
        is_half = getattr(weight, "dtype", None) == np.float16
        return weight.astype(np.float32) if is_half else weight

    def _results(self, op: Any, scope: Scope) -> list[Any]:
        arguments = {name: self._value(var, scope) for name, var in op.inputs.items()}
        if op.op_type == "cond":
            return self._run_block(op.blocks[0 if arguments["pred"] else 1], scope)
        if op.op_type == "while_loop":
            condition, body = op.blocks
            carried = list(arguments["loop_vars"])
            while self._run_block(condition, scope, carried)[0]:
                carried = self._run_block(body, scope, carried)
            return carried
        try:
            results = _several(_compute(op, arguments))
            return [self._as_declared(*pair) for pair in zip(results, op.outputs, strict=True)]
        except NotImplementedError as error:
            raise Unavailable(f"only Core ML itself can compute {op.op_type}: {error}") from error
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise ZooError(f"{op.op_type} {op.name!r} could not be computed: {error}") from error

    def _as_declared(self, value: Any, var: Any) -> Any:
        """`value` in the type of `var`, with float16 held as float32."""
        if isinstance(value, dict) or getattr(var.op, "op_type", None) == "classify":
            return value
        if value is None:
            raise ValueError("coremltools gave no value")
        dtype = self._types.nptype_from_builtin(var.dtype)
        if dtype == np.float16:
            value = np.asarray(value, dtype) if self._half else value
            dtype = np.float32
        array = np.asarray(value).astype(dtype, copy=False)
        if not var.shape and array.size == 1:
            return array.reshape(())[()]
        if not _fits(array.shape, var.shape):
            raise ValueError(f"its shape is {array.shape}, and the program says {var.shape}")
        return array


def _compute(op: Any, arguments: Mapping[str, Any]) -> Any:
    if op.op_type == "cast":
        return arguments["x"]
    if op.op_type in KERNELS:
        return KERNELS[op.op_type](**arguments)
    return infer(op, arguments)


def _is_supported(op: Any) -> bool:
    if op.op_type in KERNELS:
        return set(op.inputs) <= set(inspect.signature(KERNELS[op.op_type]).parameters)
    return op.op_type in _BUILT_IN or can_infer(op)


def _is_weight(op: Any) -> bool:
    return bool(op.op_type == "const" or op.op_type.startswith("constexpr_"))


def _weight(var: Any) -> Any:
    """A constant, decompressed in the precision that the program stores it in."""
    op = var.op
    if op.op_type == "const":
        return var.val
    results = _several(infer(op, {name: _weight(part) for name, part in op.inputs.items()}))
    return results[op.outputs.index(var)]


def _several(results: Any) -> Sequence[Any]:
    return results if isinstance(results, tuple | list) else [results]


def _fits(shape: Sequence[int], declared: Sequence[Any]) -> bool:
    if any(str(size).startswith("*") for size in declared):  # Even the rank is left open.
        return True
    return len(shape) == len(declared) and all(
        size == fixed
        for size, fixed in zip(shape, declared, strict=True)
        if isinstance(fixed, int | np.integer)
    )


def _operations(block: Any) -> Iterator[Any]:
    for op in block.operations:
        yield op
        for inner in op.blocks:
            yield from _operations(inner)


def _reads(op: Any) -> Iterator[Any]:
    yield from op.get_flattened_inputs()
    for block in op.blocks:
        yield from block.outputs
        for inner in block.operations:
            yield from _reads(inner)
