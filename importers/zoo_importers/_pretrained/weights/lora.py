"""A LoRA adapter's tensors, and merging them into the weights of its base."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from zoo.plugin import ZooError
from zoo_importers._pretrained.weights.stored import Floats, StoredTensor

_PREFIX = "base_model.model."
_FACTOR = re.compile(r"(.+)\.lora_(A|B|embedding_A|embedding_B|magnitude_vector)(?:\.weight)?")
_HINT = "check that base_model_name_or_path names the model that the adapter was trained on"


@dataclass(frozen=True, kw_only=True)
class Update:
    """What is added to one weight: `scale * up @ down`."""

    module: str
    down: StoredTensor
    up: StoredTensor
    scale: float
    of_table: bool
    magnitudes: StoredTensor | None
    """DoRA's: the length to which each output's weights are then brought."""

    def check_fits(self, shape: tuple[int, ...], *, by_columns: bool) -> None:
        """`by_columns` is for a layer that keeps a column for each output, as GPT-2's do."""
        fitting = (self.up.shape[0], *self.down.shape[1:])
        fitting = fitting[::-1] if by_columns or self.of_table else fitting
        if shape != fitting:
            raise ZooError(
                f"the adapter takes {self.module} for {list(fitting)}, and it is {list(shape)}",
                _HINT,
            )

    def merged(self, weight: Floats, *, by_columns: bool) -> Floats:
        by_columns = by_columns or self.of_table
        down, up = (x.read().reshape(x.shape[0], -1) for x in (self.down, self.up))
        up = up * np.float32(self.scale)
        merged: Floats = down.T @ up.T if by_columns else up @ down
        merged += weight.reshape(merged.shape)
        if self.magnitudes is not None:
            rows = merged.T if by_columns else merged
            lengths = np.sqrt(np.square(rows).sum(axis=1, dtype=np.float64))
            rows *= (self.magnitudes.read().ravel() / lengths).astype(np.float32)[:, None]
        return merged.reshape(weight.shape)


@dataclass(frozen=True, kw_only=True)
class MergedTensor(StoredTensor):
    update: Update
    by_columns: bool

    def read(self) -> Floats:
        return self.update.merged(super().read(), by_columns=self.by_columns)


@dataclass(frozen=True)
class Lora:
    """Both are by the name of the weight in the base."""

    updates: Mapping[str, Update]
    replacements: Mapping[str, StoredTensor]
    """What was trained or saved whole: a head, biases, embeddings."""


def lora_of(
    tensors: Mapping[str, StoredTensor], file: str, scale: Callable[[str, int], float]
) -> Lora:
    """`scale` takes a module's name and its rank."""
    factors: dict[str, dict[str, StoredTensor]] = {}
    replacements = {}
    for written, tensor in tensors.items():
        name = written.removeprefix(_PREFIX)
        if not tensor.dtype.is_floating_point():
            raise _faulty(file, f"{written} is {tensor.dtype.numpy()}")
        if factor := _FACTOR.fullmatch(name):
            factors.setdefault(factor[1], {})[factor[2]] = tensor
        elif ".lora_" in name:
            raise _faulty(file, f"{written} is no part of a LoRA that zoo knows")
        else:
            replacements[name.replace(".base_layer.", ".")] = tensor
    if not factors:
        raise _faulty(file, "it has no LoRA weights")
    updates = {
        f"{name}.weight": _update(name, parts, file, scale) for name, parts in factors.items()
    }
    return Lora(updates, replacements)


def not_in_base(names: str) -> ZooError:
    return ZooError(f"the adapter changes weights that its base lacks: {names}", _HINT)


def _update(
    module: str, parts: Mapping[str, StoredTensor], file: str, scale: Callable[[str, int], float]
) -> Update:
    kind = "embedding_" if "embedding_A" in parts else ""
    down, up, magnitudes = (parts.get(n) for n in (f"{kind}A", f"{kind}B", "magnitude_vector"))
    if down is None or up is None or min(len(down.shape), len(up.shape)) < 2:
        raise _faulty(file, f"{module} lacks one of its two matrices")
    outputs, rank = up.shape[0], down.shape[0]
    has_magnitudes = magnitudes is None or math.prod(magnitudes.shape) == outputs
    if not (rank and math.prod(up.shape[1:]) == rank and has_magnitudes):
        raise _faulty(file, f"the matrices of {module} do not fit each other")
    return Update(
        module=module,
        down=down,
        up=up,
        scale=scale(module, rank),
        of_table=bool(kind),
        magnitudes=magnitudes,
    )


def _faulty(file: str, reason: str) -> ZooError:
    return ZooError(f"{file} cannot be merged: {reason}", "save it again with `save_pretrained`")
