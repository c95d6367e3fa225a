"""Convolutions and pools."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from zoo_plugins.exporters.coreml.operators.layers import scale_and_shift
from zoo_plugins.exporters.coreml.program import Array, Unsupported, Value
from zoo_plugins.exporters.coreml.site import Converter, Site


def _window(site: Site, kernel: Sequence[int], dilations: Sequence[int]) -> dict[str, Any]:
    """The strides, and the padding before and after each axis."""
    count = len(kernel)
    strides = site.attribute("strides", [1] * count)
    pads = np.reshape(site.attribute("pads", [0] * 2 * count), (2, count))
    automatic = site.require("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if automatic.startswith("SAME"):
        sizes = np.array(site.fixed_shape(range(2, site.rank)))
        reach = (np.array(kernel) - 1) * dilations + 1
        total = np.maximum((-(-sizes // strides) - 1) * strides + reach - sizes, 0)
        pads = np.array([total // 2, total - total // 2])[:: 1 if automatic == "SAME_UPPER" else -1]
    return {"strides": strides, "pad_type": "custom", "pad": pads.T.ravel()}


def _convolution(site: Site, kernel: Array) -> dict[str, Any]:
    site.attribute("kernel_shape")
    dilations = site.attribute("dilations", [1] * (site.rank - 2))
    window = _window(site, kernel.shape[2:], dilations)
    return window | {"x": site.x, "dilations": dilations, "groups": site.attribute("group", 1)}


def conv(site: Site) -> Value:
    kernel = site.constant(1)
    bias = np.zeros(len(kernel), np.float32) if site.input(2) is None else site.constant(2)
    if (found := site.follower("BatchNormalization")) and len(found[0].outputs) == 1:
        site.absorb(found[0])
        scale, shift = scale_and_shift(found[1], found[0].attributes.get_float("epsilon", 1e-5))
        kernel, bias = kernel * scale.reshape(-1, *[1] * (kernel.ndim - 1)), bias * scale + shift
    weight = site.program.weight(kernel)
    return site.emit("conv", weight=weight, bias=bias, **_convolution(site, kernel))


def conv_transpose(site: Site) -> Value:
    site.require("auto_pad", "NOTSET", "VALID")
    kernel = site.constant(1)
    arguments = _convolution(site, kernel)
    # Padding is what is cut off here, so output padding cuts off less.
    arguments["pad"][1::2] -= site.attribute("output_padding", 0)
    if arguments["pad"].min() < 0:
        raise Unsupported("output_padding beyond the padding")
    bias = None if site.input(2) is None else site.constant(2)
    return site.emit("conv_transpose", weight=kernel, bias=bias, **arguments)


def pool(operation: str, site: Site) -> Value:
    kernel = site.attribute("kernel_shape")
    site.attribute("storage_order")
    arguments = _window(site, kernel, site.require("dilations", [1] * len(kernel)))
    if operation == "avg_pool":
        arguments["exclude_padding_from_average"] = not site.attribute("count_include_pad", 0)
    ceil = bool(site.attribute("ceil_mode", 0))
    return site.emit(operation, x=site.x, kernel_sizes=kernel, ceil_mode=ceil, **arguments)


OPERATORS: dict[str, Converter] = {
    "AveragePool": partial(pool, "avg_pool"),
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "MaxPool": partial(pool, "max_pool"),
}
