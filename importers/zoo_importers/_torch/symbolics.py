"""ONNX for the aten operators that the TorchScript exporter lacks, or gets wrong."""

import functools

import torch

from zoo_importers._torch.arithmetic import ARITHMETIC
from zoo_importers._torch.rearranging import REARRANGING

_FIRST_OPSET = 17


@functools.cache
def register_symbolics() -> None:
    for name, symbolic in (ARITHMETIC | REARRANGING).items():
        # An opset's own version of an operator would hide one that is registered before it.
        for opset in (_FIRST_OPSET, _FIRST_OPSET + 1):
            torch.onnx.register_custom_op_symbolic(f"aten::{name}", symbolic, opset)
