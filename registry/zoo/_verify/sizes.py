"""The sizes at which a graph is tried: the usual ones, and those past which it changes."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Literal

from zoo._base.events import note
from zoo._base.formulas import is_broken, is_formula, with_formulas
from zoo._types.model import DimRange, GraphInfo, TensorInfo

Shapes = dict[str, tuple[int, ...]]
Role = Literal[
    "batch", "length", "past", "total", "encoded", "samples", "frames", "channels", "picture"
]

_MADE_UP_NAME = re.compile(r".*_(dim|dynamic_axes_)\d+_*")
_CACHE = re.compile(r"past|cache", re.IGNORECASE)
_STATE = re.compile(r"(?<!hidden_)state|^(initial_)?[hc]_?(\d|in)?$", re.IGNORECASE)
_ROLES_BY_NAME: dict[Role, str] = {
    "batch": r"batch",
    "total": r"total|past.*\+|\+.*past",
    "past": r"past|cache",
    "channels": r"channel",
    "encoded": r"encoder",
    "length": r"seq|len|time|token",
    "picture": r"height|width",
}

LENGTHS: tuple[Role, ...] = ("length", "encoded")

_LONGEST = 512
_LONG_CASE_ELEMENTS = 2**24
# Attention takes memory by the square of this. It is just past the common window of 4096.
_MOST_TOKENS = 4200
_MOST_ELEMENTS = 2**27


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
    # A window of sound, or a picture as low as a line of text.
    (Sizes(1, 512, 4, 48), Sizes(3, 512, 4, 48), Sizes(2, 576, 4, 32)),
    # Strided layers that need a long signal, or a head made for one size of picture.
    (Sizes(1, 1024, 4, 224), Sizes(2, 1280, 4, 224), Sizes(3, 1536, 4, 224)),
    *((Sizes(1, n, 4, 320), Sizes(2, n, 4, 320)) for n in (256, 16_000)),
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
    free = {dim: _clamped(by_role[role], graph.dims.get(dim)) for dim, role in roles.items()}
    named = _meeting_conditions(graph, _tied(roles, free, pins), pins)

    def size_of(info: TensorInfo, axis: int, dim: int | str | None) -> int:
        if dim is None:
            return by_role[_role(graph, info, axis)]
        return dim if isinstance(dim, int) else named[dim]

    return {
        info.name: (by_role["batch"], by_role["length"])
        if info.shape is None
        else tuple(size_of(info, axis, dim) for axis, dim in enumerate(info.shape))
        for info in graph.inputs
    }


def _meeting_conditions(
    graph: GraphInfo, sizes: dict[str, int], pins: Mapping[str, int]
) -> dict[str, int]:
    """These sizes, or the nearest that differ in one and break none of the graph's conditions."""
    others = (
        sizes | {dim: _clamped(size + sign * distance, graph.dims.get(dim, DimRange()))}
        for distance in range(_LONGEST)
        for sign in (1, -1)
        for dim, size in sizes.items()
        if dim not in pins
    )
    tries = chain([sizes], others)
    return next(
        (one for one in tries if not any(is_broken(c, one) for c in graph.conditions)), sizes
    )


def _tied(
    roles: Mapping[str, Role], free: Mapping[str, int], pins: Mapping[str, int]
) -> dict[str, int]:
    """The sizes, with each that is named by a formula worked out from the others."""
    sizes = with_formulas(free, pins)
    parts = {role: dim for dim, role in roles.items()}
    if {"past", "length", "total"} <= parts.keys() and sizes[parts["total"]] != free[
        parts["total"]
    ]:
        past, length, total = parts["past"], parts["length"], parts["total"]
        if length not in pins and sizes[total] > sizes[past] and is_formula(total):
            sizes[length] = sizes[total] - sizes[past]  # `past + 1` leaves room for one token.
        elif total not in pins and is_formula(total):
            sizes[total] = sizes[past] + sizes[length]  # optimum says so for any number of tokens.
    return sizes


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
    return size if valid is None else valid.nearest(size)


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
    # A recurrent state has its layers first.
    if axis == 0 or (_STATE.search(info.name) and len(shape) == 3 and free == [1]):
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


def longest(graph: GraphInfo) -> int:
    """The length of a long row."""
    return min(_LONGEST, most_tokens(graph))


