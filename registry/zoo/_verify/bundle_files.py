"""Finding test data that comes with a model: an io.npz, or test_data_set_N folders."""

from contextlib import suppress
from pathlib import Path

import msgspec

from zoo._types.model import Accuracy

UNPROVEN = "zoo: these outputs come from the model itself, and prove nothing about it"
"""The zip comment of an unverified model's io.npz, so that it cannot come back as a proof."""


_APPROXIMATE = b"zoo: these are the outputs of a variant in lower precision: "
_MADE_UP = b"\nzoo: these inputs are made up"


def is_unproven(path: Path) -> bool:
    return _comment(path) == UNPROVEN.encode()


def is_made_up(path: Path) -> bool:
    return _comment(path).endswith(_MADE_UP)


def proven_comment(accuracy: Accuracy | None, *, made_up: bool) -> str:
    """So that a variant comes back with its figures, and made-up inputs do not pass for real."""
    figures = _APPROXIMATE + msgspec.json.encode(accuracy) if accuracy else b""
    return (figures + _MADE_UP * made_up).decode()


def accuracy_in(path: Path) -> Accuracy | None:
    with suppress(ValueError, RecursionError):
        figures = _comment(path).removeprefix(_APPROXIMATE).removesuffix(_MADE_UP)
        return msgspec.json.decode(figures, type=Accuracy)
    return None


def _comment(path: Path) -> bytes:
    import zipfile

    damage = (zipfile.BadZipFile, ValueError, NotImplementedError, OSError)
    with suppress(*damage), zipfile.ZipFile(path) as archive:
        return archive.comment
    return b""
