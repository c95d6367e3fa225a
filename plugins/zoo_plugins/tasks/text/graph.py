"""Feeds rows of tokens to a graph, whatever its exporter called and shaped the tensors."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from zoo.plugin import DimRange, GraphInfo, TensorInfo, ZooError, kv_cache
from zoo_plugins.tasks.stored_model import INPUTS_HINT
from zoo_plugins.tasks.tokenization.tokenizer import Row

_ROLE_BY_NAME = {
    "decoder": None,
    "past": None,
    "global": None,
    "unique_id": "serial",
    "mask": "mask",
    "type": "segments",
    "segment": "segments",
    "position": "positions",
    "length": "length",
    "ids": "ids",
    "token": "ids",
}
"""What an input holds, by the first of these that its name contains."""

_POSITIONS_AFTER_PADDING = re.compile(
    r"(xlm-)?roberta.*|camembert|data2vec-text|ibert|longformer|mpnet|xmod"
)
_WITHOUT_SEGMENTS = ("flaubert", "xlm")


def input_roles(graph: GraphInfo) -> dict[str, TensorInfo]:
    """Each input by what it holds."""
    roles: dict[str, TensorInfo] = {}
    for tensor in _text_inputs(graph):
        name = tensor.name.lower()
        role = next((role for part, role in _ROLE_BY_NAME.items() if part in name), None)
        if len(graph.inputs) == 1 and "int" in tensor.dtype:
            role = "ids"
        rank = 1 if role in ("serial", "length") else 2
        fits = tensor.shape is None or len(tensor.shape) == rank
        if role is None or role in roles or not fits or not _is_numeric(tensor):
            raise ZooError(f"text cannot fill the model's input {tensor.name}", INPUTS_HINT)
        roles[role] = tensor
    if "ids" not in roles:
        raise ZooError("the model has no input for token ids", INPUTS_HINT)
    return roles


def sizes(graph: GraphInfo, axis: int) -> DimRange:
    """The sizes that the inputs allow for the batch (axis 0) or the sequence (axis 1)."""
    return common_sizes(_text_inputs(graph), graph.dims, axis)


def common_sizes(
    tensors: Iterable[TensorInfo], dims: Mapping[str, DimRange], axis: int
) -> DimRange:
    ranges = [DimRange()]
    for tensor in tensors:
        size = tensor.shape[axis] if tensor.shape and axis < len(tensor.shape) else None
        if isinstance(size, str):
            ranges.append(dims.get(size, DimRange()))
        elif size and size > 0:
            ranges.append(DimRange(size, size))
    highs = [allowed.high for allowed in ranges if allowed.high]
    return DimRange(max(allowed.low for allowed in ranges), min(highs, default=None))


def table_size(graph: GraphInfo, role: str, configured: object) -> int | None:
    """How many values an input can take: as the graph records, or else as config.json says."""
    tensor = input_roles(graph).get(role)
    if tensor and tensor.name in graph.values:
        return int(graph.values[tensor.name].high) + 1
    return configured if isinstance(configured, int) else None


def first_position(config: Mapping[str, Any]) -> int:
    """RoBERTa and its relatives count positions from just after the padding token's id."""
    if not _POSITIONS_AFTER_PADDING.fullmatch(str(config.get("model_type"))):
        return 0
    padding = config.get("pad_token_id")
    return (padding if isinstance(padding, int) else 1) + 1


class Feed:
    """Makes a graph's inputs of a row. What the graph takes is worked out once, for all rows."""

    def __init__(self, graph: GraphInfo, config: Mapping[str, Any]) -> None:
        self.roles = input_roles(graph)
        self.shortest = sizes(graph, 1).low
        # XLM has no table of segments, and looks their ids up among the words.
        self.misreads_segments = (
            config.get("model_type") in _WITHOUT_SEGMENTS and "segments" in self.roles
        )
        self._batch = sizes(graph, 0).low
        self._first = first_position(config)
        segments = table_size(graph, "segments", config.get("type_vocab_size"))
        self._has_segments = segments not in (0, 1)

    def arrays(self, row: Row, padding: int) -> dict[str, np.ndarray]:
        """Padded and repeated up to the least sizes that the graph takes."""
        length, first = len(row.ids), self._first
        missing = max(self.shortest - length, 0)
        contents = {
            "ids": row.ids + [padding] * missing,
            "mask": [1] * length + [0] * missing,
            "segments": (row.segments if self._has_segments else [0] * length) + [0] * missing,
            "positions": [*range(first, first + length), *[max(first - 1, 0)] * missing],
            "length": length,
            "serial": 0,
        }
        return {
            tensor.name: np.array([contents[role]] * self._batch).astype(tensor.dtype, copy=False)
            for role, tensor in self.roles.items()
        }


def _text_inputs(graph: GraphInfo) -> list[TensorInfo]:
    """A cache is left out, and so starts empty."""
    has_cache = bool(kv_cache.carried(graph))
    return [info for info in graph.inputs if not (has_cache and kv_cache.is_cache(info.name))]


def _is_numeric(tensor: TensorInfo) -> bool:
    return tensor.dtype.startswith(("int", "uint", "float", "bool"))
