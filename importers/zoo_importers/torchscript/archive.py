"""The zip that torch writes, read without torch. Nothing in it is run."""

import re
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from zoo.plugin import Snapshot, ZooError, check_expansion, check_zip_methods

Format = Literal["torchscript", "pt2", "compiled", "pickle", "obsolete"]

MAX_TEXT_BYTES = 256 << 20
"""Of the code, graphs and pickles together. The largest models have a few MB."""

_ZIP_MAGIC = b"PK\x03\x04"
_PROGRAM = re.compile(r"models/[^/]+\.json|serialized_exported_program\.json")
_TEXT = re.compile(r"(?!data/\d|extra).*\.(py|json|pkl)")
_FIRST_MEMBER = re.compile(rb"PK\x03\x04.{26}[^/]{1,255}/(data|code|models|\.data)[./]", re.S)
_OPERATOR_IN_CODE = re.compile(rb"(?<![\w.])ops\.(\w+)\.(\w+)\(")
_CLASS_IN_CODE = re.compile(rb"__torch__\.torch\.classes\.(\w+)\.(\w+)")
_OPERATOR_IN_PROGRAM = re.compile(rb'"torch\.ops\.(\w+)\.(\w+)')
_TORCH_NAMESPACES = frozenset(
    {
        *("aten", "prim", "prims", "higher_order", "export", "profiler", "rnn", "cuda", "mkldnn"),
        *("quantized", "_quantized", "quantized_decomposed", "prepacked", "xnnpack", "sparse"),
    }
)


@dataclass(frozen=True)
class Archive:
    """Members go by their names below the one folder that holds them all."""

    file: str
    sizes: dict[str, int]
    read: Callable[[str], bytes]
    path: Path | None = None
    """None where the source has unpacked it, as it does with whatever is called `.zip`."""

    @property
    def format(self) -> Format | None:
        if any(map(_PROGRAM.fullmatch, self.sizes)):
            return "pt2"
        if any(name.startswith("data/aotinductor/") for name in self.sizes):
            return "compiled"
        if "data.pkl" in self.sizes:
            return "torchscript" if "constants.pkl" in self.sizes else "pickle"
        has_code = any(name.startswith("code/") for name in self.sizes)
        return "obsolete" if has_code and "model.json" in self.sizes else None

    @property
    def code(self) -> list[str]:
        """The members that say what the model computes."""
        return [
            name
            for name in self.sizes
            if _PROGRAM.fullmatch(name) or (name.startswith("code/") and name.endswith(".py"))
        ]

    def check_size(self) -> None:
        if self.path is not None:
            size, hint = self.path.stat().st_size, "save the model again without compression"
            check_expansion(f"{self.file} unpacks to", size, sum(self.sizes.values()), hint)
        if sum(size for name, size in self.sizes.items() if _TEXT.fullmatch(name)) > MAX_TEXT_BYTES:
            raise ZooError(
                f"{self.file} has over {MAX_TEXT_BYTES >> 20} MB of code and pickles, the limit",
                "keep large data in tensors, and save the model again",
            )

    def check_sums(self) -> None:
        """torch itself does not, and would be the reference for its own damaged weights."""
        for name in self.sizes:
            self.read(name)

    def custom_operators(self) -> list[str]:
        """The operators and classes that torch itself does not have."""
        patterns = [_OPERATOR_IN_PROGRAM]
        if self.format == "torchscript":
            patterns = [_OPERATOR_IN_CODE, _CLASS_IN_CODE]
        found = {
            (space.decode(), name.decode())
            for text in map(self.read, self.code)
            for pattern in patterns
            for space, name in pattern.findall(text)
        }
        return sorted(f"{space}::{name}" for space, name in found if space not in _TORCH_NAMESPACES)


def open_archive(path: Path, file: str) -> Archive | None:
    """None for a file that is no zip, or a broken one that torch did not write."""
    with path.open("rb") as stream:
        head = stream.read(512)
    if not head.startswith(_ZIP_MAGIC):
        return None
    try:
        zipped = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError):
        if _FIRST_MEMBER.match(head):
            raise damaged(file) from None
        return None
    members = [info for info in zipped.infolist() if not info.filename.endswith("/")]
    # The .pt2 of torch 2.7 and before has no folder.
    in_folder = all("/" in info.filename for info in members)
    infos = {
        info.filename.partition("/")[2] if in_folder else info.filename: info for info in members
    }

    def read(name: str) -> bytes:
        check_zip_methods([infos[name]], file)
        try:
            return zipped.read(infos[name])
        except Exception:  # zipfile and its decompressors raise a dozen kinds.
            raise damaged(file) from None

    return Archive(file, {name: info.file_size for name, info in infos.items()}, read, path)


def unpacked_archive(snapshot: Snapshot, names: Sequence[str]) -> Archive:
    sizes = {name: snapshot.files[name].size for name in names}
    return Archive("the archive", sizes, partial(_read_file, snapshot))


def damaged(file: str) -> ZooError:
    return ZooError(f"{file} is a PyTorch archive that is truncated or damaged", "fetch it again")


def _read_file(snapshot: Snapshot, name: str) -> bytes:
    return snapshot.fetch(name).read_bytes()
