"""ONNX Runtime, with what its execution providers share."""

import os
from importlib.util import find_spec

from zoo.plugin import Unavailable

# onnxruntime reads this once, on import, and every module here comes after this one.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

REINSTALL_FOR_CUDA = (
    "pip uninstall -y onnxruntime onnxruntime-gpu && pip install 'onnxruntime-gpu[cuda,cudnn]'"
)

# Its builds share one folder, so uninstalling either takes the other's files too.
if (_found := find_spec("onnxruntime")) is None or _found.origin is None:
    raise Unavailable(
        "onnxruntime's files are gone, as happens when one of two builds of it is uninstalled",
        f"pip install --force-reinstall --no-deps onnxruntime; or for CUDA, {REINSTALL_FOR_CUDA}",
    )
