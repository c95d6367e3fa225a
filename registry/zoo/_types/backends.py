"""What a backend plugin gives: one runtime on one device."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol


class Session(Protocol):
    """A loaded graph.

    It may also have `close()`; `placement() -> Mapping[str, str]`, which gives the device that
    each node ran on, by the node's name; and `device_memory() -> int | None`, the most bytes that
    this process has held on the device.
    """

    def run(self, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        """Every output by name: arrays, or lists and dicts for ONNX's sequences and maps."""


class Backend(Protocol):
    """A runtime. An exception from `load` or `run` means that it does not support the graph.

    It may also have `version: str`, `device: str`, and `thread_safe = True` if several threads may
    call one session at once. One whose options make it compute a float32 graph more coarsely has
    `precision: str`, such as "bfloat16". Raise `Unavailable` where the runtime or the device is not
    on this machine.
    """

    def load(self, model: Path) -> Session:
        """Load an ONNX file. Its weights may be external data beside it."""
