"""The names in a program of `torch.export`: of a call's arguments, and of sizes."""

from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from zoo.graph import shaped_values


def arguments_of(node: Any) -> dict[str, Any]:
    names = (argument.name for argument in node.target._schema.arguments)
    return dict(zip(names, node.args, strict=False)) | dict(node.kwargs)


def rename_symbols(model: ir.Model, names: Mapping[str, int | str]) -> None:
    """A symbol that is not among `names` means nothing outside torch, and becomes a free size."""
    for value in shaped_values(model):
        dims = value.shape or ()
        value.shape = ir.Shape([d if isinstance(d, int) else names.get(str(d)) for d in dims])
