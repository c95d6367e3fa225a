"""Weights in blocks of 4 or 8 bits, each with a scale, for onnxruntime's MatMulNBits."""
