"""Layers written straight to ONNX, from the weights of a checkpoint."""
