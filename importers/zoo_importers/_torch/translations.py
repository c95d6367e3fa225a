"""The rules, as a table for the exporter that converts what `torch.export` saves."""

import copy
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import onnx_ir as ir
import torch
from onnx_ir.tensor_adapters import TorchTensor, from_torch_dtype, to_torch_dtype
from onnxscript import opset18
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true
from torch.onnx._internal.exporter import _registration

from zoo_importers._torch.rules import RULES, NotConstant, Rule, apply_rule
from zoo_importers._torch.rules.indexing import by_axis, is_mask
from zoo_importers._torch.tensors import DType, Tensor, common_type, constant, joined, stacked

OPSET = 18

# This exporter has them right, in a better form or by way of other operators.
_KEPT = frozenset(
    {
        *("conv1d", "conv2d", "conv3d", "_convolution_mode"),
        *("batch_norm", "instance_norm", "rms_norm", "norm", "cdist", "bucketize", "relu"),
        *("pad", "one_hot", "max_pool1d", "max_pool2d", "max_pool3d", "avg_pool1d"),
        *("narrow", "select_scatter", "slice_scatter", "affine_grid_generator", "floordiv"),
    }
)
_OF_SIZES = {operator.floordiv: RULES["floor_divide"], operator.mod: RULES["remainder"]}


@functools.cache
def registry_with_rules() -> Any:
    registry = copy.copy(_torchs_registry())
    registry.functions = {target: list(owns) for target, owns in registry.functions.items()}
    for target, translation in translations().items():
        registry.register_op(target, translation)
    return registry


@functools.cache
def _torchs_registry() -> Any:
    # It warns of each operator of torchvision, where that is not installed.
    with mock.patch.object(_registration.logger, "disabled", True):
        return _registration.ONNXRegistry.from_torchlib(OPSET)


@functools.cache
def translations() -> dict[Any, Callable[..., Any]]:
    registry = _torchs_registry()
    rules: dict[Any, Rule] = dict(_OF_SIZES)
    for name in RULES.keys() - _KEPT:
        packet = getattr(torch.ops.aten, name)
        overloads = (getattr(packet, overload) for overload in packet.overloads())
        rules |= {one: RULES[name] for one in overloads if _is_functional(one._schema)}
    table = {target: _translation(target, rule, registry) for target, rule in rules.items()}
    aten = torch.ops.aten
    mended = {
        aten.index.Tensor: _indexing,
        **dict.fromkeys((aten.stack.default, aten.cat.default), _joining),
        aten.sort.default: _sorting,
    }
    for target, mend in mended.items():
        owns = (one.onnx_function for one in registry.get_decomps(target) if not one.is_complex)
        table[target] = mend(next(owns))
    table[aten.sort.stable] = table[aten.sort.default]
    table[aten.hstack.default] = _stacking(as_rows=False)
    table[aten.vstack.default] = _stacking(as_rows=True)
    return table | {aten.squeeze.dim: _squeeze, aten.squeeze.dims: _squeeze}


def _joining(own: Callable[..., Any]) -> Callable[..., Any]:
    """torch's own leaves tensors of several types as they are."""

    def join(tensors: Sequence[Any], *options: Any, **keywords: Any) -> Any:
        parts = [part for part in map(_Site(own).tensor, tensors) if part]
        dtype = common_type(parts)
        return own([_typed(part, dtype) for part in parts], *options, **keywords)

    return join


def _stacking(*, as_rows: bool) -> Callable[..., Any]:
    def stack(tensors: Sequence[Any]) -> Any:
        parts = [part for part in map(_Site(stack).tensor, tensors) if part]
        return stacked(parts, as_rows=as_rows).value

    return stack


def _sorting(own: Callable[..., Any]) -> Callable[..., Any]:
    """TopK takes no truth values."""

    def sort(x: Any, dim: int = -1, descending: bool = False, stable: bool = False) -> Any:
        if x.dtype != ir.DataType.BOOL:
            return own(x, dim, descending)
        keys = _typed(Tensor(_Site(own), x, torch.bool), torch.int32)
        values, places = own(keys, dim, descending)
        return opset18.Cast(values, to=ir.DataType.BOOL), places

    return sort


def _squeeze(x: Any, dim: Sequence[int]) -> Any:
    """torch passes over an axis of another length than 1, where Squeeze fails."""
    axes = ([dim] if isinstance(dim, int) else dim) if len(x.shape) else []
    if not all(isinstance(x.shape[axis], int) for axis in axes):
        raise NotImplementedError("`squeeze` of a free axis gives a rank that depends on its size")
    axes = [axis for axis in axes if x.shape[axis] == 1]
    whole = Tensor(_Site(_squeeze), x, None)
    return (whole.op("Squeeze", whole.ints(axes)) if axes else whole.op("Identity")).value


