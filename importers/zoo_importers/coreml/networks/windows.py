"""Convolution and pooling, in two and three dimensions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from onnx_ir import Value

from zoo.plugin import ZooError
from zoo_importers.coreml.networks import weights
from zoo_importers.coreml.networks.network import (
    Layer,
    Network,
    Params,
    choice,
    fixed_size,
    shape,
)

_POOLS = {"MAX": "MaxPool", "AVERAGE": "AveragePool", "L2": "LpPool"}
_AXES_3D = ("Depth", "Height", "Width")
_SIDES_3D = ("Front", "Top", "Left", "Back", "Bottom", "Right")


@dataclass(frozen=True)
class Window:
    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    pads: list[int]
    """Before each axis, and then after each."""
    same: str | None = None
    """ONNX's name for the "same" padding that takes the place of `pads`."""

    def __post_init__(self) -> None:
        if min(*self.kernel, *self.strides, *self.dilations) < 1:
            raise ZooError("its kernel, stride or dilation is 0")

    @property
    def extents(self) -> list[int]:
        return [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]

    def shared_out(self, totals: Sequence[int]) -> list[int]:
        """Pads that put half of each total on either side."""
        before = [max(0, total + (self.same == "SAME_LOWER")) // 2 for total in totals]
        return before + [total - first for total, first in zip(totals, before, strict=True)]

    def attributes(self, x: Value) -> dict[str, Any]:
        attributes = {"kernel_shape": self.kernel, "strides": self.strides}
        if self.same is None:
            return {**attributes, "pads": self.pads}
        # Runtimes differ on auto_pad, so it is kept for when the pads depend on a flexible size.
        totals = []
        for size, extent, stride in zip(shape(x)[2:], self.extents, self.strides, strict=True):
            if size is None and stride > 1:
                return {**attributes, "auto_pad": self.same}
            totals.append(max(0, extent - ((size or 0) % stride or stride)))
        return {**attributes, "pads": self.shared_out(totals)}


def borders(amounts: Params) -> list[int]:
    """Top, left, bottom and right."""
    if not amounts.borderAmounts:
        return [0, 0, 0, 0]
    height, width = amounts.borderAmounts
    return [height.startEdgeSize, width.startEdgeSize, height.endEdgeSize, width.endEdgeSize]


def _window(p: Params, dilations: Sequence[int] = ()) -> Window:
    same = None
    if p.HasField("same"):
        heavy = choice(p.same, "asymmetryMode")
        same = "SAME_UPPER" if heavy == "BOTTOM_RIGHT_HEAVY" else "SAME_LOWER"
    kernel, strides = list(p.kernelSize) or [3, 3], list(p.stride) or [1, 1]
    return Window(kernel, strides, list(dilations) or [1, 1], borders(p.valid.paddingAmounts), same)


def _window_3d(p: Params) -> Window:
    padding = choice(p, "paddingType")
    return Window(
        [getattr(p, f"kernel{axis}") for axis in _AXES_3D],
        [getattr(p, f"stride{axis}") for axis in _AXES_3D],
        [getattr(p, f"dilation{axis}", 1) for axis in _AXES_3D],
        [getattr(p, f"customPadding{side}") if padding == "CUSTOM" else 0 for side in _SIDES_3D],
        "SAME_UPPER" if padding == "SAME" else None,
    )


def convolution(net: Network, p: Params, x: Value, kernel: Value | None = None) -> Value:
    window = _window(p, p.dilationFactor)
    inputs = p.kernelChannels * (1 if p.isDeconvolution else p.nGroups or 1)
    return net.on_images(x, lambda images: _convolve(net, p, images, window, inputs, kernel))


def _convolve(
    net: Network, p: Params, x: Value, window: Window, inputs: int, kernel: Value | None = None
) -> Value:
    groups = p.nGroups or 1
    if shape(x)[1] not in (inputs, None):
        raise ZooError(f"it takes {inputs} channels, and its input has {shape(x)[1]}")
    if kernel is None:
        first, second = (inputs, p.outputChannels)[:: 1 if p.isDeconvolution else -1]
        sizes = [first, second // groups, *window.kernel]
        kernel = net.weight(weights.read(p.weights, sizes, channel_axis=int(p.isDeconvolution)))
    bias = [net.weight(weights.read(p.bias, [p.outputChannels]))] if p.hasBias else []
    common = {"group": groups, "dilations": window.dilations}
    if not p.isDeconvolution:
        return net.Conv(x, kernel, *bias, **common, **window.attributes(x))
    pads = _deconvolution_pads(window, x, p.outputShape)
    return net.ConvTranspose(
        x,
        kernel,
        *bias,
        **common,
        strides=window.strides,
        pads=[max(0, pad) for pad in pads],
        output_padding=[max(0, -pad) for pad in pads[len(window.kernel) :]],
    )


def _deconvolution_pads(window: Window, x: Value, wanted: Sequence[int]) -> list[int]:
    """What is cut from each side of the full result. A negative amount extends it."""
    steps = list(zip(window.extents, window.strides, strict=True))
    if not wanted:
        return window.shared_out([e - s for e, s in steps]) if window.same else window.pads
    totals = [
        (fixed_size(x, 2 + axis) - 1) * stride + extent - size
        for axis, ((extent, stride), size) in enumerate(zip(steps, wanted, strict=True))
    ]
    if not any(window.pads):
        return window.shared_out(totals)
    before = window.pads[: len(totals)]
    return before + [total - first for total, first in zip(totals, before, strict=True)]


def pooling(net: Network, p: Params, x: Value) -> Value:
    kind = choice(p, "type")
    if p.globalPooling:
        return net.on_images(x, lambda images: net.node(f"Global{_POOLS[kind]}", images)[0])
    window, exclude = _window(p), p.avgPoolExcludePadding
    if p.HasField("includeLastPixel"):
        pads = list(p.includeLastPixel.paddingAmounts) or [0, 0]
        return net.on_images(x, lambda v: _pool_to_last_pixel(net, v, kind, window, pads, exclude))
    return net.on_images(x, lambda images: _pool(net, images, kind, window, exclude))


def _pool(net: Network, x: Value, kind: str, window: Window, exclude_padding: bool) -> Value:
    counted = int(not exclude_padding) if kind == "AVERAGE" else None
    return net.node(_POOLS[kind], x, count_include_pad=counted, **window.attributes(x))[0]


def _pool_to_last_pixel(
    net: Network, x: Value, kind: str, window: Window, pads: list[int], exclude_padding: bool
) -> Value:
    # Rounding up is the same as a stride less one of further padding, short of a window that
    # would hold no pixel. Runtimes differ on ceil_mode, and agree on this.
    after = [
        min(pad + stride, kernel) - 1
        for pad, stride, kernel in zip(pads, window.strides, window.kernel, strict=True)
    ]
    if kind == "AVERAGE" and not exclude_padding and any(pads):
        # The stated padding counts towards the average, and the further padding does not.
        x = net.Pad(x, net.ints([0, 0, *pads] * 2))
        pads, after = [0, 0], [end - pad for end, pad in zip(after, pads, strict=True)]
    return _pool(net, x, kind, replace(window, pads=pads + after), exclude_padding=True)


LAYERS: dict[str, Layer] = {
    "convolution": convolution,
    "convolution3d": lambda net, p, x: _convolve(net, p, x, _window_3d(p), p.inputChannels),
    "pooling": pooling,
    "pooling3d": lambda net, p, x: _pool(
        net, x, choice(p, "type"), _window_3d(p), p.countExcludePadding
    ),
    "globalPooling3d": lambda net, p, x: net.node(f"Global{_POOLS[choice(p, 'type')]}", x)[0],
}
