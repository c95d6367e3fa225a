"""From a torch module to ONNX, for the importers that go through torch."""
