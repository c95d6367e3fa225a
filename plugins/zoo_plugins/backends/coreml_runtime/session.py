"""A package that Core ML has loaded."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from zoo.plugin import ZooError
from zoo_plugins.exporters.coreml.metadata import graph_names, read_outputs


class CoreMLSession:
    """Takes and gives values as the graph has them, whatever the package's features are."""

    def __init__(self, model: Any) -> None:
        description = model.get_spec().description
        self._model = model
        self._renamed = graph_names(description.metadata.userDefined)
        self._outputs = read_outputs(description.metadata.userDefined)
        self._features = {
            self._renamed.get(each.name, each.name): each for each in description.input
        }

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        if missing := [name for name in self._features if name not in inputs]:
            raise ZooError(f"no value was given for the input {', '.join(missing)}")
        # Core ML has no empty arrays, so the exporter leaves out an input that is always empty.
        if unknown := [n for n in inputs if n not in self._features and np.size(inputs[n])]:
            raise ZooError(f"the package takes no input called {', '.join(unknown)}")
        results = self._model.predict(
            {each.name: _entering(inputs[name], each) for name, each in self._features.items()}
        )
        named = {self._renamed.get(feature, feature): value for feature, value in results.items()}
        return {name: self._leaving(name, np.asarray(value)) for name, value in named.items()}

    def _leaving(self, name: str, array: np.ndarray) -> np.ndarray:
        if (output := self._outputs.get(name)) is None:
            return array
        array = array.astype(ir.DataType[output.dtype].numpy(), copy=False)
        return array.reshape(()) if output.scalar else array


def _entering(value: Any, feature: Any) -> np.ndarray:
    declared = feature.type.multiArrayType
    return np.ascontiguousarray(
        value, np.int32 if declared.dataType == declared.INT32 else np.float32
    )
