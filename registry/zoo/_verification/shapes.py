"""Sizes for the free dimensions of a graph's inputs, guessed from their names and places."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from zoo._model import DimRange, GraphInfo, TensorInfo

Shapes = dict[str, tuple[int, ...]]
Role = Literal[
    "batch", "length", "past", "total", "encoded", "samples", "frames", "channels", "picture"
]

_MADE_UP_NAME = re.compile(r".*_(dim|dynamic_axes_)\d+_*")
_CACHE = re.compile(r"past|cache", re.IGNORECASE)
_ROLES_BY_NAME: dict[Role, str] = {
    "batch": r"batch",
    "total": r"total|past.*\+|\+.*past",
    "past": r"past|cache",
    "channels": r"channel",
    "encoded": r"encoder",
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

    def by_role(self) -> dict[Role, int]:
        return {
            "batch": self.batch,
            "length": self.length,
            "past": self.past,
            "total": self.past + self.length,
            "encoded": self.length if self.alike else self.length + 3,
            "samples": self.length if self.alike else self.length * 601,
            "frames": self.length if self.alike else self.length * 9,
            "channels": self.channels,
            "picture": self.picture,
        }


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


def dim_roles(graph: GraphInfo) -> dict[str, Role]:
    """What each named dimension of the inputs measures."""
    roles: dict[str, Role] = {}
    for info in graph.inputs:
        for axis, dim in enumerate(info.shape or ()):
            if isinstance(dim, str):
                roles.setdefault(dim, _role(graph, info, axis))
    return roles


def input_shapes(graph: GraphInfo, sizes: Sizes, pins: Mapping[str, int]) -> Shapes:
    roles = dim_roles(graph)
    by_role = _fitted(graph, roles, sizes, pins)

    def size_of(info: TensorInfo, axis: int, dim: int | str | None) -> int:
        if isinstance(dim, int):
            return dim
        if dim is None:
            return by_role[_role(graph, info, axis)]
        return pins.get(dim, _clamped(by_role[roles[dim]], graph.dims.get(dim)))

    return {
        info.name: (by_role["batch"], by_role["length"])
        if info.shape is None
        else tuple(size_of(info, axis, dim) for axis, dim in enumerate(info.shape))
        for info in graph.inputs
    }


def _fitted(
    graph: GraphInfo, roles: Mapping[str, Role], sizes: Sizes, pins: Mapping[str, int]
) -> dict[Role, int]:
    """Each role's size within its limits, with the past and the new tokens adding up."""
    valid = {role: graph.dims[dim] for dim, role in roles.items() if dim in graph.dims}
    # Dimensions that are named apart, such as the batches of two inputs, follow a pinned one.
    valid |= {role: DimRange(pins[dim], pins[dim]) for dim, role in roles.items() if dim in pins}
    by_role = sizes.by_role()
    for role, limits in valid.items():
        # Counting on from the least size keeps the cases apart, where clamping would not.
        size = by_role[role]
        by_role[role] = _clamped(size if size >= limits.low else limits.low + size - 1, limits)
    if sizes.alike:
        return by_role | {"total": by_role["length"]}
    total = _clamped(by_role["past"] + by_role["length"], valid.get("total"))
    past = _clamped(total - by_role["length"], valid.get("past", DimRange(0)))
    length = _clamped(total - past, valid.get("length", DimRange()))
    return by_role | {"past": past, "length": length, "total": past + length}


def _clamped(size: int, valid: DimRange | None) -> int:
    if valid is None:
        return size
    return max(valid.low, size if valid.high is None else min(size, valid.high))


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
        # On the first axis these count the rows of a table, or the pictures of a film.
        if axis and len(shape) < 4 and name in ("samples", "frames"):
            return "samples" if name == "samples" else "frames"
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
