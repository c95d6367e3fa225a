"""ONNX Runtime on any vendor's GPU, through its WebGPU plugin."""

import os
import sys
import threading
from collections.abc import Mapping
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import onnxruntime
import onnxruntime_ep_webgpu

from zoo.plugin import Unavailable, ZooError
from zoo_plugins._exactness.guard import Guard
from zoo_plugins._exactness.limits import FLOAT32, INT32, Limits
from zoo_plugins.backends.ort import vulkan
from zoo_plugins.backends.ort.backend import Level
from zoo_plugins.backends.ort.gpu import GpuBackend, GpuSession, assigned

_ALLOW_SOFTWARE = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"
_ON_CPU = "forceCpuNodeNames"
_DRIVER_HINT = "install the GPU's Vulkan driver" if sys.platform == "linux" else "update its driver"
_PROVIDER: str = onnxruntime_ep_webgpu.get_ep_name()
_LIMITS = Limits(runtime="WebGPU", integers=INT32, operators={"Pow": FLOAT32})
# All the sessions of a process write into one queue of commands.
_turn = threading.Lock()


class WebGpuSession(GpuSession):
    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        with _turn:
            if self._low_bits is not None:
                self._low_bits.check(inputs)
            return super().run(inputs)

    @cached_property
    def _low_bits(self) -> Guard | None:
        """The nodes on the GPU read and write only the low half of an int64."""
        if all(node.on_cpu for node in assigned(self._session, _PROVIDER)):
            return None
        return Guard(self._model, _LIMITS)


class WebGpuBackend(GpuBackend):
    """With `int64`, more integer nodes run on the GPU, which keeps only their low 32 bits."""

    provider = _PROVIDER
    version = f"{onnxruntime.__version__}+{version('onnxruntime-ep-webgpu')}"

    def __init__(self, int64: bool = False, threads: int = 0, optimize: Level = "all") -> None:
        super().__init__(threads, optimize)
        with _turn:
            self._offered, self.device = _find_device()
        self._settings = {"enableInt64": str(int(int64)), "powerPreference": "high-performance"}

    def load(self, model: Path) -> WebGpuSession:
        with _turn:
            self._settings.pop(_ON_CPU, None)
            session, outline = self.start(model)
            # Its If gives garbage for a value that a branch computes on the CPU.
            if names := outline.branching_to_cpu(assigned(session, self.provider)):
                del session
                self._settings[_ON_CPU] = "\n".join(names)
                session, outline = self.start(model)
            return WebGpuSession(session, outline, model, self.provider, self.device)

    def session_options(self) -> Any:
        options = super().session_options()
        options.add_provider_for_devices([self._offered], self._settings)
        return options

    def refusal(self, cause: str) -> ZooError:
        if "Failed to get a WebGPU" in cause:
            return Unavailable(f"WebGPU cannot use {self.device}: {cause}", "update its driver")
        return ZooError(cause)


@cache
def _find_device() -> tuple[Any, str]:
    """onnxruntime's handle, and the name of what really computes.

    It offers a device for any graphics card, even one with no driver. WebGPU would then take a
    software adapter without a word, so on Linux it is Vulkan that is asked.
    """
    adapter = _vulkan_adapter() if sys.platform == "linux" else None
    if not _offered():  # The caller may have registered it.
        onnxruntime.register_execution_provider_library(
            "zoo-webgpu", onnxruntime_ep_webgpu.get_library_path()
        )
    if not (offered := _offered()):
        if adapter is None:
            raise Unavailable("onnxruntime finds no GPU", _DRIVER_HINT)
        raise Unavailable(
            f"onnxruntime finds no GPU, although Vulkan has {adapter.name}",
            f"start Python with {_ALLOW_SOFTWARE}=1, which skips onnxruntime's own search",
        )
    if adapter is None:
        hardware = offered[0].device
        name = hardware.metadata.get("Description") or hardware.vendor
        software = hardware.type == onnxruntime.OrtHardwareDeviceType.CPU
        adapter = vulkan.Adapter(name, software or "Microsoft Basic" in name)
    if adapter.software:
        _require_consent(adapter)
        return offered[0], f"software ({adapter.name.partition(' (')[0]})"
    return offered[0], f"gpu ({adapter.name})"


def _offered() -> list[Any]:
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == _PROVIDER]


def _vulkan_adapter() -> vulkan.Adapter:
    if not (found := vulkan.adapters()):
        raise Unavailable("Vulkan finds no GPU", _DRIVER_HINT)
    if found[0].software:
        _require_consent(found[0])
    return found[0]


def _require_consent(adapter: vulkan.Adapter) -> None:
    if os.environ.get(_ALLOW_SOFTWARE) != "1":
        raise Unavailable(
            f"there is no GPU, only the software adapter {adapter.name}",
            f"{_DRIVER_HINT}; or to test on the CPU, set {_ALLOW_SOFTWARE}=1",
        )
