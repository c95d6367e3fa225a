"""Made-up inputs with what small random numbers never have: zeros, ties and large values."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from zoo._types.kv_cache import is_cache
from zoo._types.model import GraphInfo, TensorInfo
from zoo._verify.inputs import is_length, is_setting
from zoo._verify.uses import Uses

_TIES = (-2, 0, 0.5, 0.5, -0.5, 0, 1, 2.5, -1)
# exp overflows float32 past 88.
_LARGE = (100, -100, 30, -30, 95, 7, -12, 3)
# What float32, int32 and a timestamp's type cannot hold. Their products still fit int64.
_HUGE = (2**31 + 5, 2**24 + 1, -(2**31) - 7, -3, 100)

Inputs = dict[str, Any]


def extreme_inputs(
    graph: GraphInfo, uses: Uses, usual: Mapping[str, Any], *, huge: bool
) -> Iterator[list[Inputs]]:
    """For each kind, `usual` with such values, and the same with positive ones only.

    Inputs whose range is known, and those that steer, keep their usual values. With `huge`, whole
    numbers that the graph only computes with also go past 32 bits.
    """
    free = [info for info in graph.inputs if _is_free(graph, info, uses, usual[info.name])]
    for seed, table in enumerate([_TIES] if graph.precision else [_TIES, _LARGE]):
        random, drawn = np.random.default_rng(seed), {}
        for info in free:
            is_huge = (
                huge and table is _LARGE and info.dtype == "int64" and info.name in uses.counted
            )
            shape = usual[info.name].shape
            # Each value at least once, as far as there is room.
            values = np.resize(_HUGE if is_huge else table, shape).ravel()
            drawn[info.name] = random.permutation(values).reshape(shape)
        if free:
            positive = {name: np.where(v == 0, 1, np.abs(v)) for name, v in drawn.items()}
            yield [
                {**usual, **{i.name: _as(each[i.name], i.dtype) for i in free}}
                for each in (drawn, positive)
            ]


def _is_free(graph: GraphInfo, info: TensorInfo, uses: Uses, value: Any) -> bool:
    if not isinstance(value, np.ndarray) or not info.dtype.startswith(("float", "int", "uint")):
        return False
    if value.dtype.kind not in "fiu" or info.name in graph.values or info.name in uses.steering:
        return False
    return not (is_setting(info) or is_length(info) or is_cache(info.name))


def _as(values: Any, dtype: str) -> Any:
    return np.asarray(np.abs(values) if dtype.startswith("uint") else values).astype(dtype)
