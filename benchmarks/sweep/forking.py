"""Running each step in a fork of one process that has already imported the heavy libraries."""

import gc
import importlib
import os
import pickle
import resource
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

_CPU_SECONDS = 120
_WALL_SECONDS = 900
_MEMORY = 6 * 2**30
_HEAVY = (
    "torch.onnx.utils",
    "transformers.models.auto.image_processing_auto",
    "transformers.models.auto.processing_auto",
    "transformers.models.auto.tokenization_auto",
    "transformers.models.mixtral.modeling_mixtral",
    "onnx.reference",
    "onnx_ir.passes.common",
    "onnxruntime",
)


class StepFailed(Exception):
    pass


def warm_up() -> None:
    """zoo itself is left out, so that no trial inherits its state."""
    os.environ.update(OMP_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1", HF_HUB_OFFLINE="1")
    warnings.simplefilter("ignore")
    gc.disable()
    for module in _HEAVY:
        importlib.import_module(module)
    sys.modules["transformers"].logging.set_verbosity_error()
    sys.modules["transformers"].logging.disable_progress_bar()
    _one_thread_a_session(sys.modules["onnxruntime"])
    gc.freeze()
    gc.enable()


def _one_thread_a_session(onnxruntime: Any) -> None:
    """On models this small, a pool of threads only spins."""

    class SessionOptions(onnxruntime.SessionOptions):
        def __init__(self) -> None:
            super().__init__()
            self.intra_op_num_threads = 1

    onnxruntime.SessionOptions = SessionOptions


def forked(step: Callable[[], T], log: Path) -> T:
    """The step's result. Raises `StepFailed` if it raises, crashes or passes a limit."""
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            with open(writing, "wb") as reply:  # noqa: PTH123 - a descriptor
                pickle.dump(_confined(step, log), reply)
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as reply:  # noqa: PTH123
        answer = reply.read()
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if -code in (signal.SIGXCPU, signal.SIGALRM):
        raise StepFailed(f"it ran past the sweep's limit of {_CPU_SECONDS} s")
    if not answer:
        raise StepFailed(f"it crashed with status {code}")
    value, failure = pickle.loads(answer)
    if failure is not None:
        raise StepFailed(failure)
    return value


def _confined(step: Callable[[], T], log: Path) -> tuple[T | None, str | None]:
    resource.setrlimit(resource.RLIMIT_CPU, (_CPU_SECONDS, _CPU_SECONDS + 5))
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.alarm(_WALL_SECONDS)
    with log.open("ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    try:
        return step(), None
    except Exception as error:
        traceback.print_exc()
        message = getattr(error, "message", f"{type(error).__name__}: {error}")
        return None, " ".join(str(message).split())[:600]
