"""Whether a stored model's files are still the ones that were published."""

import os
from collections.abc import Mapping
from pathlib import Path

from zoo._errors import ZooError
from zoo._events import note, warn
from zoo._hashing import file_hash, value_hash
from zoo._model import Model
from zoo._store.record import Record, StoredFile


def contents_of(folder: Path) -> dict[str, StoredFile]:
    return {
        path.relative_to(folder).as_posix(): StoredFile(path.stat().st_size, file_hash(path))
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }


def digest_of(contents: Mapping[str, StoredFile]) -> str:
    """The hash of the graphs and weights, which lie at the top of a model's folder."""
    return value_hash({name: file.sha256 for name, file in contents.items() if "/" not in name})


def changed_file(record: Record, *, by_content: bool = False) -> str | None:
    """A file that is missing or differs. Sizes are quick to compare; content takes a full read.

    Every use of a model's files starts here, so this is also where its weights lose hard links.
    """
    for name, stored in record.contents.items():
        path = Path(record.model.path, name)
        if not path.is_file() or path.stat().st_size != stored.size:
            return name
        linked = name.endswith(".onnx.data") and path.stat().st_nlink > 1
        if (by_content or linked) and file_hash(path) != stored.sha256:
            return name
        if linked:
            _replace_by_a_copy(path, f"{name} of {record.model.name}")
    return None


def intact_model(record: Record) -> Model:
    if (file := changed_file(record)) is not None:
        name = record.model.name
        raise ZooError(
            f"{file} of {name} is missing from the store or has changed there",
            f"run `zoo import {name} --force`",
        )
    return record.model


def _replace_by_a_copy(path: Path, label: str) -> None:
    """Backups such as `cp -al` leave hard links, and onnx refuses weights that have any."""
    import shutil

    why = f"{label} has hard links, which onnx refuses"
    copy = path.with_name(f".{os.urandom(6).hex()}.partial")
    try:
        shutil.copy2(path, copy)
        copy.replace(path)
        note(f"{why}, so the store now has its own copy")
    except OSError as error:
        # onnxruntime reads it all the same, so a read-only store still runs.
        warn(f"{why}, and it cannot be copied ({error.strerror}); copy the store without links")
    finally:
        if copy.exists():
            copy.unlink()
