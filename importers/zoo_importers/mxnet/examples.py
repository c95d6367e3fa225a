"""Shapes that the inputs are known to take, from the symbol and the files beside it."""

import posixpath
import re
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from zoo.plugin import Snapshot, check_zip_methods
from zoo_importers._json_files import load_json
from zoo_importers.mxnet.params import Sizes
from zoo_importers.mxnet.symbol import Node

SERVER_SIGNATURE, BUNDLE = "signature.json", "io.npz"


def example_shapes(inputs: Mapping[str, Node], snapshot: Snapshot, folder: str) -> dict[str, Sizes]:
    """A size of 0 is unknown. These are only hints, so a file that cannot be read gives none."""
    shapes = {
        name: _sizes(re.findall(r"-?\d{1,18}", node.attributes.get("__shape__", "")))
        for name, node in inputs.items()
    }
    for file, read in ((SERVER_SIGNATURE, _served_shapes), (BUNDLE, _bundled_shapes)):
        if (name := posixpath.join(folder, file)) in snapshot.files:
            with suppress(Exception):  # zipfile and numpy raise a dozen kinds for a damaged file.
                shapes |= read(snapshot.fetch(name), inputs)
    return shapes


def _served_shapes(path: Path, names: Iterable[str]) -> dict[str, Sizes]:
    """From the signature of MXNet Model Server."""
    listed = {each["data_name"]: each for each in load_json(path)["inputs"]}
    return {name: _sizes(listed[name]["data_shape"]) for name in names if name in listed}


def _bundled_shapes(path: Path, names: Iterable[str]) -> dict[str, Sizes]:
    shapes = {}
    with zipfile.ZipFile(path) as bundle:
        check_zip_methods(bundle.infolist(), path.name)
        for name in (name for name in names if f"{name}.npy" in bundle.namelist()):
            with bundle.open(f"{name}.npy") as member:
                np.lib.format.read_magic(member)
                shapes[name] = _sizes(np.lib.format.read_array_header_1_0(member)[0])
    return shapes


def _sizes(numbers: Iterable[str | int]) -> Sizes:
    return tuple(max(int(number), 0) for number in numbers)
