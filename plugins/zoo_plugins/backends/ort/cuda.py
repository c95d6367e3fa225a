"""ONNX Runtime on an NVIDIA GPU."""

import ctypes
import io
import sys
from contextlib import redirect_stdout
from functools import cache
from importlib.metadata import distributions

import onnxruntime

from zoo.plugin import Unavailable, UsageError
from zoo_plugins.backends.ort import REINSTALL_FOR_CUDA
from zoo_plugins.backends.ort.backend import Level
from zoo_plugins.backends.ort.gpu import GpuBackend

_PACKAGE = "'onnxruntime-gpu[cuda,cudnn]'"
_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_DRIVER_HINT = "install NVIDIA's driver, so that `nvidia-smi` lists a GPU"
_NO_DEVICE = 100


class CudaBackend(GpuBackend):
    """With `tf32`, float32 products keep 10 bits, as they do by default in onnxruntime itself."""

    provider = "CUDAExecutionProvider"

    def __init__(
        self, device: int = 0, tf32: bool = False, threads: int = 0, optimize: Level = "all"
    ) -> None:
        super().__init__(threads, optimize)
        if device < 0:
            raise UsageError(f"there is no GPU number {device}", "the first is device=0")
        if self.provider not in onnxruntime.get_available_providers():
            raise _wrong_build()
        self.device = f"cuda:{device} ({_gpu_name(device)})"
        self.precision = "tf32" if tf32 else None
        settings = {
            "device_id": device,
            "use_tf32": int(tf32),
            # By default it times every algorithm again for each new shape.
            "cudnn_conv_algo_search": "HEURISTIC",
        }
        self.providers = ((self.provider, settings),)
        self._complaint = _load_libraries()

    def not_loaded(self) -> Unavailable:
        cause = self._complaint or f"it needs CUDA {onnxruntime.cuda_version} and cuDNN"
        return Unavailable(f"{self.provider} did not load: {cause}", f"pip install {_PACKAGE}")


def _wrong_build() -> Unavailable:
    if sys.platform == "darwin":
        return Unavailable("macOS has no CUDA", "onnxruntime-webgpu runs on a Mac's GPU")
    if any(distributions(name="onnxruntime-gpu")):
        return Unavailable(
            "onnxruntime is installed over onnxruntime-gpu, and has replaced its files",
            REINSTALL_FOR_CUDA,
        )
    return Unavailable(
        "it needs an NVIDIA GPU, and onnxruntime-gpu in place of onnxruntime",
        f"pip uninstall -y onnxruntime && pip install {_PACKAGE}",
    )


def _gpu_name(number: int) -> str:
    """From the driver, since onnxruntime neither names a GPU nor says why it has none."""
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError as error:
        raise Unavailable(f"there is no NVIDIA driver ({_DRIVER})", _DRIVER_HINT) from error
    count, handle, version = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status not in (0, _NO_DEVICE):
        raise Unavailable(f"the NVIDIA driver does not start (CUDA error {status})", _DRIVER_HINT)
    if count.value == 0:
        raise Unavailable(
            "the NVIDIA driver finds no GPU", "check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
        )
    if number >= count.value:
        raise Unavailable(
            f"there is no GPU number {number}", f"give a device from 0 to {count.value - 1}"
        )
    driver.cuDriverGetVersion(ctypes.byref(version))
    has, needs = version.value // 1000, int(onnxruntime.cuda_version.partition(".")[0] or 0)
    if has < needs:
        raise Unavailable(
            f"the NVIDIA driver is for CUDA {has}, and onnxruntime-gpu needs CUDA {needs}",
            f"update the driver, or install a build of onnxruntime-gpu for CUDA {has}",
        )
    name = ctypes.create_string_buffer(256)
    driver.cuDeviceGet(ctypes.byref(handle), number)
    driver.cuDeviceGetName(name, len(name), handle)
    return name.value.decode(errors="replace")


@cache
def _load_libraries() -> str:
    """pip puts CUDA where the system's loader does not look. Gives the first complaint."""
    with redirect_stdout(io.StringIO()) as printed:
        onnxruntime.preload_dlls()
    return printed.getvalue().partition("\n")[0]
