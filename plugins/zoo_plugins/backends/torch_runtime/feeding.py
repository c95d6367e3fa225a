"""Checking a caller's values, and turning them into tensors on the host."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from zoo.plugin import ZooError
from zoo_plugins.backends.signature import Signature
from zoo_plugins.backends.torch_runtime.graph import Graph, Links, Value
from zoo_plugins.backends.torch_runtime.reading import fed_inputs
from zoo_plugins.backends.torch_runtime.tensors import to_tensor

_REARRANGING = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")


@dataclass(frozen=True)
class _Input:
    name: str
    is_tensor: bool
    is_optional: bool
    shape: tuple[int | None, ...] | None
    rows: int | None
    """The size of the smallest table that it indexes."""

    def check(self, array: np.ndarray) -> np.ndarray:
        if self.shape is not None and (
            len(self.shape) != array.ndim
            or any(size not in (None, n) for size, n in zip(self.shape, array.shape, strict=True))
        ):
            wanted = ", ".join("?" if size is None else str(size) for size in self.shape)
            raise ZooError(
                f"the input {self.name} has the shape {list(array.shape)}, "
                f"but the graph takes [{wanted}]"
            )
        # On a GPU, an index out of range ends the use of CUDA for the whole process.
        if self.rows is not None and array.size:
            for index in (array.min(), array.max()):
                if not -self.rows <= index < self.rows:
                    raise ZooError(
                        f"the input {self.name} holds {index}, "
                        f"but the table that it indexes has {self.rows} rows",
                        hint="make the ids with the model's own tokenizer",
                    )
        return array


class Feeder:
    def __init__(self, source: ir.Graph, graph: Graph) -> None:
        links, declared = Links(graph), fed_inputs(source)
        self._inputs = [
            _Input(
                name=value.name or "",
                is_tensor=not isinstance(value.type, ir.SequenceType | ir.OptionalType),
                is_optional=isinstance(value.type, ir.OptionalType),
                shape=None if value.shape is None else tuple(map(_fixed, value.shape)),
                rows=min(_table_sizes(own, links), default=None),
            )
            for value, own in zip(declared, graph.inputs, strict=True)
        ]
        self._types = {value.name or "": int(value.dtype or 0) for value in declared}
        self._others = {each.name for each in self._inputs if not each.is_tensor}
        tensors = {name: kind for name, kind in self._types.items() if name not in self._others}
        self._signature = Signature(tensors, ())
        self.only_tensors = not self._others

    def tensors(self, values: Mapping[str, Any]) -> list[Any]:
        """In the graph's order: a tensor, a list of them, or None for an empty optional."""
        arrays = self._signature.arrays({k: v for k, v in values.items() if k not in self._others})
        return [
            to_tensor(each.check(arrays[each.name]))
            if each.is_tensor
            else self._other(each, values)
            for each in self._inputs
        ]

    def _other(self, declared: _Input, values: Mapping[str, Any]) -> Any:
        name = declared.name
        signature = Signature({name: self._types[name]}, ())
        if (value := values.get(name)) is None:
            return None if declared.is_optional else signature.arrays({})
        if isinstance(value, list):
            return [to_tensor(signature.arrays({name: item})[name]) for item in value]
        return to_tensor(signature.arrays({name: value})[name])


def _fixed(size: Any) -> int | None:
    return size if isinstance(size, int) and size >= 0 else None


def _table_sizes(indices: Value, links: Links) -> Iterator[int]:
    for node in links.users(indices):
        if node.op == "Gather" and (table := node.inputs[0].constant) is not None:
            yield table.shape[node.attributes.get("axis", 0)]
        elif node.inputs[0] is indices and (
            node.op in _REARRANGING
            or (node.op == "Cast" and node.attributes["to"] == ir.DataType.INT64)
        ):
            yield from _table_sizes(node.outputs[0], links)
