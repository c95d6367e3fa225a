"""Symbolics for operators that move values about. torch's own often keep the sizes they saw."""

from typing import Any

import torch
from torch.onnx._internal.torchscript_exporter import symbolic_helper as helper

from zoo_importers._torch.operands import (
    Symbolic,
    cast,
    counting,
    dtype_of,
    integer,
    integers,
    ints,
    moved,
    rank_of,
    size_of,
    tensor_of,
    torchs_own,
    unsqueezed,
)
from zoo_importers._torch.tensors import OpsetTooOld, stacked

_REORDERING = ("t", "transpose", "permute", "movedim", "swapaxes", "numpy_T", "mT")


def _permute(g: Any, x: Any, dims: Any) -> Any:
    order = integers(dims)
    return g.op("Transpose", x, perm_i=[axis % len(order) for axis in order]) if order else x


def _movedim(g: Any, x: Any, sources: Any, targets: Any) -> Any:
    rank = rank_of(x)
    placed = {t % rank: s % rank for s, t in zip(integers(sources), integers(targets), strict=True)}
    rest = (axis for axis in range(rank) if axis not in placed.values())
    return g.op(
        "Transpose", x, perm_i=[placed[i] if i in placed else next(rest) for i in range(rank)]
    )


def _split(g: Any, x: Any, sizes: Any, dim: Any, _outputs: int | None = None) -> Any:
    """torch's own takes the last part of a free axis to be as long as the others."""
    size = helper._maybe_get_const(sizes, "t")
    if _outputs is None or not torch.is_tensor(size) or size.dim():
        return torchs_own("split")(g, x, sizes, dim, _outputs=_outputs)
    axis, whole = integer(dim), [int(size)] * (_outputs - 1)
    last = g.op("Sub", unsqueezed(g, size_of(g, x, axis), 0), ints(g, [sum(whole)]))
    parts = g.op("Concat", ints(g, whole), last, axis_i=0)
    split = g.op("Split", x, parts, axis_i=axis, outputs=_outputs)
    # Where inference finds no shape, torch takes the traced one and folds it into the graph.
    if (rank := helper._get_tensor_rank(x)) is not None:
        for part in split if _outputs > 1 else [split]:
            part.setType(x.type().with_sizes([None] * rank))
    return split


def _as_strided(g: Any, x: Any, *layout: Any) -> Any:
    has_offset = len(layout) > 2 and not helper._is_none(layout[2])
    if not _lies_in_order(g.original_node.inputsAt(0), from_start=has_offset):
        raise NotImplementedError("it reads the memory of a tensor that is not contiguous")
    return torchs_own("as_strided")(g, x, *layout)


def _lies_in_order(value: Any, *, from_start: bool, is_copied: bool = False) -> bool:
    """An elementwise operator closes the gaps of its input, but keeps the order of its axes."""
    node = value.node()
    name = node.kind().removeprefix("aten::")
    if name in _REORDERING:
        return False
    if name in ("slice", "select", "narrow", "expand") and not is_copied:
        takes_rows = name != "expand" and node.inputsAt(1).toIValue() == 0
        step = node.inputsAt(4).toIValue() if name == "slice" else 1
        if from_start or not takes_rows or step != 1:
            return False
    elif _is_elementwise(name):
        is_copied = True
    elif name not in ("slice", "select", "narrow", "view", "squeeze", "unsqueeze", "detach", "to"):
        return True
    return _lies_in_order(node.inputsAt(0), from_start=from_start, is_copied=is_copied)


def _is_elementwise(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None) if name != "clone" else None
    overloads = (getattr(packet, one) for one in packet.overloads()) if packet else ()
    return any(torch.Tag.pointwise in one.tags for one in overloads)


def _stack(*, as_rows: bool) -> Symbolic:
    """torch's own makes a sequence of one type, and an If that is not valid for vectors."""

    def symbolic(g: Any, tensors: Any) -> Any:
        listed = helper._unpack_list(tensors) if helper._is_packed_list(tensors) else []
        parts = [tensor_of(g, one) for one in listed]
        if not parts or any(part.known_rank is None for part in parts):
            return torchs_own("vstack" if as_rows else "hstack")(g, tensors)
        return stacked(parts, as_rows=as_rows).value

    return symbolic


def _chunk(g: Any, x: Any, chunks: Any, dim: Any) -> Any:
    """There may be fewer than were asked for. torch's own adds empty ones."""
    rounded_up = g.op("Add", size_of(g, x, integer(dim)), g.op("Sub", chunks, ints(g, 1)))
    return g.op("SplitToSequence", x, g.op("Div", rounded_up, chunks), axis_i=integer(dim))


def _squeeze(g: Any, x: Any, dim: Any = None) -> Any:
    """A trace knows whether the axis went. torch's own makes an If, whose rank nothing knows."""
    node = g.original_node
    before, after = (helper._get_tensor_rank(v) for v in (node.inputsAt(0), node.output()))
    if dim is None or before is None or after is None or not helper._is_constant(dim):
        return torchs_own("squeeze")(g, x, dim)
    if before - after == len(integers(dim)):
        return g.op("Squeeze", x, ints(g, integers(dim)))
    return x if before == after else torchs_own("squeeze")(g, x, dim)


def _copy(g: Any, target: Any, source: Any, _non_blocking: Any = None) -> Any:
    return g.op("Expand", cast(g, source, dtype_of(target)), g.op("Shape", target))


