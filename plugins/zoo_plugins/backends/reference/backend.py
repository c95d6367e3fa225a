"""The `reference` backend: a witness that shares no code with the runtimes it judges."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from zoo.plugin import ZooError
from zoo_plugins.backends.reference.evaluator import Evaluator
from zoo_plugins.backends.reference.loading import graph_and_weights


class ReferenceSession:
    def __init__(self, model: Path) -> None:
        proto, self._weights = graph_and_weights(model)
        self._evaluator = Evaluator(proto)
        self._inputs = {value.name: value.type for value in proto.graph.input}

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        if unknown := inputs.keys() - self._inputs.keys():
            raise ZooError(f"the graph has no input {', '.join(sorted(unknown))}")
        feed: dict[str, Any] = dict(self._weights)
        for name, declared in self._inputs.items():
            if name in inputs:
                feed[name] = _checked(name, inputs[name], declared)
            elif declared.HasField("optional_type"):
                feed.setdefault(name, None)
            elif name not in feed:
                raise ZooError(f"the input {name} is missing")
        # Overflow and division by zero have their IEEE results, as in any runtime.
        with np.errstate(all="ignore"):
            outputs = self._evaluator.run(None, feed)
        return dict(zip(self._evaluator.output_names, map(_exported, outputs), strict=True))


class ReferenceBackend:
    version: str = onnx.__version__
    device = "cpu"

    def load(self, model: Path) -> ReferenceSession:
        return ReferenceSession(model)


def _checked(name: str, value: Any, declared: onnx.TypeProto) -> Any:
    """numpy would compute in whatever type it is given."""
    if not declared.tensor_type.elem_type:
        return value
    array = np.asarray(value)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.tensor_type.elem_type)
    if dtype.kind == "O" and array.dtype.kind in "OSUT":
        texts = [item.decode() if isinstance(item, bytes) else str(item) for item in array.flat]
        return np.array(texts, dtype=object).reshape(array.shape)
    if array.dtype != dtype and array.dtype.newbyteorder("=") != dtype:
        raise ZooError(f"the input {name} is {array.dtype}, and the graph takes {dtype}")
    return array.astype(dtype, copy=False)


def _exported(value: Any) -> Any:
    """A copy, since an output can be a view of a weight. Strings are objects, as ONNX has them."""
    if isinstance(value, list):
        return [_exported(item) for item in value]
    if isinstance(value, np.ndarray):
        return np.array(value, object if value.dtype.kind == "U" else None, order="C")
    return value
