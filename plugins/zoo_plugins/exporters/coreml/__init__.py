"""The `coreml` exporter: an ONNX graph as an ML Program."""