def _typed(x: Tensor, dtype: DType) -> Any:
    """Cast, with the type and shape that torch's own translations read."""
    value = x.to(dtype).value
    value.dtype, value.shape = from_torch_dtype(dtype), x.value.shape
    return value


def _indexing(own: Callable[..., Any]) -> Callable[..., Any]:
    """torch's own applies a mask after the other subscripts, and takes no int32."""

    def index(x: Any, indices: Sequence[Any]) -> Any:
        subscripts = [_Site(own).tensor(one) for one in indices]
        if sum(one is not None for one in subscripts) > 1:
            subscripts = by_axis(subscripts)
        return own(x, [one and _typed_index(one) for one in subscripts])

    return index


def _typed_index(index: Tensor) -> Any:
    if is_mask(index):
        return index.value
    value = index.to(torch.int64).value
    value.dtype = ir.DataType.INT64
    value.shape = ir.Shape([None]) if index.value.shape is None else index.value.shape
    return value


def _is_functional(schema: Any) -> bool:
    return not schema.is_mutable and all(str(one.type) == "Tensor" for one in schema.returns)


def _translation(target: Any, rule: Rule, registry: Any) -> Callable[..., Any]:
    owns = [one.onnx_function for one in registry.get_decomps(target) if not one.is_complex]

    def translation(*arguments: Any, **keywords: Any) -> Any:
        def own(*first: Any) -> Any:
            if not owns:
                raise NotImplementedError(f"torch cannot export this use of {target}")
            return owns[0](*first, *arguments[len(first) :], **keywords)

        site = _Site(own)
        rest = target._schema.arguments[len(arguments) :] if target not in _OF_SIZES else []
        given = [*arguments, *(keywords.get(one.name, one.default_value) for one in rest)]
        result = apply_rule(rule, given, site.tensor, _constant)
        if result is None:
            return own()
        # The exporter renames a result, which an argument must be spared.
        if isinstance(result, Tensor):
            return result.op("Identity").value
        return [one.value for one in result]

    return translation


def _constant(argument: Any) -> Any:
    items = argument if isinstance(argument, list | tuple) else [argument]
    if any(isinstance(item, ir.Value) for item in items):
        raise NotConstant
    return argument


def _recorded(value: Any) -> Any:
    """What the program knows of a value that one of its operators gives."""
    source = value.producer() and value.producer().meta.get("node")
    return source.meta.get("val") if source else None


@dataclass(frozen=True)
class _Site:
    _own: Callable[..., Any]
    opset: int = OPSET

    def node(self, op_type: str, inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
        value = getattr(opset18, op_type)(*inputs, **attributes)
        # The exporter's own pooling reads the rank of a batch that a rule has made.
        if op_type == "Unsqueeze" and None not in (inputs[0].shape, inputs[1].shape):
            value.shape = ir.Shape([None] * (len(inputs[0].shape) + inputs[1].shape[0]))
        return value

    def constant(self, tensor: Any) -> Any:
        value = self.node("Constant", [], {"value": TorchTensor(tensor)})
        value.dtype, value.shape = from_torch_dtype(tensor.dtype), ir.Shape(tensor.shape)
        return value

    def own(self, *first: Any) -> Any:
        return self._own(*first)

    def dtype(self, argument: int | None) -> DType:
        return None if argument in (None, -1) else to_torch_dtype(ir.DataType(argument))

    def is_natural(self, value: Any) -> bool:
        size = _recorded(value)
        return isinstance(size, torch.SymInt) and bool(statically_known_true(size >= 0))

    def may_be_empty(self, value: Any, axis: int) -> bool:
        if not torch.is_tensor(tensor := _recorded(value)):
            return value.producer() is not None or value.shape[axis] == 0
        size = tensor.shape[axis]
        if isinstance(size, int):
            return size == 0
        # torch reasons as if a free size were 2 or more, and runs it with 1 all the same.
        least = size.node.expr.subs(dict.fromkeys(size.node.expr.free_symbols, 1))
        return bool(free_unbacked_symbols(size) or least <= 0)

    def tensor(self, argument: Any) -> Tensor | None:
        if argument is None:
            return None
        if isinstance(argument, ir.Value):
            rank = None if argument.shape is None else len(argument.shape)
            return Tensor(self, argument, to_torch_dtype(argument.dtype or ir.DataType.FLOAT), rank)
        if not isinstance(argument, list | tuple) or all(type(one) is int for one in argument):
            return constant(self, argument)
        return joined([one for one in map(self.tensor, argument) if one])
