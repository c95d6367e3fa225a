"""Loading and running a graph in OpenVINO."""

from collections import deque
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import openvino
import openvino.opset13

from zoo.plugin import Unavailable, UsageError, ZooError, note, thread_limit
from zoo_plugins._exactness.guard import Guard
from zoo_plugins._exactness.limits import FLOAT32, INT32, Limits
from zoo_plugins.backends.openvino_runtime.messages import readable
from zoo_plugins.backends.openvino_runtime.values import from_tensor, to_tensor
from zoo_plugins.backends.signature import Signature, read_signature
from zoo_plugins.backends.threads import check_threads

Precision = Literal["f32", "bf16", "f16", "float32", "bfloat16", "float16"]

_PRECISIONS = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}
_MAX_THREADS = 1024
_DEVICE = "CPU"
_IN_FLOATS = (
    *("Div", "Mod", "Pow", "MatMul", "Gemm", "Einsum"),
    *(f"Reduce{kind}" for kind in ("L1", "L2", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")),
)
_LIMITS = Limits(
    runtime="OpenVINO",
    integers=INT32,
    operators=dict.fromkeys(_IN_FLOATS, FLOAT32),
    rounds_doubles=True,
)


class OpenVinoSession:
    """A compiled graph. Threads can share it, since each run borrows a request of its own."""

    def __init__(self, compiled: Any, signature: Signature, guard: Guard) -> None:
        self._compiled = compiled
        self._guard = guard
        self._signature = signature
        self._input_names = _input_names(compiled.inputs, signature)
        self._idle: deque[Any] = deque()
        if len(compiled.outputs) != len(signature.outputs):
            raise ZooError(
                f"OpenVINO gives {len(compiled.outputs)} outputs for a graph "
                f"that has {len(signature.outputs)}"
            )

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        arrays = self._signature.arrays(inputs)
        self._guard.check(arrays)
        try:
            request = self._borrow()
            for index, name in enumerate(self._input_names):
                request.set_input_tensor(index, to_tensor(arrays[name]))
            request.infer(share_outputs=True)
            outputs = [from_tensor(tensor) for tensor in request.output_tensors]
        except RuntimeError as error:
            raise ZooError(readable(str(error))) from error
        self._idle.append(request)
        return dict(zip(self._signature.outputs, outputs, strict=True))

    def _borrow(self) -> Any:
        try:
            return self._idle.pop()
        except IndexError:
            return self._compiled.create_infer_request()


class OpenVinoBackend:
    """OpenVINO's CPU plugin. With `threads=0` it uses the cores that the process may use."""

    version: str = openvino.__version__.partition("-")[0]
    device = "cpu"
    thread_safe = True

    def __init__(self, precision: Precision = "f32", threads: int = 0) -> None:
        self._precision = _PRECISIONS.get(precision, precision)
        if self._precision not in _PRECISIONS.values():
            raise UsageError(
                f"openvino has no precision {precision!r}",
                hint=f"give one of {', '.join(_PRECISIONS.values())}",
            )
        check_threads("openvino", threads, _MAX_THREADS, "to let it choose")
        self._config = {
            "INFERENCE_PRECISION_HINT": self._precision,
            "INFERENCE_NUM_THREADS": threads or thread_limit(),
        }
        if self._precision == "f32":
            # Without this it still quantises the activations that meet compressed weights.
            self._config["EXECUTION_MODE_HINT"] = "ACCURACY"
        self._core = openvino.Core()
        try:
            self._core.get_property(_DEVICE, "FULL_DEVICE_NAME")
        except RuntimeError as error:
            raise Unavailable(f"OpenVINO cannot use this CPU: {readable(str(error))}") from error

    @cached_property
    def precision(self) -> str | None:
        """What this CPU makes of the option: one that lacks the type computes in float32."""
        if self._precision == "f32":
            return None
        x = openvino.opset13.parameter([1], openvino.Type.f32)
        model = openvino.Model([openvino.opset13.relu(x)], [x])
        used = _precision_of(self._core.compile_model(model, _DEVICE, self._config))
        return {"bf16": "bfloat16", "f16": "float16"}.get(used)

    def load(self, model: Path) -> OpenVinoSession:
        try:
            compiled = self._core.compile_model(self._core.read_model(model), _DEVICE, self._config)
        except Exception as error:  # Its front ends have errors of their own, with no common base.
            raise ZooError(readable(str(error))) from error
        used = _precision_of(compiled)
        if used != self._precision:
            note(f"this CPU has no {self._precision}, so OpenVINO computes in {used}")
        return OpenVinoSession(compiled, read_signature(model), Guard(model, _LIMITS))


def _precision_of(compiled: Any) -> str:
    return str(compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name())


def _input_names(ports: list[Any], signature: Signature) -> list[str]:
    """The graph's name for each port. One that feeds a no-op may have taken that node's name."""
    if len(ports) == len(signature.inputs):
        return list(signature.inputs)
    names = [next((name for name in signature.inputs if name in p.names), None) for p in ports]
    if None in names:
        raise ZooError("OpenVINO has both dropped and renamed inputs, so they cannot be matched")
    return [name for name in names if name is not None]
