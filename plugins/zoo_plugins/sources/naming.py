"""What a file's name says: whether it is a model or an archive, and what to call the model."""

import re
from collections.abc import Sequence
from urllib.parse import unquote

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
"""Archives are known by suffix, since `.pt`, `.bin` and `.npz` files are zips too."""

MODEL_SUFFIXES = (
    *(".onnx", ".safetensors", ".bin", ".pt", ".pth", ".pt2", ".torchscript", ".jit", ".ckpt"),
    *(".mlmodel", ".mlpackage", ".params", ".json", ".npz", *ARCHIVE_SUFFIXES),
)

PREFIX_ENDINGS = ("-symbol.json",)
"""What follows the prefix in the name of a main file, where a format names models by a prefix."""

_GENERIC = {"model", "config", "pytorch_model", "weights", "onnx", "download", ""}


def is_archive(name: str) -> bool:
    return name.lower().endswith(ARCHIVE_SUFFIXES)


def has_model_suffix(name: str) -> bool:
    return name.lower().endswith(MODEL_SUFFIXES)


def path_parts(path: str) -> list[str]:
    """The names in the path of an address, without the `;parameters` that each may have."""
    return [unquote(part.partition(";")[0]) for part in path.split("/")]


def default_name(parts: Sequence[str]) -> str:
    """The name for the file at this path: its stem, or its folder's name if that says nothing."""
    stems = [stem(part) for part in reversed(parts)]
    telling = (name for name in stems[:3] if name.lower() not in _GENERIC)
    return next(telling, "model")


def stem(name: str) -> str:
    name = re.sub(r"(-symbol\.json|-\d{4,}\.params)$", "", name)
    while suffix := next((s for s in (*MODEL_SUFFIXES, ".index") if name.lower().endswith(s)), ""):
        name = name[: -len(suffix)]
    return "".join(filter(str.isprintable, name))[:120].strip()
