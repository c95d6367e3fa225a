"""Finding test data that comes with a model: an io.npz, or test_data_set_N folders."""

from contextlib import suppress
from pathlib import Path

import msgspec

from zoo._types.model import Accuracy

UNPROVEN = "zoo: these outputs come from the model itself, and prove nothing about it"
"""The zip comment of an unverified model's io.npz, so that it cannot come back as a proof."""


_APPROXIMATE = b"zoo: these are the outputs of a variant in lower precision: "


def is_unproven(path: Path) -> bool:
    return _comment(path) == UNPROVEN.encode()


def approximate_comment(accuracy: Accuracy) -> str:
    """The zip comment of a variant's io.npz, so that it comes back with its figures."""
    return (_APPROXIMATE + msgspec.json.encode(accuracy)).decode()


def accuracy_in(path: Path) -> Accuracy | None:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(_comment(path).removeprefix(_APPROXIMATE), type=Accuracy)
    return None


def _comment(path: Path) -> bytes:
    import zipfile

    damage = (zipfile.BadZipFile, ValueError, NotImplementedError, OSError)
    with suppress(*damage), zipfile.ZipFile(path) as archive:
        return archive.comment
    return b""
