"""Importing torchvision beside a torch that its compiled operators do not fit.

Its usual Linux wheel links to torch's CUDA libraries, so beside a CPU build the operators do not
load. torchvision allows for that, except that it still describes two of them to torch, which
raises. timm, transformers and the transforms call none of them, but all fail with that import.
"""

import sys
from importlib import import_module
from importlib.util import find_spec

_DESCRIBED = ("torchvision::nms", "torchvision::qnms")


def import_torchvision() -> None:
    """If it is installed. The operators are only declared, so a call of one is still an error."""
    if "torchvision" in sys.modules or find_spec("torchvision") is None:
        return
    try:
        _import_anew()
    except RuntimeError as error:
        if f"{_DESCRIBED[0]} does not exist" not in str(error):
            raise
        import torch

        for name in _DESCRIBED:
            torch.library.define(name, "(Tensor boxes, Tensor scores, float threshold) -> Tensor")
        _import_anew()


def _import_anew() -> None:
    """A failed import, here or in the workers' server, leaves its submodules behind."""
    for name in [name for name in sys.modules if name.startswith("torchvision.")]:
        del sys.modules[name]
    import_module("torchvision")
