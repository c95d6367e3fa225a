"""Whether a stored model's files are still the ones that were published."""

from collections.abc import Mapping
from pathlib import Path

from zoo._errors import ZooError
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
    """A file that is missing or differs. Sizes are quick to compare; content takes a full read."""
    for name, stored in record.contents.items():
        path = Path(record.model.path, name)
        if not path.is_file() or path.stat().st_size != stored.size:
            return name
        if by_content and file_hash(path) != stored.sha256:
            return name
    return None


def intact_model(record: Record) -> Model:
    if (file := changed_file(record)) is not None:
        name = record.model.name
        raise ZooError(
            f"{file} of {name} is missing from the store or has changed there",
            f"run `zoo import {name} --force`",
        )
    return record.model
