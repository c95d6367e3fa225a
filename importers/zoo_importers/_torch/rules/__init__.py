"""ONNX for the aten operators that torch's exporters lack or get wrong, written once for both.

A rule takes its operator's arguments in the order of the schema. Those annotated as `Tensor` come
as values of the graph, and the others as constants. It returns None to leave the call to torch.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, get_args

from zoo_importers._torch.rules.elementwise import ELEMENTWISE
from zoo_importers._torch.rules.indexing import INDEXING
from zoo_importers._torch.rules.layers import LAYERS
from zoo_importers._torch.rules.reductions import REDUCTIONS
from zoo_importers._torch.tensors import Tensor

Rule = Callable[..., Any]

RULES: dict[str, Rule] = ELEMENTWISE | REDUCTIONS | INDEXING | LAYERS


class NotConstant(Exception):
    """An argument that the rule has to read is computed by the graph."""


def apply_rule(
    rule: Rule,
    arguments: Sequence[Any],
    as_tensor: Callable[[Any], Tensor | None],
    as_constant: Callable[[Any], Any],
) -> Any:
    """The rule's result, or None if it does not cover this call."""
    parameters = list(inspect.signature(rule).parameters.values())
    if len(arguments) > len(parameters):
        return None
    try:
        given = [
            as_tensor(argument) if _takes_tensor(parameter) else as_constant(argument)
            for parameter, argument in zip(parameters, arguments, strict=False)
        ]
    except NotConstant:
        return None
    return rule(*given)


def _takes_tensor(parameter: inspect.Parameter) -> bool:
    """The parameters of a lambda are all tensors."""
    kind = parameter.annotation
    return kind in (parameter.empty, Tensor) or Tensor in get_args(kind)
