"""A checkpoint's tensors by name, with an account of those that the graph has used."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

from zoo.plugin import Snapshot, ZooError, check_expansion
from zoo_importers._pretrained.weights.lora import Lora, MergedTensor, Update, not_in_base
from zoo_importers._pretrained.weights.safetensors_file import read_safetensors
from zoo_importers._pretrained.weights.stored import StoredTensor
from zoo_importers._pretrained.weights.torch_file import read_torch
from zoo_importers._wording import some_of

_OLD_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}
_WRONG_CONFIG = "use the config.json that was saved with these weights"


class Weights:
    """Names are looked up without the encoder's prefix, which only some checkpoints have."""

    def __init__(self, tensors: Mapping[str, StoredTensor], file: str, prefix: str = "") -> None:
        self.file = file
        self._tensors: dict[str, StoredTensor] = {}
        self._written_as: dict[str, str] = {}
        self._used: set[str] = set()
        self._prefix = prefix
        self._updates: dict[str, Update] = {}
        self._unadapted: dict[str, StoredTensor] = {}
        self._by_columns = ""
        for written, tensor in tensors.items():
            name = written.removeprefix(prefix)
            for old, new in _OLD_NAMES.items():
                name = name.replace(old, new)
            if name in self._tensors:
                raise ZooError(
                    f"{file} holds one weight twice: {self._written_as[name]} and {written}",
                    "save the model again with `save_pretrained`",
                )
            self._tensors[name], self._written_as[name] = tensor, written

    def adapt(self, lora: Lora, by_columns: str = "") -> None:
        """`by_columns` is a pattern for the matrices that keep a column for each output."""
        self._unadapted, self._by_columns = dict(self._tensors), by_columns
        for written, tensor in lora.replacements.items():
            name = written.removeprefix(self._prefix)
            self._tensors[name], self._written_as[name] = tensor, f"the adapter's {written}"
        self._updates = {n.removeprefix(self._prefix): each for n, each in lora.updates.items()}

    def untie(self, *names: str) -> None:
        """An adapter's change to one of these tied weights leaves the other as the base has it."""
        shared = next(filter(None, map(self._unadapted.get, names)), None)
        if shared and any(
            name in self._updates or self._tensors.get(name, shared) != shared for name in names
        ):
            for name in names:
                self._tensors.setdefault(name, shared)
                self._written_as.setdefault(name, name)

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def has_any(self, pattern: str) -> bool:
        return any(re.fullmatch(pattern, name) for name in self._tensors)

    def shape(self, name: str) -> tuple[int, ...]:
        return self._find(name).shape

    def take(self, name: str, shape: tuple[int, ...]) -> StoredTensor:
        tensor = self._find(name)
        written = self._written_as[name]
        if tensor.shape != shape:
            raise ZooError(
                f"{written} in {self.file} has the shape {list(tensor.shape)}, "
                f"and the config implies {list(shape)}",
                _WRONG_CONFIG,
            )
        if not tensor.dtype.is_floating_point():
            raise ZooError(
                f"{written} in {self.file} is {tensor.dtype.numpy()}: the model is quantised",
                "import the model's float32, float16 or bfloat16 weights",
            )
        self._used.add(name)
        if (update := self._updates.get(name)) is None:
            return tensor
        by_columns = bool(re.fullmatch(self._by_columns, name))
        update.check_fits(shape, by_columns=by_columns)
        return MergedTensor(**vars(tensor), update=update, by_columns=by_columns)

    def check_all_explained(self, expected: Sequence[str] = ()) -> None:
        """Refuse the unused weights that match none of the patterns."""

        def is_left(name: str) -> bool:
            return name not in self._used and not any(re.fullmatch(form, name) for form in expected)

        if lacking := [name for name in self._updates if name not in self and is_left(name)]:
            raise not_in_base(some_of(lacking, 6))
        unexplained = [written for name, written in self._written_as.items() if is_left(name)]
        if unexplained:
            raise ZooError(
                f"{self.file} has weights that nothing explains: {some_of(unexplained, 6)}",
                f"{_WRONG_CONFIG}; a model with layers of its own must be exported to ONNX",
            )

    def _find(self, name: str) -> StoredTensor:
        if name in self._tensors:
            return self._tensors[name]
        if self.has_any(r".*\.lora_.*"):
            raise ZooError(
                f"{self.file} holds a LoRA adapter that is not merged",
                "merge it with peft's `merge_and_unload()`, and save the model again",
            )
        raise ZooError(f"{self.file} has no weight {name}", _WRONG_CONFIG)


def open_weights(snapshot: Snapshot, files: Sequence[str], prefix: str = "") -> Weights:
    """Read the headers of one weights file, or of all the shards of one."""
    tensors: dict[str, StoredTensor] = {}
    for file in files:
        shard = read_tensors(snapshot, file)
        if repeated := sorted(shard.keys() & tensors.keys()):
            raise ZooError(
                f"{file} repeats weights of another shard: {some_of(repeated, 6)}",
                "save the model again into an empty folder",
            )
        tensors.update(shard)
    return Weights(tensors, files[0] if len(files) == 1 else "the sharded checkpoint", prefix)


def read_tensors(snapshot: Snapshot, file: str) -> dict[str, StoredTensor]:
    read = read_safetensors if file.endswith(".safetensors") else read_torch
    tensors = read(path := snapshot.fetch(file), file)
    # Views may overlap, or repeat one number. Equal ones are tied, and stored once.
    full = sum(math.prod(each.shape) * int(each.dtype.itemsize) for each in set(tensors.values()))
    hint = "save the model again with `save_pretrained`"
    check_expansion(f"the tensors of {file} take", path.stat().st_size, full, hint)
    return tensors
