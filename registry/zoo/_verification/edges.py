"""The sizes that short cases miss: long rows, a decoder's steps, and both sides of a threshold."""

import math
from collections.abc import Iterator, Mapping

from zoo._events import note
from zoo._model import DimRange, GraphInfo
from zoo._verification.shapes import USUAL, Role, Shapes, dim_roles, input_shapes

LENGTHS: tuple[Role, ...] = ("length", "encoded")

_LONGEST = 512
_LONG_CASE_ELEMENTS = 2**24
# Attention takes memory by the square of this. It is just past the common window of 4096.
_MOST_TOKENS = 4200
_MOST_ELEMENTS = 2**27


def longest(graph: GraphInfo) -> int:
    """The length of a long row, which is less where each token has a huge output."""
    widths = [
        math.prod(dim for dim in output.shape or () if isinstance(dim, int))
        for output in graph.outputs
    ]
    return max(1, min(_LONGEST, _LONG_CASE_ELEMENTS // max(1, sum(widths))))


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
    valid = graph.dims.get(dim, DimRange())
    return valid.low <= size and (valid.high is None or size <= valid.high)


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
        return max(valid.low, min(valid.high or length, length))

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
