"""What pictures and sound share: their files, their processor's settings, and their graphs."""

import io
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

import msgspec
import numpy as np

from zoo.plugin import DimRange, GraphInfo, Model, TensorInfo, UsageError, ZooError
from zoo_plugins.tasks.scores import Floats, Prediction, best_first, sigmoid, softmax
from zoo_plugins.tasks.stored_model import INPUTS_HINT, class_names, model_config, read_json

_LONGEST_STREAM = 2**31


@contextmanager
def opened(source: Any, what: str) -> Iterator[tuple[IO[bytes], str]]:
    """A path, bytes or an open file as a file that can seek, and its name for messages."""
    if isinstance(source, str | os.PathLike):
        with _open_path(os.fsdecode(source), what) as file:
            yield _checked(file if file.seekable() else _buffered(file, what), os.fsdecode(source))
    else:
        file = _buffered(source, what) if isinstance(source, io.IOBase) else io.BytesIO(source)
        yield _checked(file, f"the {what}")


def _open_path(path: str, what: str) -> IO[bytes]:
    if path.startswith(("http://", "https://", "data:")):
        raise UsageError(f"the {what} is a URL, and zoo reads files", "save it, and give its path")
    try:
        return Path(path).expanduser().open("rb")
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ZooError(f"{path[:200]}: {reason}", f"give the path of a {what} file") from error


def _buffered(stream: Any, what: str) -> IO[bytes]:
    if isinstance(stream, io.TextIOBase) or stream.closed or not stream.readable():
        raise UsageError(f"the {what}'s file is not open for reading bytes", 'open it with "rb"')
    buffer = io.BytesIO()
    while block := stream.read(2**20):
        buffer.write(block)
        if buffer.tell() > _LONGEST_STREAM:
            raise ZooError(f"the {what} is a stream of more than 2 GiB", "give it as a file")
    buffer.seek(0)
    return buffer


def _checked(file: IO[bytes], name: str) -> tuple[IO[bytes], str]:
    start = file.read(64)
    file.seek(0)
    if not start:
        raise ZooError(f"{name} is empty", "copy or download it again")
    if start.startswith(b"version https://git-lfs"):
        raise ZooError(f"{name} is a Git LFS pointer", "run `git lfs pull` in that repository")
    return file, name


SETTINGS_FILE = "preprocessor_config.json"
REPAIR_HINT = (
    f"correct {SETTINGS_FILE} at the source and import it again with `--force`, or {INPUTS_HINT}"
)

_TYPE_KEYS = ("image_processor_type", "feature_extractor_type", "audio_processor_type")
_BOOKKEEPING = frozenset(
    {
        *_TYPE_KEYS,
        "auto_map",
        "device",
        "function_to_apply",
        "model_input_names",
        "processor_class",
        "return_tensors",
        "transformers_version",
    }
)

Parsed = TypeVar("Parsed", bound=msgspec.Struct)


def stored_settings(model: Model, *sections: str) -> dict[str, Any] | None:
    """One of these sections of processor_config.json, or else the older file of its own."""
    combined = read_json(model.assets / "processor_config.json")
    for section in sections:
        if isinstance(settings := combined.get(section), dict):
            return settings
    path = model.assets / SETTINGS_FILE
    return read_json(path) if path.is_file() else None


def no_settings(model: Model, what: str, example: str) -> ZooError:
    return ZooError(
        f"{model.name} has no {SETTINGS_FILE}, so nothing says how it takes {what}",
        f"put one such as {example} beside the model and import its folder, or {INPUTS_HINT}",
    )


def processor_name(
    model: Model, stored: Mapping[str, Any], known: Collection[str], by_model: Mapping[str, str]
) -> str | None:
    """The processor's class without its suffix. None if neither it nor the model has a type."""
    if named := next((stored[key] for key in _TYPE_KEYS if stored.get(key)), None):
        name = re.sub(r"(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", str(named))
        if name not in known:
            raise ZooError(
                f"zoo does not know {model.name}'s processor, {named}",
                f"prepare the input yourself, and {INPUTS_HINT}",
            )
        return name
    config = model_config(model)
    encoder = config.get("encoder")
    kind = (encoder if isinstance(encoder, dict) else config).get("model_type")
    if kind is not None and str(kind) not in by_model:
        raise ZooError(
            f"{model.name}'s {SETTINGS_FILE} names no processor, and zoo knows none for {kind}",
            f"name it in {_TYPE_KEYS[0]} or {_TYPE_KEYS[1]}: {REPAIR_HINT}",
        )
    return by_model.get(str(kind))


