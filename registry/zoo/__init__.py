"""Import a model into ONNX, prove the result right, and see where it runs."""
