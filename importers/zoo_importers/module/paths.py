"""Which way a call takes through a module's own code."""

import inspect
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import torch

import zoo_importers

_PACKAGES = tuple(f"{Path(str(one.__file__)).parent}{os.sep}" for one in (torch, np, zoo_importers))
_PYTHONS = (sysconfig.get_path("stdlib"), "<frozen")


@contextmanager
def steps_taken() -> Iterator[set[int]]:
    """The instructions that the block runs, told apart by their submodule, their caller and the
    turn of their loop. A call with no new step meets no condition that earlier ones did not."""
    steps: set[int] = set()
    callers = [0]

    def enter(frame: FrameType, *_: Any) -> Any:
        file = frame.f_code.co_filename
        if file.startswith(_PACKAGES) or (file.startswith(_PYTHONS) and "-packages" not in file):
            return None
        owner = frame.f_locals.get("self")
        place = (callers[-1], frame.f_code, id(owner) if isinstance(owner, torch.nn.Module) else 0)
        context, turn, last = hash(place), 0, -1
        callers.append(context)
        frame.f_trace_opcodes = True

        def step(frame: FrameType, event: str, _: Any) -> Any:
            nonlocal turn, last
            if event == "opcode":
                turn, last = turn + (frame.f_lasti < last), frame.f_lasti
                callers[-1] = hash((context, turn, last))
                steps.add(callers[-1])
            elif event == "return":
                callers.pop()
            return step

        return step

    if here := inspect.currentframe():
        here.f_trace_opcodes = True  # Python 3.12 sends none unless some frame asked beforehand.
    earlier = sys.gettrace()
    sys.settrace(enter)
    try:
        yield steps
    finally:
        sys.settrace(earlier)
