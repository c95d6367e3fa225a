"""Which way a call takes through a module's own code."""

import inspect
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import torch

import zoo_importers
from zoo_importers._calls.trees import leaves

_PACKAGES = tuple(f"{Path(str(one.__file__)).parent}{os.sep}" for one in (torch, np, zoo_importers))
_PYTHONS = (sysconfig.get_path("stdlib"), "<frozen")


_SIZING = frozenset(
    {
        *("interpolate", "pad", "__getitem__", "narrow", "view", "reshape", "expand"),
        *("squeeze", "unsqueeze", "flatten", "contiguous", "clone"),
    }
)


@dataclass(frozen=True)
class Way:
    steps: set[int]
    sums: list[tuple[object, ...]]
    """The calls that compute, with their weights and fractions."""

    def is_like(self, other: "Way") -> bool:
        """Whether they differ only in calls that resize. Those show on any values, while a
        `clamp`, say, may change nothing in the values that were tried."""
        return self.steps == other.steps or self.sums == other.sums


@contextmanager
def way_taken() -> Iterator[Way]:
    with _Sums() as mode, _steps_taken() as steps:
        yield Way(steps, mode.sums)


class _Sums(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.sums: list[tuple[object, ...]] = []

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if name not in _SIZING and any(torch.is_tensor(leaf) for _, leaf in leaves(result)):
            given = (*args, *(kwargs or {}).values())
            weights = (id(one) for one in given if isinstance(one, torch.nn.Parameter))
            kinds = (float, bool, str, *[int] * ("clamp" in name or "clip" in name))
            self.sums.append((name, *weights, *(one for one in given if type(one) in kinds)))
        return result


@contextmanager
def _steps_taken() -> Iterator[set[int]]:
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
