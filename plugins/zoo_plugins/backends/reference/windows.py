"""The sliding windows that convolution and pooling share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Axis:
    """How a window moves along one spatial axis."""

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    overhang: int
    """How far the last window reaches past the padding, under `ceil_mode`."""
    count: int


def slide(
    sizes: Sequence[int],
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[Axis]:
    axes = []
    for index, (size, kernel) in enumerate(zip(sizes, kernel_shape, strict=True)):
        stride = strides[index] if strides else 1
        dilation = dilations[index] if dilations else 1
        span = (kernel - 1) * dilation + 1
        before, after = pads[index :: len(sizes)] if pads and auto_pad != "VALID" else (0, 0)
        if auto_pad.startswith("SAME"):
            before, after = split_padding(max(0, span - 1 - (size - 1) % stride), auto_pad)
        room = before + size + after - span
        count = room // stride + 1
        if ceil_mode and room % stride and count * stride < before + size:
            count += 1
        if count < 0:
            raise ValueError(f"a window of {span} does not fit an axis of {size}")
        overhang = max(0, (count - 1) * stride - room)
        axes.append(Axis(kernel, stride, dilation, before, after, overhang, count))
    return axes


def split_padding(total: int, auto_pad: str) -> tuple[int, int]:
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return before, total - before


def padded(x: np.ndarray, axes: Sequence[Axis], fill: Any = 0) -> np.ndarray:
    widths = [(0, 0)] * (x.ndim - len(axes))
    widths += [(axis.before, axis.after + axis.overhang) for axis in axes]
    return np.pad(x, widths, constant_values=fill)


def taps(x: np.ndarray, axes: Sequence[Axis]) -> Iterator[np.ndarray]:
    """For each place in the kernel, a view of what lies under it in every window."""
    for place in np.ndindex(*(axis.kernel for axis in axes)):
        starts = (offset * axis.dilation for offset, axis in zip(place, axes, strict=True))
        cuts = (
            slice(start, start + axis.count * axis.stride, axis.stride)
            for start, axis in zip(starts, axes, strict=True)
        )
        index: tuple[Any, ...] = (..., *cuts)
        yield x[index]