def parsed(
    model: Model, settings: Mapping[str, Any], kind: type[Parsed], harmless: Collection[str]
) -> Parsed:
    """The settings as `kind`. One that is neither a field, harmless nor switched off is refused."""
    understood = {*kind.__struct_fields__, *harmless, *_BOOKKEEPING}
    given = {key: value for key, value in settings.items() if value is not None}
    unknown = [
        key
        for key, value in given.items()
        if key not in understood and not key.startswith("_") and value is not False
    ]
    if unknown:
        raise bad_settings(model, f"zoo does not understand {', '.join(sorted(unknown))}")
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise bad_settings(model, str(error).replace("`$.", "`")) from error


def bad_settings(model: Model, fault: str) -> ZooError:
    return ZooError(f"in {model.name}'s {SETTINGS_FILE}: {fault}", REPAIR_HINT)


_ACTIVATIONS: dict[str, Callable[[Floats], Floats]] = {
    "softmax": softmax,
    "sigmoid": sigmoid,
    "none": np.asarray,
}


def content_and_mask(graph: GraphInfo, what: str) -> tuple[TensorInfo, TensorInfo | None]:
    """The input that takes the picture or sound, and the one that marks its padding."""
    masks = [each for each in graph.inputs if "mask" in each.name.lower()]
    contents = [each for each in graph.inputs if each not in masks]
    if len(graph.inputs) == 1:
        return graph.inputs[0], None
    if len(contents) != 1 or len(masks) != 1:
        names = ", ".join(each.name for each in graph.inputs) or "none"
        raise ZooError(f"{what} alone cannot fill the model's inputs: {names}", INPUTS_HINT)
    return contents[0], masks[0]


def allowed_sizes(graph: GraphInfo, size: int | str | None) -> DimRange:
    if isinstance(size, str):
        return graph.dims.get(size, DimRange())
    return DimRange(size, size) if size and size > 0 else DimRange()


@dataclass(frozen=True)
class Outputs:
    """What a graph gave for a batch of copies of one input."""

    model: Model
    values: Mapping[str, Any]
    batch: int

    def rows(self) -> dict[str, np.ndarray]:
        """The floating-point outputs, without the batch axis."""
        return {
            name: value[0] if value.ndim > 1 and len(value) == self.batch else value
            for name, value in self.values.items()
            if isinstance(value, np.ndarray) and value.dtype.kind in "fV" and value.size
        }

    def pick(self, fitting: Mapping[str, np.ndarray], names: Sequence[str], what: str) -> Floats:
        """Of the outputs that fit, the one with one of these names, or else the first."""
        if not fitting:
            raise ZooError(
                f"{self.model.task} needs {what}, but {self.model.name} gives "
                + ", ".join(self.values),
                f"import it again with another `--task`, or {INPUTS_HINT}",
            )
        name = next((name for name in names if name in fitting), next(iter(fitting)))
        values = fitting[name].astype(np.float64)
        if not (values < np.inf).all():
            raise ZooError(
                f"{self.model.name} gave NaN or infinity in {name}",
                f"check it with `zoo verify {self.model.name}`, or try another backend",
            )
        return values


def best_classes(outputs: Outputs, top_k: int) -> list[Prediction]:
    if by_label := _scores_by_label(outputs):
        labels = [str(label) for label in by_label]
        scores = outputs.pick({"its scores": np.array(list(by_label.values()))}, (), "scores")
    else:
        vectors = {
            name: row.ravel()
            for name, row in outputs.rows().items()
            if np.squeeze(row).ndim <= 1 and name != "pooler_output"
        }
        scores = outputs.pick(vectors, ("logits",), "a score for each class")
        scores = _ACTIVATIONS[_activation(outputs.model, scores, "logits" in vectors)](scores)
        labels = class_names(outputs.model, len(scores))
    return [{"label": labels[at], "score": float(scores[at])} for at in best_first(scores, top_k)]


def _scores_by_label(outputs: Outputs) -> dict[Any, float] | None:
    """A classifier that ends in ZipMap gives a map from label to probability for each row."""
    for value in outputs.values.values():
        first = value[0] if isinstance(value, list) and value else value
        if isinstance(first, dict):
            return first
    return None


def _activation(model: Model, scores: Floats, are_logits: bool) -> str:
    settings = stored_settings(model, "image_processor", "feature_extractor") or {}
    if stated := settings.get("function_to_apply"):
        if str(stated) not in _ACTIVATIONS:
            raise bad_settings(model, f"function_to_apply is none of {', '.join(_ACTIVATIONS)}")
        return str(stated)
    problem = model_config(model).get("problem_type")
    sums_to_one = len(scores) > 1 and scores.min() >= 0 and abs(scores.sum() - 1) < 5e-3
    if problem == "regression" or (sums_to_one and not are_logits):
        return "none"
    return "sigmoid" if problem == "multi_label_classification" or len(scores) == 1 else "softmax"
