"""ONNX Runtime, with what its execution providers share."""

import os

# onnxruntime reads this once, on import, and every module here comes after this one.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
