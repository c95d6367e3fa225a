"""The two backends, which differ only in their device."""

import warnings
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from zoo.plugin import Unavailable, thread_limit
from zoo_plugins.backends.threads import check_threads
from zoo_plugins.backends.torch_runtime.devices import Cpu, Cuda, Device

if TYPE_CHECKING:
    from zoo_plugins.backends.torch_runtime.session import TorchSession

_MAX_THREADS = 1024

_gpu = cache(Cuda)


class _TorchBackend:
    version = str(torch.__version__)
    thread_safe = True

    def __init__(self, device: Device, threads: int, replay: bool) -> None:
        check_threads("torch", threads, _MAX_THREADS, "to leave the number to torch")
        self.device = device.name
        self._options = (device, threads or min(thread_limit(), torch.get_num_threads()), replay)

    def load(self, model: Path) -> "TorchSession":
        # Finding out that there is no GPU needs none of this.
        from zoo_plugins.backends.torch_runtime.session import TorchSession

        return TorchSession(model, *self._options)


class CpuBackend(_TorchBackend):
    def __init__(self, threads: int = 0) -> None:
        super().__init__(Cpu(), threads, replay=False)


class CudaBackend(_TorchBackend):
    """On torch's current GPU. With `replay=false` it records no CUDA graphs."""

    def __init__(self, threads: int = 0, replay: bool = True) -> None:
        if not torch.backends.cuda.is_built():
            raise Unavailable(
                f"torch {torch.__version__} was built without CUDA",
                hint="on a machine with an NVIDIA GPU, install a CUDA build of torch: "
                "https://pytorch.org/get-started/locally/ gives the command",
            )
        # torch says why only in a warning, as when the driver is too old.
        with warnings.catch_warnings(record=True) as reasons:
            warnings.simplefilter("always")
            is_available = torch.cuda.is_available()
        if not is_available:
            raise Unavailable(
                "torch finds no CUDA device" + "".join(f": {r.message}" for r in reasons[:1]),
                hint=f"it needs an NVIDIA GPU: install a driver for CUDA {torch.version.cuda}, "
                "and check `nvidia-smi` and CUDA_VISIBLE_DEVICES",
            )
        super().__init__(_gpu(torch.cuda.current_device()), threads, replay)
