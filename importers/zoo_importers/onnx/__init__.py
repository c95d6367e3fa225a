"""The `onnx` importer: files that are ONNX already, from any producer."""
