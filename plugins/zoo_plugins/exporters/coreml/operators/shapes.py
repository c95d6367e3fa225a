"""Operators that measure, make or rearrange tensors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo_plugins.exporters.coreml.operators.elementwise import as_number
from zoo_plugins.exporters.coreml.program import (
    Unsupported,
    Value,
    dtype_of,
    is_constant,
    is_fixed,
    is_float,
)
from zoo_plugins.exporters.coreml.site import Converter, Site


def shape(site: Site) -> Value:
    axes = list(range(site.rank))[site.attribute("start", 0) : site.attribute("end")]
    sizes = [site.x.shape[axis] for axis in axes]
    if all(map(is_fixed, sizes)):
        return np.array(sizes, np.int64)
    return site.emit("gather", x=site.emit("shape", x=site.x), indices=axes, axis=0)


def reshape(site: Site) -> Value:
    wanted, copies = site.inputs[1], not site.attribute("allowzero", 0)
    known = wanted if is_constant(wanted) else wanted.sym_val
    if known is None:
        return site.emit("reshape", x=site.x, shape=wanted)
    copied = {axis for axis, size in enumerate(known) if copies and size == 0}
    sizes = [site.x.shape[axis] if axis in copied else size for axis, size in enumerate(known)]
    if (constant := _constant_shape(site.x, sizes)) is not None:
        if not constant:
            return site.emit("squeeze", x=site.x) if site.rank else site.x
        return site.emit("reshape", x=site.x, shape=constant)
    parts = [
        site.size(site.x, axis)
        if axis in copied
        else np.array([int(size)])
        if is_fixed(size)
        else site.emit("gather", x=wanted, indices=[axis], axis=0)
        for axis, size in enumerate(sizes)
    ]
    return site.emit("reshape", x=site.x, shape=site.emit("concat", values=tuple(parts), axis=0))


def _constant_shape(x: Value, sizes: Sequence[Any]) -> list[int] | None:
    """One flexible size can be left to -1, which spares the runtime all arithmetic on shapes."""
    if -1 in sizes and not all(map(is_fixed, sizes)):
        rest = math.prod(x.shape) / -math.prod(sizes)
        sizes = [rest if size == -1 and is_fixed(rest) else size for size in sizes]
    constant = [int(size) if is_fixed(size) else -1 for size in sizes]
    return constant if constant.count(-1) <= 1 else None


def flatten(site: Site, axis: int | None = None) -> Value:
    axis = site.attribute("axis", 1) if axis is None else axis
    sizes = [math.prod(site.x.shape[:axis]), math.prod(site.x.shape[axis:])]
    if (constant := _constant_shape(site.x, sizes)) is not None:
        return site.emit("reshape", x=site.x, shape=constant)
    return site.emit("flatten2d", x=site.x, axis=axis)


def squeeze(site: Site) -> Value:
    axes = site.setting("axes", 1)
    if axes is None:
        axes = [axis for axis, size in enumerate(site.fixed_shape(range(site.rank))) if size == 1]
    return site.emit("squeeze", x=site.x, axes=np.ravel(axes)) if np.size(axes) else site.x


def unsqueeze(site: Site) -> Value:
    axes = np.ravel(site.setting("axes", 1))
    if not site.rank and site.x.sym_val is not None:
        # coremltools follows a size through a reshape, and not through expand_dims.
        return site.emit("reshape", x=site.x, shape=[1] * len(axes))
    return site.emit("expand_dims", x=site.x, axes=np.sort(axes % (site.rank + len(axes))))


def transpose(site: Site) -> Value:
    order = site.attribute("perm", list(range(site.rank))[::-1])
    return site.emit("transpose", x=site.x, perm=order)


def concat(site: Site) -> Value:
    axis = site.axis(0)
    parts = tuple(part for part in site.inputs if part.shape[axis] != 0)
    return site.emit("concat", values=parts, axis=axis) if len(parts) > 1 else parts[0]


def split(site: Site) -> Value:
    axis, sizes = site.axis(0), site.setting("split", 1)
    count = site.attribute("num_outputs", len(site.node.outputs))
    if count == 1:
        return site.x
    if sizes is None:
        [whole] = site.fixed_shape([axis])
        each = -(-whole // count)
        sizes = [each] * (count - 1) + [whole - each * (count - 1)]
    return site.emit("split", x=site.x, split_sizes=sizes, axis=axis)


def expand(site: Site) -> Value:
    x, wanted = site.inputs
    if is_constant(wanted):
        if (missing := len(wanted) - site.rank) > 0:
            x = site.emit("expand_dims", x=x, axes=list(range(missing)))
        sizes = [1] * -missing + wanted.tolist()
        repeats = [size if own == 1 else 1 for own, size in zip(x.shape, sizes, strict=True)]
        return site.emit("tile", x=x, reps=repeats) if math.prod(repeats) != 1 else x
    zeros = site.emit("fill", shape=wanted, value=0.0 if is_float(x) else 0)
    result = site.emit("add", x=as_number(site, x), y=zeros)
    return site.cast(result, "bool") if dtype_of(x).kind == "b" else result


def constant_of_shape(site: Site) -> Value:
    value = site.attribute("value")
    return site.emit("fill", shape=site.x, value=value.numpy().reshape(()) if value else 0.0)


def pad(site: Site) -> Value:
    mode = site.require("mode", "constant", "reflect", "edge").replace("edge", "replicate")
    axes = site.setting("axes", 3, list(range(site.rank)))
    if site.input(1) is not None and not is_constant(site.input(1)):
        return _padded_at_run_time(site, axes)
    pads = site.setting("pads", 1)
    pairs = np.zeros((site.rank, 2), np.int32)
    pairs[axes] = np.reshape(pads, (2, -1)).T
    if not pairs.any():
        return site.x
    pairs = pairs[np.flatnonzero(pairs.any(axis=1))[0] :]
    if pairs.min() < 0 or (mode != "constant" and len(pairs) > 2):
        raise Unsupported("negative padding, or a mode other than constant on an early axis")
    value = float(np.ravel(site.setting("value", 2, 0.0))[0])
    x = site.cast(site.x, site.program.float_type if is_float(site.x) else "float32")
    if not is_float(site.x):
        site.program.float_type = "float32"
    padded = site.emit("pad", x=x, pad=pairs.ravel(), mode=mode, constant_val=value)
    return padded if is_float(site.x) else site.cast(padded, dtype_of(site.x).name)


def _padded_at_run_time(site: Site, axes: Sequence[int]) -> Value:
    """Each axis gets a border of one, which a gather repeats. That also cuts, as padding may."""
    site.require("mode", "constant")
    x, pads, emit = site.x, site.inputs[1], site.emit
    if not is_float(x):
        raise Unsupported("integers, with padding that is computed at run time")
    value = float(np.ravel(site.setting("value", 2, 0.0))[0])
    for place, axis in enumerate(axis % site.rank for axis in axes):
        places = (place, place + len(axes))
        if pads.sym_val is not None and all(pads.sym_val[each] == 0 for each in places):
            continue
        before, after = (emit("gather", x=pads, indices=each) for each in places)
        last = emit("add", x=emit("squeeze", x=site.size(x, axis)), y=1)
        start, end = emit("sub", x=1, y=before), emit("add", x=last, y=after)
        indices = emit("maximum", x=emit("range_1d", start=start, end=end, step=1), y=0)
        border = [1, 1, *[0, 0] * (site.rank - axis - 1)]
        x = emit("pad", x=x, pad=border, mode="constant", constant_val=value)
        x = emit("gather", x=x, indices=emit("minimum", x=indices, y=last), axis=axis)
    return x


def trilu(site: Site) -> Value:
    keep = np.triu if site.attribute("upper", 1) else np.tril
    kept = keep(np.ones(site.fixed_shape([-2, -1]), bool), site.setting("k", 1, 0))
    return site.emit("select", cond=kept, a=site.x, b=np.zeros((), dtype_of(site.x)))


OPERATORS: dict[str, Converter] = {
    "Concat": concat,
    "ConstantOfShape": constant_of_shape,
    "Expand": expand,
    "Flatten": flatten,
    "Pad": pad,
    "Range": lambda s: s.emit("range_1d", start=s.x, end=s.inputs[1], step=s.inputs[2]),
    "Reshape": reshape,
    "Shape": shape,
    "Size": lambda site: np.array(math.prod(site.fixed_shape(range(site.rank))), np.int64),
    "Split": split,
    "Squeeze": squeeze,
    "Tile": lambda site: site.emit("tile", x=site.x, reps=site.inputs[1]),
    "Transpose": transpose,
    "Trilu": trilu,
    "Unsqueeze": unsqueeze,
}
