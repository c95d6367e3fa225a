"""Resize, one axis after another. Core ML's own operations sample in only some of ONNX's ways."""

from collections.abc import Callable
from functools import partial

import numpy as np

from zoo_plugins.exporters.coreml.folding import fold
from zoo_plugins.exporters.coreml.program import Array, Unsupported, Value, is_constant, is_fixed
from zoo_plugins.exporters.coreml.site import Converter, Site

_PLACING = "coordinate_transformation_mode"


def resize(site: Site) -> Value:
    if site.attribute(_PLACING) == "tf_crop_and_resize":
        raise Unsupported(f"{_PLACING}=tf_crop_and_resize")
    site.require("keep_aspect_ratio_policy", "stretch")
    site.require("axes", None)
    site.unread.clear()
    by_size = site.input(3) is not None
    wanted: Value = site.input(3) if by_size else site.constant(1 if site.opset < 11 else 2)
    known = wanted if is_constant(wanted) else wanted.sym_val
    if not by_size and (native := _upsampled(site, wanted)) is not None:
        return native
    result = site.x
    for axis, size in enumerate(site.x.shape):
        target = None if known is None else known[axis]
        if target == (size if by_size else 1):
            continue
        if target is not None and is_fixed(target) and is_fixed(size):
            result = _mixed(site, result, axis, _weights(site, size, target, by_size))
        elif by_size:
            result = _sampled(site, result, axis, site.emit("gather", x=wanted, indices=axis), None)
        else:
            result = _sampled(site, result, axis, None, float(wanted[axis]))
    return result


def _weights(site: Site, size: int, target: Value, by_size: bool) -> Array:
    """Resizing an identity matrix brings them out."""
    goal = np.array([size, target], np.int64) if by_size else np.array([1, target], np.float32)
    unused = np.zeros(0, np.float32) if site.opset < 13 else None
    settings = [goal] if site.opset < 11 else [unused, unused, goal] if by_size else [unused, goal]
    return fold(site.node, [np.eye(size, dtype=np.float32), *settings], site.opset)[0]


def _mixed(site: Site, x: Value, axis: int, weights: Array) -> Value:
    if np.isin(weights, (0, 1)).all():
        return site.emit("gather", x=x, indices=weights.argmax(axis=0), axis=axis)
    if axis == site.rank - 1:
        return site.emit("matmul", x=x, y=weights)
    order = list(range(site.rank))
    order[axis], order[-1] = order[-1], axis
    mixed = site.emit("matmul", x=site.emit("transpose", x=x, perm=order), y=weights)
    return site.emit("transpose", x=mixed, perm=order)


def _placing(site: Site) -> str:
    if site.opset < 11:
        return "asymmetric"
    others = ("align_corners", "asymmetric", "pytorch_half_pixel")
    return str(site.require(_PLACING, "half_pixel", *others))


def _upsampled(site: Site, scales: Array) -> Value | None:
    """Core ML's own operation, for a picture of flexible size that grows by whole factors."""
    if site.rank != 4 or all(map(is_fixed, site.x.shape[2:])) or site.attribute("mode") != "linear":
        return None
    if (scales[:2] != 1).any() or (scales % 1).any() or _placing(site) == "asymmetric":
        return None
    return site.emit(
        "upsample_bilinear",
        x=site.x,
        scale_factor_height=int(scales[2]),
        scale_factor_width=int(scales[3]),
        align_corners=_placing(site) == "align_corners",
    )


def _sampled(site: Site, x: Value, axis: int, size: Value | None, scale: Value | None) -> Value:
    """At places that are computed as the program runs, from the new `size` or else the `scale`."""
    mode, emit = site.require("mode", "nearest", "linear"), site.emit
    site.require("antialias", 0)
    precision, site.program.float_type = site.program.float_type, "float32"
    old = site.cast(emit("squeeze", x=site.size(x, axis)), "float32")
    new = (
        emit("floor", x=emit("mul", x=old, y=scale)) if size is None else site.cast(size, "float32")
    )
    last = emit("sub", x=old, y=1.0)
    places = _places(site, last, new, scale or emit("real_div", x=new, y=old))
    places = emit("minimum", x=emit("maximum", x=places, y=0.0), y=last)
    if mode == "nearest":
        indices = site.cast(_rounding(site, scale)(x=places), "int32")
        site.program.float_type = precision
        return emit("gather", x=x, indices=indices, axis=axis)
    below, above = emit("floor", x=places), emit("ceil", x=places)
    share = emit(
        "reshape", x=emit("sub", x=places, y=below), shape=[-1, *[1] * (site.rank - axis - 1)]
    )
    site.program.float_type = precision
    low, high = (
        emit("gather", x=x, indices=site.cast(i, "int32"), axis=axis) for i in (below, above)
    )
    return emit("add", x=low, y=emit("mul", x=emit("sub", x=high, y=low), y=share))


def _places(site: Site, last: Value, new: Value, scale: Value) -> Value:
    """Where each sample lies among the old ones."""
    emit, placing = site.emit, _placing(site)
    steps = site.cast(emit("range_1d", start=0, end=site.cast(new, "int32"), step=1), "float32")
    if placing == "asymmetric":
        return emit("real_div", x=steps, y=scale)
    gaps = emit("sub", x=new, y=1.0)
    if placing == "align_corners":
        return emit("real_div", x=emit("mul", x=steps, y=last), y=emit("maximum", x=gaps, y=1.0))
    places = emit("sub", x=emit("real_div", x=emit("add", x=steps, y=0.5), y=scale), y=0.5)
    # torch's form takes a lone sample from the start.
    return places if placing == "half_pixel" else emit("mul", x=places, y=emit("sign", x=gaps))


def _rounding(site: Site, scale: float | None) -> Callable[..., Value]:
    if site.opset < 11:
        return partial(site.emit, "ceil" if scale and scale < 1 else "floor")
    way = site.attribute("nearest_mode", "round_prefer_floor")
    if way in ("floor", "ceil"):
        return partial(site.emit, way)
    operation, shift = ("ceil", -0.5) if way == "round_prefer_floor" else ("floor", 0.5)
    return lambda x: site.emit(operation, x=site.emit("add", x=x, y=shift))


OPERATORS: dict[str, Converter] = {"Resize": resize}
