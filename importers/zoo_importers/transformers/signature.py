"""A graph's inputs before it is traced: their shapes, their values and the sizes to trace at."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch

from zoo.plugin import DimRange, ValueRange

MASK = ValueRange(1, 1, padding=0)
# Tracing takes a size of 0 or 1 for a special case, and equal sizes for the same one.
BATCH, SEQUENCE, PAST_SEQUENCE, ENCODER_SEQUENCE = 2, 11, 6, 13


@dataclass(frozen=True)
class Input:
    shape: tuple[int | str, ...]
    values: ValueRange = field(default_factory=lambda: ValueRange(-1, 1))
    dtype: Any = torch.float32


@dataclass(frozen=True)
class Signature:
    inputs: Mapping[str, Input]
    sizes: Mapping[str, int]
    """The size at which to trace each named dimension, but `total_sequence`, which follows."""
    dims: Mapping[str, DimRange] = field(default_factory=dict)

    def __or__(self, other: Self) -> Self:
        return replace(
            self,
            inputs={**self.inputs, **other.inputs},
            sizes={**self.sizes, **other.sizes},
            dims={**self.dims, **other.dims},
        )

    def fixing(self, sizes: Mapping[str, int]) -> Self:
        def fixed(shape: tuple[int | str, ...]) -> tuple[int | str, ...]:
            return tuple(sizes.get(dim, dim) if isinstance(dim, str) else dim for dim in shape)

        return replace(
            self,
            inputs={name: replace(x, shape=fixed(x.shape)) for name, x in self.inputs.items()},
            sizes={dim: size for dim, size in self.sizes.items() if dim not in sizes},
            dims={dim: valid for dim, valid in self.dims.items() if dim not in sizes},
        )

    def sizes_with(self, changes: Mapping[str, int]) -> dict[str, int]:
        sizes = {**self.sizes, **changes}
        if "past_sequence" in sizes:
            sizes["total_sequence"] = sizes["past_sequence"] + sizes["sequence"]
        return sizes

    def example(self, **changes: int) -> dict[str, Any]:
        """Seeded inputs. The last of several rows is padded, so that masking is not skipped."""
        sizes, random = self.sizes_with(changes), torch.Generator().manual_seed(0)
        example = {}
        for name, spec in self.inputs.items():
            shape = [sizes[dim] if isinstance(dim, str) else dim for dim in spec.shape]
            low, high = spec.values.low, spec.values.high
            if spec.dtype.is_floating_point:
                tensor = torch.rand(shape, generator=random) * (high - low) + low
            else:
                tensor = torch.randint(int(low), int(high) + 1, shape, generator=random)
            if spec.values.padding is not None and shape[0] > 1:
                tensor[-1, ..., max(1, shape[-1] - 2) :] = spec.values.padding
            example[name] = tensor.to(spec.dtype)
        return example


def integers(shape: tuple[int | str, ...], values: ValueRange) -> Input:
    return Input(shape, values, torch.int64)
