"""Finding test data that comes with a model: an io.npz, or test_data_set_N folders."""

from contextlib import suppress
from pathlib import Path

import msgspec

from zoo._base.errors import ZooError
from zoo._plugins.importers import _data_set_names, bundle_names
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


def given_bundle(path: Path) -> list[Path]:
    """The files that `--bundle` means: an .npz, one data set, or the folder that holds them."""
    if path.is_file():
        return [path]

    def exists(name: str) -> bool:
        return (path / name).is_file()

    names = _data_set_names(exists, "") or bundle_names(exists)
    if not names:
        raise ZooError(
            f"{path} holds no test data" if path.exists() else f"the bundle {path} does not exist",
            "give --bundle an .npz file, a test_data_set_N folder, or the folder that holds them",
        )
    return [path / name for name in names]
