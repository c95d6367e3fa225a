"""The ML Program under construction: its operations, constants and number types."""

import itertools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from zoo_coreml.library import coremltools

mil = coremltools().converters.mil.mil

Array = np.ndarray[Any, Any]
Value = Any
"""An array, where no input changes it, and otherwise a variable of the program."""

HIGHEST_RANK = 5
LARGEST_MASK = 30_000.0
"""What stands for minus infinity in float16. Two such masks and a score still add up."""

_OVERFLOW = 60_000.0
_FEWEST_QUANTIZED = 2048
_TYPE_NAMES = {"float16": "fp16", "float32": "fp32", "int32": "int32", "bool": "bool"}


class Unsupported(Exception):
    """What about one node Core ML cannot express."""


def is_constant(value: Value) -> bool:
    return isinstance(value, np.ndarray | np.generic)


def is_fixed(size: Any) -> bool:
    return not mil.types.symbolic.is_symbolic(size)


def dtype_of(value: Value) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(
        value.dtype if is_constant(value) else mil.types.nptype_from_builtin(value.dtype)
    )
    return dtype


def is_float(value: Value) -> bool:
    return "float" in dtype_of(value).name


class Program:
    """Adds operations to the open function. Floats are brought to `float_type` on the way in."""

    def __init__(self, precision: str, *, quantize: bool) -> None:
        self.float_type = precision
        self._finite_masks, self._quantize = precision == "float16", quantize
        self._numbers = itertools.count()
        self._casts: dict[tuple[str, str], Value] = {}
        # Each entry holds on to its array, so that no other comes to lie at that address.
        self._constants: dict[Hashable, tuple[Array, Value]] = {}

    def emit(self, operation: str, /, **arguments: Any) -> Value:
        prepared = {key: self._argument(value) for key, value in arguments.items()}
        result = self._add(operation, **prepared)
        for each in result if isinstance(result, list | tuple) else [result]:
            if each.rank > HIGHEST_RANK:
                raise Unsupported(f"a result of more than {HIGHEST_RANK} axes")
        return result

    def cast(self, value: Value, dtype: str) -> Value:
        if is_constant(value):
            return np.asarray(value).astype(dtype)
        if dtype_of(value).name == dtype:
            return value
        if (key := (value.name, dtype)) not in self._casts:
            self._casts[key] = self._add("cast", x=value, dtype=_TYPE_NAMES[dtype])
        return self._casts[key]

    def loop(
        self, holds: Callable[..., Value], step: Callable[..., Value], start: tuple[Value, ...]
    ) -> Value:
        """The values after `step` has been applied to them for as long as `holds`."""

        def in_a_block(build: Callable[..., Value]) -> Callable[..., Value]:
            def built(*carried: Value) -> Value:
                # What a block makes cannot be used outside it.
                outside = dict(self._casts), dict(self._constants)
                try:
                    return build(*carried)
                finally:
                    self._casts, self._constants = outside

            return built

        # A block's inputs are named after these, so each needs a name of its own.
        start = tuple(self.emit("identity", x=value) for value in start)
        return self.emit(
            "while_loop", _cond=in_a_block(holds), _body=in_a_block(step), loop_vars=start
        )

    def named(self, value: Value, dtype: str, name: str) -> Value:
        """An output of the program."""
        value = self.cast(value, dtype)
        return mil.Builder.identity(x=value, name=name)

    def weight(self, array: Array) -> Value:
        """A matrix, kernel or table with its channels first, which may be stored in 8 bits."""
        if not (self._quantize and is_float(array) and array.ndim > 1):
            return self._constant(array)
        return self._constant(array, quantize=array.size >= _FEWEST_QUANTIZED)

    def _add(self, operation: str, **arguments: Any) -> Value:
        name = f"zoo_{operation}_{next(self._numbers)}"
        return getattr(mil.Builder, operation)(name=name, **arguments)

    def _argument(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._argument, value))
        if isinstance(value, float) or is_constant(value):
            return self._constant(np.asarray(value))
        if isinstance(value, mil.Var) and is_float(value):
            return self.cast(value, self.float_type)
        return value

    def _constant(self, array: Array, *, quantize: bool = False) -> Value:
        """Tied weights are views of one array, and are written once."""
        key = (
            array.ctypes.data,
            array.shape,
            array.strides,
            array.dtype,
            self.float_type,
            quantize,
        )
        if key not in self._constants:
            if quantize:
                variable = self._quantized(array)
            else:
                stored = self._stored(array)
                variable = self._add("const", val=stored if stored.ndim else stored[()])
            self._constants[key] = array, variable
        return self._constants[key][1]

    def _stored(self, array: Array) -> Array:
        if array.dtype.kind in "iu":
            limits = np.iinfo(np.int32)
            return np.asarray(array.astype(np.int64).clip(limits.min, limits.max), np.int32)
        if array.dtype.kind == "b":
            return array
        if not is_float(array):
            raise Unsupported(f"values of the type {array.dtype.name}")
        if self._finite_masks:
            array = _without_overflow(array)
        stored = array.astype(self.float_type, order="C", copy=False)
        if array.size == 1 and array.item() and not stored.item():
            # An epsilon that is rounded to zero no longer guards its division.
            return np.asarray(
                np.sign(array) * np.finfo(stored.dtype).smallest_subnormal, stored.dtype
            )
        return stored

    def _quantized(self, array: Array) -> Value:
        """Symmetric, with one scale for each channel."""
        rows = array.reshape(len(array), -1)
        largest = np.maximum(rows.max(axis=1), -rows.min(axis=1)).astype(np.float32)
        scale = np.maximum(largest / 127, np.finfo(np.float16).smallest_subnormal)
        scale = scale.astype(self.float_type)
        steps = np.divide(rows, scale[:, None], dtype=np.float32)
        steps.round(out=steps).clip(-127, 127, out=steps)
        return self._add(
            "constexpr_affine_dequantize",
            quantized_data=steps.astype(np.int8, order="C").reshape(array.shape),
            zero_point=np.zeros(len(array), np.int8),
            scale=scale,
            axis=0,
        )


def _without_overflow(array: Array) -> Array:
    """A mask's huge number becomes one that float16 holds. Weights of that size are refused."""
    if not array.size or not max(float(array.max()), -float(array.min())) > _OVERFLOW:
        return array
    huge = np.abs(array) > _OVERFLOW
    if len(np.unique(array[huge])) > 2:
        raise Unsupported("weights too large for float16; try coreml:precision=float32")
    return np.where(huge, np.sign(array) * LARGEST_MASK, array)