def most_tokens(graph: GraphInfo) -> int:
    """How many a case can afford, where each has a huge output."""
    widths = [
        math.prod(dim for dim in output.shape or () if isinstance(dim, int))
        for output in graph.outputs
    ]
    return max(1, _LONG_CASE_ELEMENTS // max(1, sum(widths)))


def first_step(graph: GraphInfo, pins: Mapping[str, int]) -> Shapes | None:
    """A decoder's prompts before anything is in its cache, if it says that it takes those."""
    empty = _empty_past(graph)
    if not empty or empty.keys() & pins.keys():
        return None
    return input_shapes(graph, USUAL[1], empty | dict(pins))


def far_shapes(graph: GraphInfo, pins: Mapping[str, int]) -> Iterator[Shapes]:
    """Single rows that are too large to keep as cases."""
    seen = [input_shapes(graph, USUAL[0], pins)]
    for sizes in (*_long_rows(graph, pins), *_around_thresholds(graph, pins)):
        shapes = input_shapes(graph, USUAL[0], sizes | dict(pins))
        if shapes not in seen and is_affordable(graph, shapes) and _adds_up(graph, shapes):
            seen.append(shapes)
            yield shapes


def sizes_in(graph: GraphInfo, shapes: Shapes) -> dict[str, int]:
    return {
        dim: size
        for info in graph.inputs
        for dim, size in zip(info.shape or (), shapes[info.name], strict=False)
        if isinstance(dim, str)
    }


def is_affordable(graph: GraphInfo, shapes: Shapes) -> bool:
    sizes, roles = sizes_in(graph, shapes), dim_roles(graph)
    if any(size > _MOST_TOKENS for dim, size in sizes.items() if roles[dim] in LENGTHS):
        return False
    elements = (
        math.prod(dim if isinstance(dim, int) else sizes.get(dim or "", 1) for dim in shape)
        for shape in (info.shape or () for info in (*graph.inputs, *graph.outputs))
    )
    return sum(elements) <= _MOST_ELEMENTS


def is_valid(graph: GraphInfo, dim: str, size: int) -> bool:
    return graph.dims.get(dim, DimRange()).allows(size)


def _adds_up(graph: GraphInfo, shapes: Shapes) -> bool:
    """A pin can leave a decoder's total apart from its past and its new tokens."""
    sizes = sizes_in(graph, shapes)
    parts = {role: sizes[dim] for dim, role in dim_roles(graph).items()}
    if not {"total", "past", "length"} <= parts.keys():
        return True
    return parts["total"] == parts["past"] + parts["length"]


def _empty_past(graph: GraphInfo) -> dict[str, int]:
    roles = dim_roles(graph)
    return {dim: 0 for dim, role in roles.items() if role == "past" and is_valid(graph, dim, 0)}


def _long_rows(graph: GraphInfo, pins: Mapping[str, int]) -> Iterator[dict[str, int]]:
    roles, length = dim_roles(graph), longest(graph)

    def limit(dim: str) -> int:
        valid = graph.dims.get(dim, DimRange())
        return valid.nearest(length)

    limited = {dim for dim, valid in graph.dims.items() if valid.high}
    stretched = {
        dim: limit(dim)
        for dim, role in roles.items()
        if role in LENGTHS or (role in ("frames", "picture") and dim in limited)
    }
    totals = [limit(dim) for dim, role in roles.items() if role == "total"]
    tokens = [dim for dim, role in roles.items() if role == "length"]
    yield stretched | {dim: min([limit(dim), *totals]) for dim in tokens} | _empty_past(graph)
    if pasts := [dim for dim, role in roles.items() if role == "past"]:
        new = max((pins.get(dim, 1) for dim in tokens), default=1)
        step = {dim: min([limit(dim), *totals]) - new for dim in pasts} | dict.fromkeys(tokens, new)
        yield {dim: size for dim, size in step.items() if is_valid(graph, dim, size)}


def _around_thresholds(graph: GraphInfo, pins: Mapping[str, int]) -> Iterator[dict[str, int]]:
    roles = dim_roles(graph)
    for dim, thresholds in graph.thresholds.items():
        for threshold in thresholds:
            if dim in pins or not is_valid(graph, dim, threshold + 1):
                continue
            past_it = {dim: threshold + 1} | dict(pins)
            if not is_affordable(graph, input_shapes(graph, USUAL[0], past_it)):
                note(f"the model changes past {dim}={threshold}, which is too large to try")
            # Just past a window, one token in thousands drops out, and that hardly shows.
            for size in (threshold, threshold + 1, threshold * 3 // 2 + 2):
                if is_valid(graph, dim, size):
                    yield {dim: size}
                    if roles[dim] == "total" and size <= longest(graph):
                        yield {dim: size} | _empty_past(graph)
