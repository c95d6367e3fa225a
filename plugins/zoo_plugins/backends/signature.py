"""A graph's inputs and outputs in order, for runtimes that keep the order but not the names."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from zoo.plugin import ZooError
from zoo_plugins.backends.arrays import normalised


@dataclass(frozen=True)
class Signature:
    inputs: Mapping[str, int]
    """ONNX's element type of each input that is no initializer, or 0 if it declares none."""
    outputs: tuple[str, ...]
    output_types: Mapping[str, int] = field(default_factory=dict)
    sizes: Mapping[str, tuple[int | None, ...]] = field(default_factory=dict)
    """Of each input that declares a shape, with None for a size that may vary."""

    def arrays(self, values: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """One array for each input, of the declared type, in C order and native byte order."""
        if missing := [name for name in self.inputs if name not in values]:
            raise ZooError(f"no value was given for the input {', '.join(missing)}")
        if unknown := [name for name in values if name not in self.inputs]:
            raise ZooError(
                f"the graph takes no input called {', '.join(unknown)}",
                hint=f"its inputs are: {', '.join(self.inputs) or 'none'}",
            )
        return {name: _array(name, values[name], kind) for name, kind in self.inputs.items()}


def read_signature(model: Path) -> Signature:
    try:
        graph = onnx.load(model, format="protobuf", load_external_data=False).graph
    except DecodeError as error:
        raise ZooError(f"{model.name} is no ONNX file") from error
    weights = {tensor.name for tensor in graph.initializer}
    weights |= {tensor.values.name for tensor in graph.sparse_initializer}
    return Signature(
        inputs={v.name: v.type.tensor_type.elem_type for v in graph.input if v.name not in weights},
        outputs=tuple(value.name for value in graph.output),
        output_types={value.name: value.type.tensor_type.elem_type for value in graph.output},
        sizes={
            value.name: tuple(d.dim_value if d.dim_value > 0 else None for d in kind.shape.dim)
            for value in graph.input
            if (kind := value.type.tensor_type).HasField("shape")
        },
    )


def _array(name: str, value: Any, element_type: int) -> np.ndarray:
    if value is None or isinstance(value, list | dict):
        raise ZooError(f"the input {name} is no tensor, and this runtime takes only tensors")
    array = normalised(np.asarray(value, order="C"))
    if element_type and array.dtype != (
        dtype := onnx.helper.tensor_dtype_to_np_dtype(element_type)
    ):
        given, wanted = ("string" if kind == "O" else kind for kind in (array.dtype, dtype))
        raise ZooError(f"the input {name} is {given}, but the graph takes {wanted}")
    return array
