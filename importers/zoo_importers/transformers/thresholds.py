"""The sizes at which a model changes what it does, which verification tries on both sides."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_LENGTH_KEY = re.compile(
    r"(sliding_|attention_|attn_)?window(_size)?|local_(attention|radius)|.*chunk_(size|length)"
    r"|(\w+_)?block_size|original_max_position_embeddings|index_topk|floor_scale"
)
# What to add to the other operand to get the last size before the answer changes.
_COMPARISONS = {"gt": 0, "le": 0, "lt": -1, "ge": -1, "remainder": 0, "mod": 0}
_MOST = 6


class SizeWatcher(TorchFunctionMode):  # type: ignore[misc]
    """Notes the numbers that a model compares a size with. In a trace, sizes are tensors."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.found: dict[str, set[int]] = defaultdict(set)
        self._sizes = sizes

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        offset = _COMPARISONS.get(getattr(func, "__name__", "").strip("_"))
        if offset is not None and len(args) == 2 and all(map(_is_size, args)):
            size, other = map(int, args)
            for dim in (dim for dim in self._sizes if self._sizes[dim] == size and dim != "batch"):
                if other not in self._sizes.values():
                    self.found[dim].add(other + offset)
        return func(*args, **(kwargs or {}))


def thresholds(
    config: Any, sizes: Mapping[str, int], watched: Mapping[str, set[int]]
) -> dict[str, tuple[int, ...]]:
    found = {dim: set(numbers) for dim, numbers in watched.items()}
    if "sequence" in sizes:
        length = "total_sequence" if "total_sequence" in sizes else "sequence"
        found.setdefault(length, set()).update(_lengths_in(config.to_dict()))
    kept = {dim: sorted(n for n in numbers if n > 1)[-_MOST:] for dim, numbers in found.items()}
    return {dim: tuple(numbers) for dim, numbers in kept.items() if numbers}


def _is_size(value: Any) -> bool:
    if torch.is_tensor(value):
        return bool(value.ndim == 0 and value.dtype == torch.int64)
    return type(value) is int


def _lengths_in(document: Mapping[str, Any]) -> Iterator[int]:
    for key, value in document.items():
        if isinstance(value, Mapping) and key not in ("vision_config", "audio_config"):
            yield from _lengths_in(value)
        elif _LENGTH_KEY.fullmatch(str(key)):
            values = value if isinstance(value, list | tuple) else [value]
            yield from (number for number in values if type(number) is int)
