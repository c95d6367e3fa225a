"""Sizes for a format that wants every dimension fixed or bounded."""

import json
from collections.abc import Mapping, Sequence

from msgspec import structs

from zoo._base.errors import UsageError
from zoo._base.events import note
from zoo._store.cases import CaseInfo
from zoo._types.model import DimRange, GraphInfo, Model, TensorInfo
from zoo._verify.sizes import LENGTHS, Role, dim_roles

_USUAL: dict[Role, int] = {
    "batch": 1,
    "length": 128,
    "past": 0,
    "encoded": 128,
    "samples": 16_000,
    "frames": 100,
    "channels": 3,
    "picture": 224,
}


def with_named_dims(model: Model) -> Model:
    """A dimension that has no name is called after its input and axis."""

    def named(info: TensorInfo) -> TensorInfo:
        axes = enumerate(info.shape or ())
        shape = tuple(f"{info.name}_dim{axis}" if dim is None else dim for axis, dim in axes)
        return structs.replace(info, shape=shape) if shape else info

    graphs = (structs.replace(g, inputs=tuple(map(named, g.inputs))) for g in model.graphs)
    return structs.replace(model, graphs=tuple(graphs))


def bounded_dims(
    model: Model, asked: Mapping[str, DimRange], cases: Sequence[CaseInfo]
) -> dict[str, DimRange]:
    """What was asked for, and sizes for each other dimension. A note says which."""
    dims = dict(asked)
    for graph in model.graphs:
        roles = dim_roles(graph)
        # Dimensions that measure the same thing under other names follow the one that was given.
        given = {roles[dim]: size for dim, size in asked.items() if dim in roles}
        given.pop("picture", None)
        if "total" in given and "past" not in given:
            given.setdefault("length", given["total"])
        for dim, role in roles.items():
            if role != "total":
                size = given.get(role) or _of_the_user(model, dim, role, cases)
                dims.setdefault(dim, size or _usual(model, graph, dim, role))
        _add_totals(roles, dims, asked)
    listed = ", ".join(f"{dim}={_written(size)}" for dim, size in dims.items())
    if listed:
        note(f"its sizes are {listed}; --dim sets another size or a range")
    return dims


def _of_the_user(model: Model, dim: str, role: Role, cases: Sequence[CaseInfo]) -> DimRange | None:
    """What the data or a bundle has. A task pads its texts to one length."""
    sizes = [case.dims[dim] for case in cases if case.is_the_users and dim in case.dims]
    if not sizes or role in ("batch", "past"):
        return None
    if model.task and role in LENGTHS:
        return DimRange(max(sizes), max(sizes)) if max(sizes) > _USUAL[role] else None
    return DimRange(min(sizes), max(sizes))


def _usual(model: Model, graph: GraphInfo, dim: str, role: Role) -> DimRange:
    size = _picture_size(model, dim) if role == "picture" else _USUAL[role]
    size = graph.dims.get(dim, DimRange(0)).nearest(size)
    return DimRange(size, size)


def _picture_size(model: Model, dim: str) -> int:
    """The size that the model's own preprocessing gives, where it gives just one."""
    path = model.assets / "preprocessor_config.json"
    settings = json.loads(path.read_bytes()) if path.exists() else {}
    size = settings.get("do_center_crop", True) and settings.get("crop_size")
    size = size or settings.get("size")
    if isinstance(size, dict):
        size = size.get("width" if "width" in dim else "height") or size.get("shortest_edge")
    return size if isinstance(size, int) else _USUAL["picture"]


def _add_totals(
    roles: Mapping[str, Role], dims: dict[str, DimRange], asked: Mapping[str, DimRange]
) -> None:
    """A decoder's mask spans its past and its new tokens."""
    parts = {role: dims[dim] for dim, role in roles.items() if role in ("past", "length")}.values()
    total = DimRange(sum(p.low for p in parts), sum(p.high or p.low for p in parts))
    for dim in (dim for dim, role in roles.items() if role == "total"):
        if len(parts) < 2:
            usual = DimRange(_USUAL["length"], _USUAL["length"])
            dims.setdefault(dim, usual)
        elif dims.setdefault(dim, total) != total and dim in asked:
            raise UsageError(
                f"{dim} is the past and the new tokens together, which come to {_written(total)}",
                f"leave out --dim {dim}",
            )


def _written(size: DimRange) -> str:
    return str(size.low) if size.low == size.high else f"{size.low}..{size.high}"
