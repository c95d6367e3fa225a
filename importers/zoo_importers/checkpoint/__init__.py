"""ONNX graphs straight from config.json and the weights, with no torch and no transformers."""
