"""Loading and running a graph in OpenCV, with no help that a user's own program would lack."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx

from zoo.plugin import ZooError, thread_limit
from zoo_plugins._exactness.guard import Guard
from zoo_plugins._exactness.limits import FLOAT64, IN_DOUBLES, Limits
from zoo_plugins._exactness.watching import MOVERS
from zoo_plugins.backends.arrays import PLAIN_DTYPES
from zoo_plugins.backends.opencv_runtime.calls import calling
from zoo_plugins.backends.signature import read_signature
from zoo_plugins.backends.threads import check_threads

_MAX_THREADS = 1024
_NEW_HAMMING_SINCE = 29


def _ignored(node: onnx.NodeProto, opset: int) -> str | None:
    """OpenCV reads an operator as it first knew it, whatever the opset."""
    if node.op_type == "HammingWindow" and opset >= _NEW_HAMMING_SINCE:
        return "alpha and beta"  # Their defaults are not the older constants either.
    numbers = {each.name: each.i for each in node.attribute}
    if node.op_type == "LinearAttention" and (heads := numbers.get("v_num_heads")):
        return "v_num_heads" if heads != numbers.get("kv_num_heads") else None
    return None


_LIMITS = Limits(
    runtime="OpenCV",
    operators=dict.fromkeys((*IN_DOUBLES, "Clip"), FLOAT64),
    rounds_doubles=True,
    keeps_doubles=MOVERS
    | {"Add", "Sub", "Mul", "Div", "Neg", "Abs", "Max", "Min", "Sum", "MatMul", "Gemm", "Cast"}
    | {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Shape", "Size", "CumSum"}
    | {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "Sqrt", "Exp", "Tanh"},
    saturates_casts=True,
    counts_from_the_start=frozenset({"GatherND"}),
    ignored=_ignored,
)


class OpenCvSession:
    def __init__(self, model: Path, threads: int) -> None:
        self._threads, self._signature = threads, read_signature(model)
        with calling(threads):
            self._net = cv2.dnn.readNetFromONNX(str(model), cv2.dnn.ENGINE_OPENCV)
            if self._net.empty():  # It has refused the graph, and says why at the next call.
                self._net.setInput(np.zeros(1, np.float32))
        self._guard = Guard(model, _LIMITS)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        arrays = self._signature.arrays(inputs)
        for name, array in arrays.items():
            _check_input(name, array, self._signature.sizes.get(name))
        self._guard.check(arrays)
        names = list(dict.fromkeys(self._signature.outputs))
        with calling(self._threads):
            for name, array in arrays.items():
                self._net.setInput(array, name)
            results = self._net.forward(names)
            outputs, kinds = zip(names, results, strict=True), self._signature.output_types
            return {name: _as_declared(name, result, kinds[name]) for name, result in outputs}


class OpenCvBackend:
    """The DNN module's own engine. With `threads=0` it uses the cores that the process may use."""

    version: str = cv2.__version__
    device = "cpu"
    thread_safe = True

    def __init__(self, threads: int = 0) -> None:
        check_threads("opencv", threads, _MAX_THREADS)
        self._threads = threads or thread_limit()

    def load(self, model: Path) -> OpenCvSession:
        return OpenCvSession(model, self._threads)


def _check_input(name: str, array: np.ndarray, sizes: tuple[int | None, ...] | None) -> None:
    if array.dtype not in PLAIN_DTYPES:
        kind = "string" if array.dtype == object else array.dtype
        raise ZooError(f"OpenCV takes no {kind} tensors, and the input {name} is one")
    # OpenCV computes on whatever shape it is given.
    if sizes is not None and (
        len(sizes) != array.ndim
        or any(size not in (None, given) for size, given in zip(sizes, array.shape, strict=True))
    ):
        wanted = ", ".join(str(size or "?") for size in sizes)
        raise ZooError(f"the input {name} is {list(array.shape)}, but the graph takes [{wanted}]")


def _as_declared(name: str, result: Any, element_type: int) -> np.ndarray:
    """A copy. OpenCV holds some types in wider ones, which is right if the values fit."""
    if result is None:
        raise ZooError(f"OpenCV gives nothing for the output {name}")
    array = np.array(result)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(element_type) if element_type else array.dtype
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        declared = array.astype(dtype)
        fits = np.array_equal(declared.astype(array.dtype), array, equal_nan=True)
    if array.size and not (fits and array.itemsize >= dtype.itemsize):
        raise ZooError(f"OpenCV gives the output {name} as {array.dtype}, not {dtype}")
    return declared
