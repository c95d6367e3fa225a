"""Operators that pick, find or replace elements."""

from functools import partial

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

_TO_THE_END = 2**31 - 1


def gather(operation: str, site: Site) -> Value:
    axis, x = site.axis(0), as_number(site, site.x)
    indices = _from_the_start(site, site.inputs[1], axis)
    if is_constant(x):
        x = site.program.weight(x)
    return _like_the_input(site, site.emit(operation, x=x, indices=indices, axis=axis))


def gather_nd(site: Site) -> Value:
    site.require("batch_dims", 0)
    x, indices = as_number(site, site.x), _coordinates(site)
    return _like_the_input(site, site.emit("gather_nd", x=x, indices=indices))


def scatter_nd(site: Site) -> Value:
    indices, updates = _coordinates(site), as_number(site, site.inputs[2])
    if len(indices.shape) == 1:
        indices, updates = (site.emit("expand_dims", x=x, axes=[0]) for x in (indices, updates))
    return _scattered(site, "scatter_nd", indices=indices, updates=updates)


def scatter_elements(site: Site) -> Value:
    axis, updates = site.axis(0), as_number(site, site.inputs[2])
    indices = _from_the_start(site, site.inputs[1], axis)
    if all(site.x.shape[each] == size for each, size in enumerate(indices.shape) if each != axis):
        return _scattered(site, "scatter_along_axis", indices=indices, updates=updates, axis=axis)
    # Core ML's wants an index for every row, where ONNX's may have fewer.
    zeros, coordinates = site.emit("mul", x=indices, y=0), []
    for each in range(site.rank):
        end = site.emit("squeeze", x=site.size(indices, each))
        steps = site.emit("range_1d", start=0, end=end, step=1)
        steps = site.emit("reshape", x=steps, shape=[-1, *[1] * (site.rank - each - 1)])
        coordinates.append(indices if each == axis else site.emit("add", x=zeros, y=steps))
    places = site.emit("stack", values=tuple(coordinates), axis=site.rank)
    return _scattered(site, "scatter_nd", indices=places, updates=updates)


def _scattered(site: Site, operation: str, **arguments: Value) -> Value:
    mode = site.require("reduction", "none", "add", "mul", "max", "min").replace("none", "update")
    data = as_number(site, site.x)
    return _like_the_input(site, site.emit(operation, data=data, mode=mode, **arguments))


def non_zero(site: Site) -> Value:
    if not site.rank:
        raise Unsupported("of a scalar")
    if is_float(site.x):  # A cast to float16 would make zeros of small values.
        site.program.float_type = dtype_of(site.x).name
    return site.emit("transpose", x=site.emit("non_zero", x=site.x), perm=[1, 0])


def _coordinates(site: Site) -> Value:
    """The indices of GatherND or ScatterND, counted from the start."""
    indices = site.inputs[1]
    if not is_fixed(indices.shape[-1]):
        raise Unsupported("indices whose last axis has a flexible size")
    sizes = [site.size(site.x, axis) for axis in range(indices.shape[-1])]
    return _wrapped(site, indices, site.emit("concat", values=tuple(sizes), axis=0))


def _like_the_input(site: Site, result: Value) -> Value:
    return site.cast(result, "bool") if dtype_of(site.x).kind == "b" else result


def _from_the_start(site: Site, indices: Value, axis: int) -> Value:
    """From iOS 17 on, a negative index is undefined."""
    size = site.x.shape[axis]
    if is_constant(indices) and (is_fixed(size) or (indices >= 0).all()):
        return np.where(indices < 0, indices + int(size), indices) if is_fixed(size) else indices
    if is_fixed(size):
        return _wrapped(site, indices, int(size))
    return _wrapped(site, indices, site.emit("squeeze", x=site.size(site.x, axis)))


def _wrapped(site: Site, indices: Value, size: Value) -> Value:
    negative = site.emit("less", x=indices, y=0)
    return site.emit("select", cond=negative, a=site.emit("add", x=indices, y=size), b=indices)


def slice_(site: Site) -> Value:
    starts = np.array(site.attribute("starts")) if site.input(1) is None else site.input(1)
    ends = np.array(site.attribute("ends")) if site.input(2) is None else site.input(2)
    count = starts.shape[0]
    axes = [axis % site.rank for axis in site.setting("axes", 3, range(count))]
    steps = site.setting("steps", 4, [1] * count)
    begin: list[Value] = [0] * site.rank
    end: list[Value] = [0] * site.rank
    stride, open_ended = [1] * site.rank, [True] * site.rank
    for place, (axis, step) in enumerate(zip(axes, steps, strict=True)):
        start, stop = (_element(site, vector, place) for vector in (starts, ends))
        is_open = isinstance(stop, int) and stop * np.sign(step).item() >= _TO_THE_END
        if isinstance(start, int) and isinstance(stop, int) and is_fixed(site.x.shape[axis]):
            start, stop, _ = slice(start, stop, step).indices(int(site.x.shape[axis]))
            is_open = stop < 0
            if not range(start, stop, step):
                sizes = site.fixed_shape(range(site.rank))
                return np.zeros([*sizes[:axis], 0, *sizes[axis + 1 :]], dtype_of(site.x))
        begin[axis], end[axis] = start, 0 if is_open else stop
        stride[axis], open_ended[axis] = step, is_open
    if site.rank == 1 and not is_constant(site.x) and site.x.sym_val is not None:
        bounds = begin[0], None if open_ended[0] else end[0]
        if all(bound is None or isinstance(bound, int) for bound in bounds):
            # coremltools follows the parts of a shape through a gather.
            indices = np.arange(site.x.shape[0])[slice(*bounds, stride[0])]
            return site.emit("gather", x=site.x, indices=indices, axis=0)
    return site.emit(
        "slice_by_index",
        x=site.x,
        begin=_vector(site, begin),
        end=_vector(site, end),
        stride=stride,
        end_mask=open_ended,
    )


def _element(site: Site, vector: Value, place: int) -> Value:
    if is_constant(vector):
        return int(vector[place])
    return site.emit("gather", x=vector, indices=[place], axis=0)


def _vector(site: Site, elements: list[Value]) -> Value:
    if all(isinstance(element, int) for element in elements):
        return np.array(elements)
    parts = tuple(np.array([each]) if isinstance(each, int) else each for each in elements)
    return site.emit("concat", values=parts, axis=0)


OPERATORS: dict[str, Converter] = {
    "Gather": partial(gather, "gather"),
    "GatherElements": partial(gather, "gather_along_axis"),
    "GatherND": gather_nd,
    "NonZero": non_zero,
    "ScatterElements": scatter_elements,
    "ScatterND": scatter_nd,
    "Slice": slice_,
}
