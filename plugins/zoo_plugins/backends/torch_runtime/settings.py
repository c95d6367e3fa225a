"""torch's process-wide settings, set for one call and put back after it."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

# The settings are the whole process's, and so are the GPU's streams and recorded memory.
_TURN = threading.RLock()

# Each can make float32 compute in TF32 or bfloat16. cuDNN's convolutions do so by default.
_FLOAT32_SWITCHES = {
    "cpu": (torch.backends.mkldnn.matmul, torch.backends.mkldnn.conv),
    "cuda": (torch.backends.cuda.matmul, torch.backends.cudnn.conv),
}


@contextmanager
def exact_inference(on_gpu: bool, threads: int) -> Iterator[None]:
    """One call at a time, without gradients, and in the types that the graph names."""
    device_type = "cuda" if on_gpu else "cpu"
    with _TURN, torch.inference_mode(), ExitStack() as undo:
        for switch in _FLOAT32_SWITCHES[device_type]:
            if (before := switch.fp32_precision) not in ("ieee", "none"):
                switch.fp32_precision = "ieee"
                undo.callback(_restore_precision, switch, before)
        if torch.is_autocast_enabled(device_type):
            undo.enter_context(torch.autocast(device_type, enabled=False))
        if threads and threads != (usual := torch.get_num_threads()):
            torch.set_num_threads(threads)
            undo.callback(torch.set_num_threads, usual)
        if on_gpu and torch.backends.cuda.cudnn_sdp_enabled():
            # cuDNN builds its attention anew for each shape, and a decoder's changes every step.
            torch.backends.cuda.enable_cudnn_sdp(False)
            undo.callback(torch.backends.cuda.enable_cudnn_sdp, True)
        yield


def _restore_precision(switch: "torch.backends._FP32Precision", before: str) -> None:
    """A switch that only followed a more general one goes on following it."""
    switch.fp32_precision = "none"
    if switch.fp32_precision != before:
        switch.fp32_precision = before
