"""Layers that pad, crop, resize and rearrange the last axes: channel, height and width."""

from typing import Any

from onnx_ir import Value

from zoo.plugin import ZooError
from zoo_importers.coreml.networks.indexing import END
from zoo_importers.coreml.networks.network import (
    FLOAT,
    Layer,
    Network,
    Params,
    axis_of,
    choice,
)
from zoo_importers.coreml.networks.windows import borders
from zoo_importers.coreml.sampling import linear_inside_corners

_PAD_MODES = {"constant": "constant", "reflection": "reflect", "replication": "edge"}
_GRIDS = {
    "DEFAULT": "asymmetric",
    "ALIGN_CORNERS_TRUE": "align_corners",
    "ALIGN_CORNERS_FALSE": "half_pixel",
    "UPSAMPLE_MODE": "asymmetric",
    "STRICT_ALIGN_ENDPOINTS_MODE": "align_corners",
    "ALIGN_ENDPOINTS_MODE": "align_corners",
}


def padding(net: Network, p: Params, x: Value) -> Value:
    kind = p.WhichOneof("PaddingType")
    if kind is None:
        raise ZooError("its padding is of an unknown kind")
    top, left, bottom, right = borders(p.paddingAmounts)
    others = [0] * axis_of(x, -2)
    pads = net.ints([*others, top, left, *others, bottom, right])
    return net.Pad(x, pads, net.number(p.constant.value), mode=_PAD_MODES[kind])


def crop(net: Network, p: Params, x: Value, like: Value | None = None) -> Value:
    if like is None:
        top, left, bottom, right = borders(p.cropAmounts)
        ends = net.ints([-bottom or END, -right or END])
    else:
        top, left = p.offset
        ends = net.joined(
            [
                size + first if isinstance(size, int) else net.Add(size, net.ints([first]))
                for size, first in zip(net.sizes(like, -2), (top, left), strict=True)
            ]
        )
    return net.Slice(x, net.ints([top, left]), ends, net.ints([-2, -1]))


def upsample(net: Network, p: Params, x: Value) -> Value:
    height, width = p.fractionalScalingFactor or p.scalingFactor or (1, 1)
    grid = _GRIDS[choice(p, "linearUpsampleMode")]
    how: dict[str, Any] = {"mode": "linear", "coordinate_transformation_mode": grid}
    if choice(p, "mode") == "NN":
        how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}

    def resize(images: Value) -> Value:
        scales = net.constant([1, 1, height, width], FLOAT)
        if not p.fractionalScalingFactor:
            return net.Resize(images, None, scales, **how)
        # The grid follows the rounded size, and not the factor.
        sizes = net.indices(net.Mul(net.floats(net.Shape(images)), scales))
        return net.Resize(images, None, None, sizes, **how)

    return net.on_images(x, resize)


def resize_bilinear(net: Network, p: Params, x: Value) -> Value:
    height, width = p.targetSize or (1, 1)
    method = choice(p.mode, "samplingMethod")
    if method == "ROI_ALIGN_MODE":
        x = linear_inside_corners(net, x, -2, net.constant(height))
        return linear_inside_corners(net, x, -1, net.constant(width))
    region, grid = None, _GRIDS[method]
    if method == "ALIGN_ENDPOINTS_MODE" and 1 in (height, width):
        # A single sample is taken from the middle.
        region, grid = net.constant([0] * 4 + [1] * 4, FLOAT), "tf_crop_and_resize"

    def resize(images: Value) -> Value:
        sizes = net.joined([*net.sizes(images, 0, 2), height, width])
        return net.Resize(
            images, region, None, sizes, mode="linear", coordinate_transformation_mode=grid
        )

    return net.on_images(x, resize)


def reorganize(net: Network, p: Params, x: Value) -> Value:
    mode = choice(p, "mode")
    if mode == "SPACE_TO_DEPTH":
        return net.on_images(x, lambda images: net.SpaceToDepth(images, blocksize=p.blockSize))
    order = "CRD" if mode == "PIXEL_SHUFFLE" else "DCR"
    return net.on_images(x, lambda v: net.DepthToSpace(v, blocksize=p.blockSize, mode=order))


def flatten(net: Network, p: Params, x: Value) -> Value:
    if choice(p, "mode") == "CHANNEL_LAST":
        x = net.transpose_last(x, 1, 2, 0)
    return net.reshape(x, [*[0] * axis_of(x, -3), -1, 1, 1])


def reshape(net: Network, p: Params, x: Value) -> Value:
    *sequence, channels, height, width = p.targetShape
    # 0 keeps an axis as it is. The batch is never changed.
    outer = [*sequence, 0] if sequence else [0] * axis_of(x, -3)
    if choice(p, "mode") == "CHANNEL_FIRST":
        return net.reshape(x, [*outer, channels, height, width])
    x = net.reshape(net.transpose_last(x, 1, 2, 0), [*outer, height, width, channels])
    return net.transpose_last(x, 2, 0, 1)


def permute(net: Network, p: Params, x: Value) -> Value:
    # The layer numbers the axes of [sequence, batch, C, H, W] without the batch.
    first, *rest = (axis and axis + 1 for axis in p.axis or range(4))
    return net.Transpose(x, perm=[first, 1, *rest])


LAYERS: dict[str, Layer] = {
    "padding": padding,
    "crop": crop,
    "upsample": upsample,
    "resizeBilinear": resize_bilinear,
    "reorganizeData": reorganize,
    "flatten": flatten,
    "reshape": reshape,
    "permute": permute,
}
