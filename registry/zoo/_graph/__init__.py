"""Reading, writing and editing ONNX."""
