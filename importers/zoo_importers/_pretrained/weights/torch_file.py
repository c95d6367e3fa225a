"""Where the tensors of a pytorch_model.bin lie: in the zip format, and in the one before 1.6."""

import io
import struct
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

from zoo.plugin import ZooError, check_zip_expansion
from zoo_importers._pretrained.weights.stored import StoredTensor, damaged
from zoo_importers._pretrained.weights.unpickler import AllowListUnpickler, PickledTensor

_ZIP_MAGIC = b"PK\x03\x04"
_OLD_MAGIC = 0x1950A86A20F9469CFC6C
_ZIP_HEADER = struct.Struct("<26xHH")
_MAX_PICKLE = 64 << 20


class _Place(NamedTuple):
    """The bytes of one storage."""

    offset: int
    size: int
    member: str | None = None


def read_torch(path: Path, file: str) -> dict[str, StoredTensor]:
    with path.open("rb") as stream:
        read = _read_zip if stream.read(4) == _ZIP_MAGIC else _read_old
        stream.seek(0)
        try:
            state, places = read(stream, file, path.stat().st_size)
            return _tensors(state, places, path, file)
        except ZooError:
            raise
        except Exception as error:  # A broken pickle can raise anything.
            cause = str(error) or type(error).__name__
            raise damaged(file, f"it is not a whole PyTorch weights file ({cause})") from None


def _read_zip(stream: IO[bytes], file: str, size: int) -> tuple[Any, dict[str, _Place]]:
    with zipfile.ZipFile(stream) as archive:
        check_zip_expansion(archive, file, size)
        # The one folder inside is named after the file, as it was called when it was saved.
        members = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
            raise _big_endian(file)
        if members["data.pkl"].file_size > _MAX_PICKLE:
            raise damaged(file, f"its list of tensors is over the limit of {_MAX_PICKLE >> 20} MB")
        unpickler = AllowListUnpickler(io.BytesIO(archive.read(members["data.pkl"])), file)
        state = unpickler.load()

    places = {}
    for key in unpickler.storages:
        info = members[f"data/{key}"]
        if info.compress_type != zipfile.ZIP_STORED:
            places[key] = _Place(0, info.file_size, info.filename)
            continue
        stream.seek(info.header_offset)
        name_and_extra = sum(_ZIP_HEADER.unpack(stream.read(_ZIP_HEADER.size)))
        places[key] = _Place(stream.tell() + name_and_extra, info.file_size)
        if places[key].offset + info.file_size > size:
            raise damaged(file, "it ends in the middle of a tensor")
    return state, places


def _read_old(stream: IO[bytes], file: str, size: int) -> tuple[Any, dict[str, _Place]]:
    """Five pickles in a row, then each storage as its length and its bytes."""

    def next_pickle() -> Any:
        return AllowListUnpickler(stream, file).load()

    if next_pickle() != _OLD_MAGIC:
        raise ValueError("it does not start as one")
    _protocol, machine = next_pickle(), next_pickle()
    if not machine["little_endian"]:
        raise _big_endian(file)
    unpickler = AllowListUnpickler(stream, file)
    state = unpickler.load()
    keys = next_pickle()

    places = {}
    end = stream.tell()
    for key in keys:
        storage = unpickler.storages[key]
        places[key] = _Place(end + 8, storage.length * int(storage.dtype.itemsize))
        end += 8 + places[key].size
    if end > size:
        raise damaged(file, f"it has {size} of {end} bytes")
    return state, places


def _tensors(
    state: Any, places: Mapping[str, _Place], path: Path, file: str
) -> dict[str, StoredTensor]:
    tensors = {}
    for name, value in state.items():
        if not isinstance(name, str):
            raise ValueError("an entry has no name")
        if not isinstance(value, PickledTensor):
            raise ZooError(
                f"{file} is not a state dict: its entry {name} is no tensor",
                "save the model with `save_pretrained`",
            )
        place, dtype = places[value.storage.key], value.storage.dtype
        skipped = value.offset * int(dtype.itemsize)
        tensor = StoredTensor(
            path=path,
            offset=place.offset + skipped,
            dtype=dtype,
            shape=value.shape,
            strides=value.strides,
            member=place.member,
        )
        if skipped + tensor.span > place.size:
            raise damaged(file, f"{name} reaches past the end of its storage")
        tensors[name] = tensor
    return tensors


def _big_endian(file: str) -> ZooError:
    return ZooError(f"{file} was saved on a big-endian machine", "save it again as safetensors")
