"""Which files of a snapshot are the model."""

import re
from fnmatch import fnmatchcase

from zoo.plugin import Decline, ImportRequest, Snapshot, ZooError, note
from zoo_importers._wording import MOST_FILES, some_of
from zoo_importers.onnx.first_bytes import other_format, starts_like_onnx

# Words that mark a file as made from another: in lower precision, or tuned for some hardware.
_VARIANT = re.compile(
    r"(?<![a-z0-9])("
    r"quant[a-z]*|qdq|qop|[qu]{0,2}int\d+|[qi]\d+(f16)?|bnb\d|\d+bits?|awq|gptq"
    r"|b?fp?(4|8|16)|b?float(8|16)|half"
    r"|o[1-4]|opt|optimi[sz]ed|sim|simplified|slim|fused"
    r"|arm64|avx\d*|vnni|cuda|gpu|webgpu|dml|directml|qnn|npu|tensorrt|trt"
    r")(?![a-z0-9])"
)


# By graph, how optimum and onnx-community name the parts of one model. The first that fits holds.
_LAYOUTS = (
    {"encoder": "encoder_model", "decoder": "decoder_model_merged"},
    {
        "encoder": "encoder_model",
        "decoder": "decoder_model",
        "decoder_with_past": "decoder_with_past_model",
    },
    {"encoder": "encoder_model", "decoder": "decoder_model"},
    {"encoder": "encoder", "decoder": "decoder"},
    {name: name for name in ("embed_tokens", "vision_encoder", "decoder_model_merged")},
    {name: name for name in ("text_model", "vision_model")},
    {"model": "model"},
    {"model": "decoder_model_merged"},
    {"model": "decoder_model", "decoder_with_past": "decoder_with_past_model"},
    {"model": "decoder_model"},
)
_STEMS = sorted({stem for layout in _LAYOUTS for stem in layout.values()}, key=len, reverse=True)
_PART = re.compile(rf"(.*/|)({'|'.join(_STEMS)})([^/]*\.onnx)")

Files = dict[str, str]
"""By graph. The first is the one that reads the user's input."""


def choose_files(request: ImportRequest) -> Files | Decline:
    snapshot, given = request.snapshot, request.file or request.snapshot.file
    names = _onnx_files(snapshot)
    if given is not None:
        names = [name for name in names if fnmatchcase(name, given)]
        if given in snapshot.files or not names:
            file = _given_file(snapshot, given)
            return file if isinstance(file, Decline) else {"model": file}
    if not names:
        return Decline(reason="it has no .onnx file")
    models = {next(iter(files.values())): files for files in _models(names)}
    chosen = next(iter(models)) if len(models) == 1 else _plain_file(list(models))
    if chosen is None:
        raise ZooError(
            f"there are {len(names)} ONNX files, and no single plain one: "
            f"{some_of(names, MOST_FILES)}",
            "choose one with --file, or the parts of one with a pattern: --file '*_int8.onnx'",
        )
    if len(files := models[chosen]) < len(names):
        note(
            f"chose {' and '.join(files.values())}, the plain one of {len(names)} ONNX files; "
            "--file picks another"
        )
    return files


def _models(names: list[str]) -> list[Files]:
    """Parts belong together that share a folder, and an ending such as `_fp16.onnx`."""
    sets: dict[tuple[str, str], dict[str, str]] = {}
    models = []
    for name in names:
        if match := _PART.fullmatch(name):
            sets.setdefault((match[1], match[3]), {})[match[2]] = name
        else:
            models.append({"model": name})
    for parts in sets.values():
        if layout := next((each for each in _LAYOUTS if parts.keys() >= {*each.values()}), None):
            models.append({graph: parts[stem] for graph, stem in layout.items()})
        else:
            models += [{"model": name} for name in parts.values()]
    return sorted(models, key=lambda files: list(files.values()))


def _given_file(snapshot: Snapshot, name: str) -> str | Decline:
    named_onnx = name.lower().endswith(".onnx")
    if name not in snapshot.files:
        if not named_onnx:
            return Decline(reason=f"{name} is no ONNX file")
        others = _onnx_files(snapshot)
        raise ZooError(
            f"there is no file {name}",
            f"give --file one of: {some_of(others, MOST_FILES)}"
            if others
            else "there is no .onnx file at all",
        )
    path = snapshot.fetch(name)
    if starts_like_onnx(path):
        return name
    if (kind := other_format(path)) is not None:
        return Decline(reason=f"{name} is {kind}, not an ONNX model", recognised=named_onnx)
    return name if named_onnx else Decline(reason=f"{name} is no ONNX file")


def _onnx_files(snapshot: Snapshot) -> list[str]:
    # Hidden files are caches, or the `._model.onnx` that macOS adds to archives.
    return sorted(
        name
        for name in snapshot.files
        if name.lower().endswith(".onnx") and not re.search(r"(^|/)\.", name)
    )


def _plain_file(names: list[str]) -> str | None:
    marks = {name: {match[0] for match in _VARIANT.finditer(name.lower())} for name in names}
    # A word that every file has tells none apart: `opt` in `opt-125m`, for one.
    shared = set.intersection(*marks.values())
    plain = [name for name in names if marks[name] == shared]
    if len(plain) == 1:
        return plain[0]
    # Repositories often hold an export at the top, and a newer one under onnx/.
    return next((name for name in plain if {*plain} == {name, name.removeprefix("onnx/")}), None)
