"""Symbolics for `x[i, j]` and `x[i, j] = y`, where the subscripts are tensors."""

from typing import Any

import torch
from torch.onnx._internal.torchscript_exporter import symbolic_helper as helper

from zoo_importers._torch.operands import Symbolic, integer, tensor_of, torchs_own
from zoo_importers._torch.rules.indexing import by_axis, from_start, is_mask
from zoo_importers._torch.tensors import END, Tensor

INDEX_PUT = "aten::_unsafe_index_put"
"""`index_put` under a name that the exporter does not merge with the slices before it."""


def _subscripts(g: Any, indices: Any) -> list[Tensor | None]:
    listed = helper._unpack_list(indices) if helper._is_packed_list(indices) else [indices]
    return [None if helper._is_none(one) else tensor_of(g, one) for one in listed]


def _picked(g: Any, x: Tensor, subscripts: list[Tensor | None]) -> Any:
    """torch's own adds several subscripts up to one, which a negative one throws off."""
    if len(subscripts) > 1:
        subscripts = by_axis(subscripts)
    if sum(index is not None for index in subscripts) > 1:
        subscripts = [one and from_start(one, x.size(at)) for at, one in enumerate(subscripts)]
    listed = g.op("prim::ListConstruct", *(one.value if one else _none(g) for one in subscripts))
    return torchs_own("index")(g, x.value, listed)


def _none(g: Any) -> Any:
    return g.op("prim::Constant").setType(torch.NoneType.get())


def _index(g: Any, x: Any, indices: Any) -> Any:
    return _picked(g, tensor_of(g, x), _subscripts(g, indices))


def _index_put(g: Any, target: Any, indices: Any, source: Any, accumulate: Any) -> Any:
    x, subscripts, adds = tensor_of(g, target), _subscripts(g, indices), integer(accumulate)
    values = tensor_of(g, source)
    is_one_value, values = values.known_rank == 0, values.to(x.dtype)
    *skipped, last = subscripts or [None]
    if last and is_mask(last) and not any(skipped) and is_one_value and x.known_rank is not None:
        behind = range(last.rank, x.rank - len(skipped))
        return x.unless(
            last.to(torch.bool).unsqueeze(*behind), x + values if adds else values
        ).value
    if subscripts and all(subscripts) and not adds:
        return _put_leading(x, [one for one in by_axis(subscripts) if one], values).value
    # Subscripting a tensor of places says where each value goes.
    everywhere = x.flatten().size(0).count().reshape_as(x)
    if x.known_rank is not None:
        everywhere.value.setType(target.type().with_dtype(torch.int64))
    places = tensor_of(g, _picked(g, everywhere, subscripts))
    updates = places.flatten(), values.expand_as(places).flatten()
    put = x.flatten().op("ScatterElements", *updates, reduction="add" if adds else "none")
    return put.reshape_as(x).value


def _put_leading(x: Tensor, subscripts: list[Tensor], values: Tensor) -> Tensor:
    subscripts = [one.to(torch.int64) for one in subscripts]
    together = sum(subscripts[1:], subscripts[0])
    first, *rest = (one.expand_as(together).unsqueeze(-1) for one in subscripts)
    shape = together.shape().op("Concat", x.shape().slice(0, len(subscripts), END), axis=0)
    updates = values.op("Expand", shape).op("Reshape", shape, allowzero=1)
    return x.op("ScatterND", first.op("Concat", *rest, axis=-1), updates)


SUBSCRIPTS: dict[str, Symbolic] = {"index": _index, INDEX_PUT.removeprefix("aten::"): _index_put}
