"""Loading and running a graph in tract, with no help that a user's own program would lack."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tract

from zoo.plugin import ZooError
from zoo_plugins._exactness.guard import Guard
from zoo_plugins._exactness.limits import INT32, Limits
from zoo_plugins.backends.arrays import PLAIN_DTYPES
from zoo_plugins.backends.signature import Signature, read_signature
from zoo_plugins.backends.tract_runtime.messages import readable

_LIMITS = Limits(runtime="tract", operators={"Cast": INT32, "ReduceSum": INT32})


class TractSession:
    """An optimised graph. Threads can share it, since each run has a state of its own."""

    def __init__(self, runnable: Any, signature: Signature, guard: Guard) -> None:
        self._guard = guard
        self._runnable = runnable
        self._signature = signature

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        arrays = self._signature.arrays(inputs)
        for name, array in arrays.items():
            # tract's binding misreads any other type, or fails on its own error message.
            if array.dtype not in PLAIN_DTYPES:
                kind = "string" if array.dtype == object else array.dtype
                raise ZooError(f"tract takes no {kind} tensors, and the input {name} is one")
        self._guard.check(arrays)
        try:
            tensors = self._runnable.run(list(arrays.values()))
        except tract.TractError as error:
            raise ZooError(readable(str(error))) from error
        outputs = zip(self._signature.outputs, tensors, strict=True)
        return {name: _to_array(name, tensor) for name, tensor in outputs}


class TractBackend:
    """tract's CPU runtime. Symbolic dimensions stay symbolic."""

    version: str = tract.version()
    device = "cpu"
    thread_safe = True

    def load(self, model: Path) -> TractSession:
        try:
            runnable = tract.onnx().load(model).into_model().into_runnable()
        except tract.TractError as error:
            raise ZooError(readable(str(error))) from error
        signature = read_signature(model)
        # The binding does not check the count, and would pass a null pointer for each one missing.
        if runnable.input_count() != len(signature.inputs):
            raise ZooError(
                f"tract finds {runnable.input_count()} inputs in a graph "
                f"that has {len(signature.inputs)}"
            )
        return TractSession(runnable, signature, Guard(model, _LIMITS))


def _to_array(name: str, tensor: Any) -> Any:
    try:
        if _holds_dimensions(tensor):
            tensor = tensor.convert_to(tract.DatumType.I64)
        return tensor.to_numpy()
    except tract.TractError as error:
        raise ZooError(f"tract cannot return the output {name}: {readable(str(error))}") from error


def _holds_dimensions(tensor: Any) -> bool:
    """Shapes and casts to int64 have the type TDim, which the binding names only in an error."""
    try:
        tensor.datum_type()
    except tract.TractError as error:
        return readable(str(error)).endswith("TDim")
    return False
