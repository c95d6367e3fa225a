"""One item of the user's data, and a file that carries such items to a worker."""

import io
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import msgspec
from msgspec.msgpack import Ext

from zoo._base.errors import ZooError

ARGUMENTS = ("text", "text_pair", "image", "audio", "messages")
SPOOL_SUFFIX = ".zoo-items"

_PATH, _ARRAY, _PICTURE = range(3)
_LENGTH_BYTES = 4


@dataclass(frozen=True)
class Datum:
    place: str
    """Such as `reviews.csv, line 7`."""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """Those of `predict` that are in `ARGUMENTS`. Paths are absolute."""
    inputs: Mapping[str, Any] | None = None
    """In place of arguments, a row of the graph's inputs, with its batch axis."""
    fault: ZooError | None = None
    """Why it cannot be used. The message starts with its place."""
    extras: Mapping[str, Any] = field(default_factory=dict)
    """Its other keys or columns. Those that name a setting of the task are used."""
    folder: Path | None = None
    """Where its paths start."""

    def path_of(self, name: str | os.PathLike[str]) -> Path | str:
        """An address stays as it is, for the task to refuse."""
        if isinstance(name, str) and "://" in name:
            return name
        start = self.folder or Path.cwd()
        path = start / os.path.expanduser(name)  # noqa: PTH111 - it never raises
        as_meant = start / os.fspath(name).strip().replace("\\", "/")
        return as_meant if not os.path.exists(path) and os.path.exists(as_meant) else path  # noqa: PTH110


def bad(place: str, flaw: str, hint: str | None) -> Datum:
    return Datum(place, fault=ZooError(f"{place}: {flaw}", hint))


def plain_extras(datum: Datum) -> dict[str, Any]:
    """Those that may be a setting. What else an item carries along may be unable to travel."""
    plain = (str, numbers.Real, list, tuple)
    return {key: value for key, value in datum.extras.items() if isinstance(value, plain)}


def write_spool(path: Path, data: Iterable[Datum]) -> None:
    """MessagePack, since any file may be named as data, and a pickle would run its code."""
    with path.open("wb") as file:
        for datum in data:
            try:
                packed = _packed(datum)
            except (TypeError, ValueError, OSError, OverflowError, RuntimeError) as error:
                hint = "give texts, paths, bytes, arrays or PIL's pictures"
                packed = _packed(bad(datum.place, f"it cannot be read: {error}", hint))
            file.write(len(packed).to_bytes(_LENGTH_BYTES) + packed)


def read_spool(file: IO[bytes]) -> Iterator[Datum]:
    while length := int.from_bytes(file.read(_LENGTH_BYTES)):
        try:
            fields = msgspec.msgpack.decode(file.read(length), ext_hook=_from_extension)
            place, arguments, inputs, fault, extras, folder = fields
        except (ValueError, TypeError) as error:
            raise ZooError(f"{file.name} is damaged: {error}", "give the data again") from error
        yield Datum(place, arguments, inputs, fault and ZooError(*fault), extras, folder)


def _packed(datum: Datum) -> bytes:
    fault = datum.fault and (datum.fault.message, datum.fault.hint)
    fields = (datum.place, datum.arguments, datum.inputs, fault, plain_extras(datum), datum.folder)
    return msgspec.msgpack.encode(fields, enc_hook=_as_extension)


def _as_extension(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return Ext(_PATH, os.fsencode(value))
    if isinstance(value, str):
        return str(value)
    if hasattr(value, "getbands"):
        kept = {key: value.info[key] for key in ("exif", "transparency") if key in value.info}
        fields = (value.mode, value.size, value.tobytes(), value.getpalette(), kept)
        return Ext(_PICTURE, msgspec.msgpack.encode(fields))
    if not hasattr(value, "__array__"):
        raise TypeError(f"it holds a value of type {type(value).__name__}")
    import numpy as np

    if isinstance(value, np.generic):
        return value.item()
    np.save(content := io.BytesIO(), np.asarray(value), allow_pickle=False)
    return Ext(_ARRAY, content.getvalue())


def _from_extension(code: int, content: memoryview) -> Any:
    if code == _PATH:
        return Path(os.fsdecode(bytes(content)))
    if code == _ARRAY:
        import numpy as np

        return np.load(io.BytesIO(content), allow_pickle=False)
    from PIL import Image

    mode, size, pixels, palette, kept = msgspec.msgpack.decode(content)
    picture = Image.frombytes(mode, tuple(size), pixels)
    if palette:
        picture.putpalette(palette)
    picture.info |= {key: tuple(v) if isinstance(v, list) else v for key, v in kept.items()}
    return picture
