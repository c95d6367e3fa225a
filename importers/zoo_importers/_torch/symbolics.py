"""Giving the TorchScript exporter the rules, and the symbolics that it alone needs."""

import functools
from typing import Any

import torch
from torch.onnx._internal.torchscript_exporter import symbolic_helper as helper

from zoo_importers._torch.arithmetic import ARITHMETIC, COMPARISONS, in_tensors_type
from zoo_importers._torch.operands import Site, Symbolic, torchs_own
from zoo_importers._torch.packing import PACKING
from zoo_importers._torch.rearranging import REARRANGING
from zoo_importers._torch.rules import RULES, NotConstant, Rule, apply_rule
from zoo_importers._torch.subscripts import SUBSCRIPTS
from zoo_importers._torch.tensors import Tensor

_FIRST_OPSET = 17


@functools.cache
def register_symbolics() -> None:
    # The exporter looks an operator up without the last underscore of its name.
    ruled = {name.removesuffix("_"): rule for name, rule in RULES.items()}
    symbolics = {name: _symbolic(name, rule) for name, rule in ruled.items()}
    symbolics |= ARITHMETIC | REARRANGING | SUBSCRIPTS | PACKING
    for name in COMPARISONS:
        symbolics[name] = in_tensors_type(symbolics.get(name) or torchs_own(name))
    for name, symbolic in symbolics.items():
        # An opset's own version of an operator would hide one that is registered before it.
        for opset in (_FIRST_OPSET, _FIRST_OPSET + 1):
            torch.onnx.register_custom_op_symbolic(f"aten::{name}", symbolic, opset)


def _symbolic(name: str, rule: Rule) -> Symbolic:
    def symbolic(g: Any, *arguments: Any, **attributes: Any) -> Any:
        def own(*first: Any) -> Any:
            return torchs_own(name)(g, *first, *arguments[len(first) :], **attributes)

        site = Site(g, own)
        result = apply_rule(rule, arguments, site.tensor, _constant)
        if result is None:
            return site.own()
        if not isinstance(result, Tensor):
            return tuple(one.value for one in result)
        return result.to(_recorded_type(g.original_node.output())).value

    return symbolic


def _recorded_type(value: Any) -> Any:
    """A float of a script is a float64 here, and would widen what it meets."""
    is_tensor = value.type().kind() == "TensorType"
    return value.type().dtype() if is_tensor and value.type().dim() else None


def _constant(argument: Any) -> Any:
    if helper._is_none(argument):
        return None
    if helper._is_packed_list(argument):
        return [_constant(item) for item in helper._unpack_list(argument)]
    if not helper._is_onnx_constant(argument):
        raise NotConstant
    found = helper._node_get(argument.node(), "value")
    return found.tolist() if torch.is_tensor(found) else found
