"""A copy of an archive that loads here, whatever machine it was saved on."""

import io
import re
import zipfile
from pathlib import Path

import torch

from zoo.plugin import note
from zoo_importers.torchscript.archive import Archive

_ACCELERATOR = rb"(?:cuda|mps|xpu|hpu|xla|npu)"
# `map_location` moves the weights, and leaves these as they are.
_DEVICES_IN_CODE = {
    rb'torch\.device\("%s(:\d+)?"\)' % _ACCELERATOR: rb'torch.device("cpu")',
    rb"\b(torch|ops\.aten|ops\.prim)\.cuda\(": rb"torch.cpu(",
    rb'"type": "%s", "index": (\d+|null)' % _ACCELERATOR: rb'"type": "cpu", "index": null',
}
# A device or its name as an attribute, and where each tensor was.
_DEVICES_IN_PICKLE = {
    rb"X\x04\0\0\0cuda|X\x06\0\0\0cuda:\d|X\x07\0\0\0cuda:\d\d": b"X\x03\0\0\0cpu",
}
# torch cannot load a program that returns these unless transformers has registered them. They
# flatten as dictionaries do.
_OUTPUT_CLASSES = {rb'(\\"type\\": \\")transformers\.[\w.]+Output\w*': rb"\1builtins.dict"}


def loadable_path(archive: Archive, scratch: Path) -> Path:
    """The archive itself, unless it names a GPU or has been unpacked."""
    texts = [*archive.code, *(name for name in archive.sizes if name.endswith("_config.json"))]
    changed = _substituted(archive, texts, _DEVICES_IN_CODE)
    if "data.pkl" in archive.sizes:
        changed |= _substituted(archive, ["data.pkl"], _DEVICES_IN_PICKLE)
    if from_gpu := bool(changed):
        note(f"{archive.file} was saved for a GPU, and is read as if for the CPU")
    if archive.format == "pt2":
        changed |= _substituted(archive, archive.code, _OUTPUT_CLASSES, changed)
    if archive.path is not None and not changed:
        return archive.path
    scratch.mkdir(parents=True, exist_ok=True)
    folder = "" if "serialized_exported_program.json" in archive.sizes else "archive/"
    with zipfile.ZipFile(path := scratch / "archive.pt2", "w") as copy:
        for name in archive.sizes:
            content = changed.get(name) or archive.read(name)
            if from_gpu and content and name.endswith(".pt") and not name.startswith("extra"):
                content = _saved_for_cpu(content)
            copy.writestr(folder + name, content)
    return path


def _substituted(
    archive: Archive,
    names: list[str],
    table: dict[bytes, bytes],
    earlier: dict[str, bytes] | None = None,
) -> dict[str, bytes]:
    changed = {}
    for name in names:
        before = after = (earlier or {}).get(name) or archive.read(name)
        for pattern, replacement in table.items():
            after = re.sub(pattern, replacement, after)
        if after != before:
            changed[name] = after
    return changed


def _saved_for_cpu(content: bytes) -> bytes:
    # `torch.export.load` unpickles these without limits too: that is why it needs trust.
    loaded = torch.load(io.BytesIO(content), map_location="cpu", weights_only=False)
    torch.save(loaded, saved := io.BytesIO())
    return saved.getvalue()
