"""Passes that write onnxruntime's fused operators out in standard ones."""

from zoo.plugin import PassSpec

SPECS: tuple[PassSpec, ...] = ()
