"""Turning the `forward` of a TorchScript module into a function of tensors, and exporting it."""
