"""Sizes for the free dimensions of a graph's inputs, guessed from their names and places."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from zoo._model import DimRange, GraphInfo, TensorInfo

Shapes = dict[str, tuple[int, ...]]
Role = Literal["batch", "length", "past", "total", "channels", "picture"]

_MADE_UP_NAME = re.compile(r".*_(dim|dynamic_axes_)\d+_*")
_CACHE = re.compile(r"past|cache", re.IGNORECASE)
_ROLES_BY_NAME: dict[Role, str] = {
    "batch": r"batch",
    "total": r"total|past.*\+|\+.*past",
    "past": r"past|cache",
    "channels": r"channel",
    "length": r"seq|len|time|token",
    "picture": r"height|width",
}


@dataclass(frozen=True)
class Sizes:
    """A size for each role that a dimension can have."""

    batch: int
    length: int
    past: int
    picture: int
    channels: int = 3
    alike: bool = False
    """The past and the new tokens do not add up: every length is `length`."""

    @property
    def total(self) -> int:
        return self.length if self.alike else self.past + self.length


USUAL = (Sizes(1, 7, 4, 64), Sizes(3, 13, 9, 96), Sizes(2, 29, 5, 128))
# For a graph that refuses the usual sizes. Each series runs until its first refusal.
FALLBACKS = (
    # Axes that have to be equal, such as those of a matrix product.
    tuple(Sizes(n, n, n, n, n, alike=True) for n in (5, 8, 3)),
    # A decoder that takes one token a step.
    (Sizes(1, 1, 4, 64), Sizes(3, 1, 9, 96), Sizes(2, 1, 5, 128)),
    # A batch that is fixed behind its name.
    (Sizes(1, 13, 9, 96), Sizes(1, 29, 5, 128)),
    # Strided layers that need a long signal, or a head made for one size of picture.
    (Sizes(1, 1024, 4, 224), Sizes(2, 1280, 4, 224), Sizes(3, 1536, 4, 224)),
    (Sizes(1, 1, 1, 1, 1, alike=True),),
)


def input_shapes(graph: GraphInfo, sizes: Sizes, pins: Mapping[str, int]) -> Shapes:
    roles: dict[str, Role] = {}
    for info in graph.inputs:
        for axis, dim in enumerate(info.shape or ()):
            if isinstance(dim, str):
                roles.setdefault(dim, _role(graph, info, axis))
    # Dimensions that are named apart, such as the batches of two inputs, follow a pinned one.
    pinned: dict[str, Any] = {role: pins[dim] for dim, role in roles.items() if dim in pins}
    pinned.pop("total", None)
    sizes = replace(sizes, **pinned)

    def size_of(info: TensorInfo, axis: int, dim: int | str | None) -> int:
        if isinstance(dim, int):
            return dim
        size: int = getattr(sizes, _role(graph, info, axis) if dim is None else roles[dim])
        if dim is None:
            return size
        valid = graph.dims.get(dim, DimRange())
        return pins.get(dim, max(valid.low, min(size, valid.high or size)))

    return {
        info.name: (sizes.batch, sizes.length)
        if info.shape is None
        else tuple(size_of(info, axis, dim) for axis, dim in enumerate(info.shape))
        for info in graph.inputs
    }


def _role(graph: GraphInfo, info: TensorInfo, axis: int) -> Role:
    shape = info.shape or ()
    name = str(shape[axis]).lower()
    free = [place for place, dim in enumerate(shape) if not isinstance(dim, int)]
    if _spans_the_past(graph, info, axis):
        return "total"
    if not _MADE_UP_NAME.fullmatch(name):
        for role, pattern in _ROLES_BY_NAME.items():
            if re.search(pattern, name):
                return role
    if _CACHE.search(info.name) and len(shape) >= 3:
        return "batch" if axis == 0 or (axis == free[0] and len(free) > 1) else "past"
    if axis == 0:
        return "batch"
    if len(shape) < 4:
        return "length"
    all_free = all(place in free for place in range(1, len(shape)))
    return "channels" if axis == 1 and all_free else "picture"


def _spans_the_past(graph: GraphInfo, info: TensorInfo, axis: int) -> bool:
    """Whether this is the length of a decoder's mask, which no other input shares."""
    shape = info.shape or ()
    if "mask" not in info.name.lower() or "encoder" in info.name or not 0 < axis == len(shape) - 1:
        return False
    others = [other for other in graph.inputs if other is not info]
    shared = shape[axis] is not None and any(shape[axis] in (other.shape or ()) for other in others)
    return not shared and any(_CACHE.search(other.name) for other in others)
