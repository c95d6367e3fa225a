"""What changes when a GPU, its driver or its libraries come or go. It is read without a worker."""

import os
import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_VARIABLES = ("CUDA_", "NVIDIA_", "HIP_", "ROCR_", "VK_", "MESA_", "DRI_", "ORT_WEBGPU_", "LD_")
_TEXTS = ("/proc/sys/kernel/random/boot_id", "/proc/driver/nvidia/version")
_DEVICES = ("nvidia*", "dri/*", "dxg", "kfd")
_INSTALLED = (
    "/etc/ld.so.cache",
    "/etc/vulkan/icd.d",
    "/etc/xdg/vulkan/icd.d",
    "/usr/share/vulkan/icd.d",
    "/usr/local/share/vulkan/icd.d",
    "~/.config/vulkan/icd.d",
    "~/.local/share/vulkan/icd.d",
    "$SystemRoot/System32/DriverStore/FileRepository",
)


def machine_stamp() -> list[object]:
    variables = {name: text for name, text in os.environ.items() if name.startswith(_VARIABLES)}
    named = [part for text in variables.values() for part in text.split(os.pathsep) if part]
    devices = sorted(path for pattern in _DEVICES for path in Path("/dev").glob(pattern))
    return [
        [platform.node(), platform.version()],
        sorted(variables.items()),
        [[str(path), os.access(path, os.R_OK | os.W_OK)] for path in devices],
        list(_traces([*_INSTALLED, *sorted(named)])),
    ]


def _traces(paths: list[str]) -> Iterator[object]:
    for text in _TEXTS:
        with suppress(OSError):
            yield Path(text).read_text()
    for text in paths:
        with suppress(OSError, RuntimeError):
            yield [text, Path(os.path.expandvars(text)).expanduser().stat().st_mtime_ns]
    # CUDA's libraries are distributions too.
    for folder in sys.path:
        with suppress(OSError):
            yield from sorted(n for n in os.listdir(folder) if n.endswith(".dist-info"))  # noqa: PTH208
