"""Which file of a snapshot is the model."""

import re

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


def exported_pair(request: ImportRequest) -> dict[str, str]:
    """By graph, the files of an encoder-decoder that `zoo export` wrote. Empty for any other."""
    snapshot, graphs = request.snapshot, ("encoder", "decoder")
    written = (f"{graph}.{suffix}" for graph in graphs for suffix in ("onnx", "io.npz"))
    if request.file or snapshot.file or not all(name in snapshot.files for name in written):
        return {}
    return {graph: f"{graph}.onnx" for graph in graphs}


def choose_file(request: ImportRequest) -> str | Decline:
    snapshot = request.snapshot
    if (given := request.file or snapshot.file) is not None:
        return _given_file(snapshot, given)
    names = _onnx_files(snapshot)
    if not names:
        return Decline(reason="it has no .onnx file")
    if len(names) == 1:
        return names[0]
    chosen = _plain_file(names)
    if chosen is None:
        raise ZooError(
            f"there are {len(names)} ONNX files, and no single plain one: "
            f"{some_of(names, MOST_FILES)}",
            "choose one with --file",
        )
    note(f"chose {chosen}, the plain one of {len(names)} ONNX files; --file picks another")
    return chosen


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
    return "onnx/model.onnx" if plain == ["model.onnx", "onnx/model.onnx"] else None
