"""Running one of ONNX's node tests on a backend, by the test's own tolerance. Runs in a worker."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from zoo._contract.specs import BackendSpec
from zoo._coverage.node_suite_cases import NodeTest, Packed
from zoo._errors import Unavailable
from zoo._host.targets import Choice
from zoo._report import OperatorResult
from zoo._running.loading import Runtime, cause_of
from zoo._scratch import scratch_folder
from zoo._verification.compare import Array, compare

# ONNX's own runner allows bfloat16 two units in the last place, whatever the test says.
_BFLOAT16_RTOL = 2**-6


class Judge:
    """A backend that stays started from one test to the next."""

    def __init__(self, choice: Choice[BackendSpec]) -> None:
        self._runtime = Runtime(choice)

    def run(self, test: NodeTest) -> OperatorResult:
        inputs = {name: _unpacked(value) for name, value in test.inputs.items()}
        with scratch_folder() as folder:
            (path := folder / "model.onnx").write_bytes(test.model)
            try:
                with self._runtime.load(path) as loaded:
                    difference = _first_difference(test, loaded.run(inputs))
                    devices = set(loaded.strays().values())
            except Unavailable as error:
                return OperatorResult("unavailable", error.message)
            except Exception as error:
                return OperatorResult("unsupported", cause_of(error).replace(str(path), path.name))
        if difference is not None:
            return OperatorResult("mismatch", difference)
        if test.random:
            return OperatorResult("unknown", "it runs, but its values are random")
        if devices:
            return OperatorResult("fallback", f"it ran on {', '.join(sorted(devices))}")
        return OperatorResult("ok")


def _first_difference(test: NodeTest, outputs: Mapping[str, Any]) -> str | None:
    for name, expected in test.outputs.items():
        if name not in outputs:
            return f"the output {name} is missing"
        if found := _difference(test, name, _unpacked(expected), outputs[name]):
            return found
    return None


def _difference(test: NodeTest, name: str, expected: Any, actual: Any) -> str | None:
    is_sequence = isinstance(actual, list | tuple)
    if isinstance(expected, list) and is_sequence and len(actual) == len(expected):
        pairs = enumerate(zip(expected, actual, strict=True))
        found = (_difference(test, f"{name}[{index}]", *pair) for index, pair in pairs)
        return next(filter(None, found), None)
    if isinstance(expected, np.ndarray) and expected.dtype.kind != "O" and actual is not None:
        if is_sequence or isinstance(actual, Mapping):
            return f"{name} is not a tensor"
        actual = np.asarray(actual)
        if actual.dtype != expected.dtype:
            return f"{name} is {actual.dtype}, not {expected.dtype}"
        if actual.shape == expected.shape and test.random:
            return None
        is_inexact = "float" in expected.dtype.name or expected.dtype.kind == "c"
        if actual.shape == expected.shape and is_inexact:
            return _outside_tolerance(test, name, expected, actual)
    return compare(name, expected, actual).difference


def _outside_tolerance(test: NodeTest, name: str, expected: Array, actual: Array) -> str | None:
    rtol = max(test.rtol, _BFLOAT16_RTOL) if expected.dtype.name == "bfloat16" else test.rtol
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    wanted, got = expected.astype(wide), actual.astype(wide)
    outside = np.argwhere(~np.isclose(got, wanted, rtol, test.atol, equal_nan=True))
    if len(outside) == 0:
        return None
    at = tuple(outside[0].tolist())
    return (
        f"{name}{list(at) or ''} is {got[at]:.6g}, not {wanted[at]:.6g} ({len(outside):,} of "
        f"{wanted.size:,} values are outside rtol {rtol:g}, atol {test.atol:g})"
    )


def _unpacked(value: Packed) -> Any:
    if isinstance(value, list):
        return [_unpacked(item) for item in value]
    if value is None:
        return None
    # A copy, since some runtimes refuse an array that is read-only.
    return onnx.numpy_helper.to_array(onnx.TensorProto.FromString(value)).copy()
