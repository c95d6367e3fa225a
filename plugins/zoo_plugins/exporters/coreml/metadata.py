"""What an exported package remembers of its graph, in Core ML's user-defined metadata."""

import json
from collections.abc import Iterable, Mapping, MutableMapping
from typing import NamedTuple

import onnx_ir as ir

NAMES_KEY = "zoo.names"
_OUTPUTS_KEY = "zoo.outputs"


class Output(NamedTuple):
    """A feature is float32 or int32, and has at least one axis. The graph's output may not be."""

    dtype: str
    """ONNX's name for the element type."""
    scalar: bool


def write_outputs(outputs: Iterable[ir.Value], metadata: MutableMapping[str, str]) -> None:
    metadata[_OUTPUTS_KEY] = json.dumps(
        {
            value.name: Output(value.dtype.name, value.shape is not None and not value.shape.rank())
            for value in outputs
            if value.dtype is not None
        }
    )


def read_outputs(metadata: Mapping[str, str]) -> dict[str, Output]:
    recorded = json.loads(metadata.get(_OUTPUTS_KEY, "{}"))
    return {name: Output(*output) for name, output in recorded.items()}


def graph_names(metadata: Mapping[str, str]) -> dict[str, str]:
    """The graph's name for each feature that was renamed."""
    return {feature: name for name, feature in json.loads(metadata.get(NAMES_KEY, "{}")).items()}
