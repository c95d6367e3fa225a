"""The shapes at which a model is timed."""

import math
from collections.abc import Mapping, Sequence

from zoo._base.errors import UsageError
from zoo._base.formulas import is_formula
from zoo._catalog.notation import suggestion
from zoo._types.kv_cache import carried
from zoo._types.model import DimRange, GraphInfo, missed_limit
from zoo._verify.sizes import Role, Shapes, Sizes, dim_roles, input_shapes

_SEQUENCE, _STEPS = 128, 32
_MOST_VALUES = 2**28
_DEFAULTS: dict[Role, int] = {
    "batch": 1,
    "channels": 3,
    "picture": 224,
    "samples": 80_000,  # Five seconds at 16 kHz.
    "frames": 500,  # The same, at a hundred a second.
}


def check_dims(models: Sequence[Sequence[GraphInfo]], dims: Mapping[str, int]) -> None:
    """Each dimension has to be in one of the models, and to fit all that have it."""
    known = sorted({dim for graphs in models for graph in graphs for dim in dim_roles(graph)})
    for dim, size in dims.items():
        if dim not in known:
            raise UsageError(
                f"there is no symbolic dimension called {dim}",
                suggestion(dim, known) if known else "no size is free by name: leave --dim out",
            )
        if isinstance(size, bool) or not isinstance(size, int):
            raise UsageError(f"the size of {dim} is {size!r}", "give a whole number")
    for graphs in models:
        for graph, shapes in zip(graphs, shapes_for(graphs, dims), strict=True):
            _check_sizes(graph, named_sizes(graph, shapes), dims)
            for name, shape in shapes.items():
                if dims and math.prod(shape) > _MOST_VALUES:
                    raise UsageError(
                        f"the input {name} of shape {list(shape)} is too large to make up",
                        f"give sizes that keep it within {_MOST_VALUES:,} values",
                    )


def steps_for(graphs: Sequence[GraphInfo], dims: Mapping[str, int]) -> int:
    """How many tokens a decoder writes after its prompt. None where `dims` sizes its cache."""
    counts = []
    for graph, shapes in zip(graphs, shapes_for(graphs, dims, _STEPS), strict=True):
        roles, sizes = dim_roles(graph), named_sizes(graph, shapes)
        if carried(graph):
            is_sized = any(roles.get(dim) in ("past", "total") for dim in dims)
            prompt = max((sizes[dim] for dim in sizes if roles[dim] == "length"), default=0)
            counts.append(0 if is_sized or not prompt else min(_STEPS, _context(graph) - prompt))
    return max(0, min(counts, default=0))


def shapes_for(
    graphs: Sequence[GraphInfo], dims: Mapping[str, int], steps: int = 0
) -> list[Shapes]:
    """The shapes of each graph's inputs. A decoder reads a prompt, with nothing in its cache.

    The prompt leaves room for `steps`, and is then a single token if an encoder comes before.
    """
    shapes: list[Shapes] = []
    defaults = _DEFAULTS | {"encoded": _SEQUENCE}
    for graph in graphs:
        roles = dim_roles(graph)
        asked = {roles[dim]: size for dim, size in dims.items() if dim in roles}
        one_token = "past" in roles.values() and "length" not in roles.values()
        length = min(_SEQUENCE, asked.get("total", _SEQUENCE))
        if steps and carried(graph) and not asked.keys() & {"past", "total"}:
            length = 1 if shapes else max(1, min(length, _context(graph) - steps))
        if "past" in asked and "total" in asked:
            length = asked["total"] - asked["past"]
        sizes = Sizes(1, 1, _SEQUENCE - 1, 224) if one_token else Sizes(1, length, 0, 224)
        wanted = defaults | {role: size for role, size in asked.items() if role in defaults}
        pins = {
            dim: graph.dims.get(dim, DimRange()).nearest(wanted[role])
            for dim, role in roles.items()
            if role in wanted
        }
        if any(role == "total" and is_formula(dim) for dim, role in roles.items()):
            # A whole prompt, though the mask is called `past + 1`.
            prompts = (dim for dim, role in roles.items() if role == "length")
            pins |= {dim: graph.dims.get(dim, DimRange()).nearest(length) for dim in prompts}
        shapes.append(input_shapes(graph, sizes, pins | dict(dims)))
        defaults["batch"] = wanted["batch"]
        if len(shapes) == 1:
            defaults["encoded"] = _encoded_length(graph, shapes[0])
    return shapes


def named_sizes(graph: GraphInfo, shapes: Shapes) -> dict[str, int]:
    return {
        dim: size
        for info in graph.inputs
        for dim, size in zip(info.shape or (), shapes.get(info.name, ()), strict=False)
        if isinstance(dim, str)
    }


def rows_of(graph: GraphInfo, shapes: Shapes) -> int:
    """How many items one call answers."""
    roles = dim_roles(graph)
    batches = [size for dim, size in named_sizes(graph, shapes).items() if roles[dim] == "batch"]
    first = next(iter(shapes.values()), ())
    return batches[0] if batches else first[0] if len(first) > 1 else 1


def _encoded_length(encoder: GraphInfo, shapes: Shapes) -> int:
    shape = (encoder.outputs[0].shape if encoder.outputs else None) or ()
    length = shape[1] if len(shape) == 3 else None
    if isinstance(length, int):
        return length
    return named_sizes(encoder, shapes).get(length or "", _SEQUENCE)


def _context(graph: GraphInfo) -> int:
    """The most tokens that a decoder holds."""
    roles = dim_roles(graph)
    limits = (v.high for dim, v in graph.dims.items() if roles.get(dim) in ("length", "total"))
    return min(filter(None, limits), default=_MOST_VALUES)


def _check_sizes(graph: GraphInfo, sizes: Mapping[str, int], asked: Mapping[str, int]) -> None:
    roles = dim_roles(graph)
    for dim in (dim for dim in asked if dim in sizes):
        valid = graph.dims.get(dim, DimRange(0 if roles[dim] == "past" else 1))
        if not valid.allows(sizes[dim]):
            limit = missed_limit(valid, sizes[dim])
            raise UsageError(
                f"{dim} is {sizes[dim]}, and the model takes {limit}", "give a size within that"
            )
    by_role = {role: dim for dim, role in roles.items()}
    if {"past", "length", "total"} <= by_role.keys() and asked.keys() & sizes.keys():
        past, length, total = by_role["past"], by_role["length"], by_role["total"]
        added = sizes[past] + sizes[length]
        if added != sizes[total]:
            raise UsageError(
                f"{past} and {length} add up to {added}, and {total} is {sizes[total]}",
                f"give at most two of the three, with a sum that {total} can take",
            )
