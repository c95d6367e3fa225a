"""ONNX graphs in the host: loading, saving, describing and rewriting them."""