def _repeat_interleave(g: Any, x: Any, repeats: Any, dim: Any = None, size: Any = None) -> Any:
    is_one_count = helper._get_tensor_rank(repeats) == 0 or helper._get_tensor_sizes(repeats) == [1]
    if dim is None or not is_one_count:
        return torchs_own("repeat_interleave")(g, x, repeats, dim, size)
    if helper._is_none(dim):
        x, dim = g.op("Reshape", x, ints(g, [-1])), 0
    count = g.op("Reshape", cast(g, repeats, torch.int64), ints(g, []))
    places = counting(g, g.op("Mul", size_of(g, x, integer(dim)), count))
    return g.op("Gather", x, g.op("Div", places, count), axis_i=integer(dim))


def _unfold(g: Any, x: Any, dim: Any, size: Any, step: Any) -> Any:
    rank = rank_of(x)
    axis = integer(dim) % rank
    end = g.op("Add", g.op("Sub", size_of(g, x, axis), size), ints(g, 1))
    starts = g.op("Range", ints(g, 0), end, step)
    places = g.op("Add", unsqueezed(g, starts, 1), counting(g, size))
    return moved(g, g.op("Gather", x, places, axis_i=axis), rank + 1, axis + 1, -1)


def _roll(g: Any, x: Any, shifts: Any, dims: Any) -> Any:
    axes = integers(dims)
    rolled = x if axes else g.op("Reshape", x, ints(g, [-1]))
    for index, axis in enumerate(axes or [0]):
        length = size_of(g, rolled, axis)
        places = g.op("Sub", counting(g, length), g.op("Gather", shifts, ints(g, index)))
        rolled = g.op("Gather", rolled, g.op("Mod", places, length), axis_i=axis)
    return rolled if axes else g.op("Reshape", rolled, g.op("Shape", x))


def _index_add(g: Any, x: Any, dim: Any, index: Any, source: Any, alpha: Any) -> Any:
    rank = rank_of(x)
    axis = integer(dim) % rank
    spread = unsqueezed(g, index, *(other for other in range(rank) if other != axis))
    places = g.op("Expand", spread, g.op("Shape", source))
    scaled = g.op("Mul", source, cast(g, alpha, dtype_of(x)))
    return g.op("ScatterElements", x, places, scaled, axis_i=axis, reduction_s="add")


def _fold(g: Any, x: Any, size: Any, kernel: Any, dilation: Any, padding: Any, stride: Any) -> Any:
    if g.opset < 18:
        raise OpsetTooOld
    steps = {"dilations_i": integers(dilation), "strides_i": integers(stride)}
    return g.op("Col2Im", x, size, kernel, pads_i=integers(padding) * 2, **steps)


def _nearest(count: int) -> Symbolic:
    """Resize divides where torch multiplies, and so takes the neighbouring value at some sizes."""

    def symbolic(g: Any, x: Any, sizes: Any, *scales: Any) -> Any:
        if helper._is_none(sizes) or not all(map(helper._is_none, scales)):
            return torchs_own(f"upsample_nearest{count}d")(g, x, sizes, *scales)
        for axis in range(-count, 0):
            old, new = size_of(g, x, axis), g.op("Gather", sizes, ints(g, axis))
            stride = g.op("Div", cast(g, old, torch.float32), cast(g, new, torch.float32))
            places = cast(
                g, g.op("Mul", cast(g, counting(g, new), torch.float32), stride), torch.int64
            )
            x = g.op("Gather", x, g.op("Min", places, g.op("Sub", old, ints(g, 1))), axis_i=axis)
        return x

    return symbolic


def _antialiased(mode: str) -> Symbolic:
    def symbolic(g: Any, x: Any, size: Any, align_corners: Any, *_scales: Any) -> Any:
        if g.opset < 18:
            raise OpsetTooOld
        if helper._is_none(size):
            raise torch.onnx.errors.SymbolicValueError("it needs a size, not a scale", x)
        sizes = g.op("Concat", g.op("Shape", x, end_i=2), cast(g, size, torch.int64), axis_i=0)
        absent = helper._optional_input_placeholder_tensor(g)
        corners = "align_corners" if integer(align_corners) else "half_pixel"
        return g.op(
            "Resize",
            *(x, absent, absent, sizes),
            mode_s=mode,
            antialias_i=1,
            exclude_outside_i=1,
            cubic_coeff_a_f=-0.5,
            coordinate_transformation_mode_s=corners,
        )

    return symbolic


REARRANGING: dict[str, Symbolic] = {
    **{f"upsample_nearest{count}d": _nearest(count) for count in (1, 2, 3)},
    "_upsample_bicubic2d_aa": _antialiased("cubic"),
    "_upsample_bilinear2d_aa": _antialiased("linear"),
    "as_strided": _as_strided,
    "chunk": _chunk,
    "col2im": _fold,
    "copy": _copy,
    "hstack": _stack(as_rows=False),
    "index_add": _index_add,
    "movedim": _movedim,
    "mT": lambda g, x: moved(g, x, rank_of(x), -2, -1),
    "permute": _permute,
    "repeat_interleave": _repeat_interleave,
    "roll": _roll,
    "split": _split,
    "squeeze": _squeeze,
    "unfold": _unfold,
    "vstack": _stack(as_rows=True),
}
