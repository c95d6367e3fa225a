"""A backend that loads an exporter's files: exporting for it, and keeping the exports.

Only a stored graph's are kept, in `cache/exports/OBJECT-SETTING-SIZES/`. Probes do not recur.
"""

import os
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from zoo._base.hashes import file_hash, value_hash
from zoo._base.scratch import delete, scratch_folder
from zoo._graph.signature import inputs_of
from zoo._plugins.choice import Choice
from zoo._plugins.discovery import discover
from zoo._plugins.versions import installation_of
from zoo._types.backends import Backend, Session
from zoo._types.exporters import ExportRequest
from zoo._types.model import DimRange
from zoo._types.specs import ExporterSpec

# Generation meets new sizes at each token, and each export holds all the weights.
_MOST_LOADED = 3
_MOST_KEPT = 16

_Sizes = tuple[tuple[str, DimRange], ...]


class ExportedSession:
    """With `fixed_sizes`, the graph is exported for the sizes of each run that brings new ones."""

    def __init__(
        self, graph: Path, exporter: Choice[ExporterSpec], backend: Backend, version: str | None
    ) -> None:
        self._graph, self._exporter, self._backend = graph, exporter, backend
        self._setting = [str(exporter), installation_of(exporter.spec), version, discover().loaded]
        self._loaded: dict[_Sizes, tuple[Session, ExitStack]] = {}
        """The one that was used last comes last."""
        self._turn = threading.Lock()
        fixed = exporter.spec.fixed_sizes
        self._axes = {
            (info.name, axis): dim or f"{info.name}_dim{axis}"
            for info in inputs_of(graph)
            for axis, dim in enumerate(info.shape or ())
            if not isinstance(dim, int) and (dim or fixed)
        }
        self._only: Session | None = None
        if not (fixed and self._axes):
            self._only = self._session_for(dict.fromkeys(self._axes.values(), DimRange(0)))

    def run(self, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        if self._only is not None:
            return self._only.run(inputs)
        sizes = {dim: np.shape(inputs[name])[axis] for (name, axis), dim in self._axes.items()}
        with self._turn:  # Another thread's sizes could close the session in use.
            return self._session_for({dim: DimRange(n, n) for dim, n in sizes.items()}).run(inputs)

    def placement(self) -> Mapping[str, str]:
        return self._ask_the_latest("placement") or {}

    def device_memory(self) -> int | None:
        peak: int | None = self._ask_the_latest("device_memory")
        return peak

    def close(self) -> None:
        self._only = None
        self._keep_loaded(0)

    def _ask_the_latest(self, method: str) -> Any:
        session, _ = next(reversed(self._loaded.values()), (None, None))
        return getattr(session, method, lambda: None)()

    def _session_for(self, dims: dict[str, DimRange]) -> Session:
        if (key := tuple(dims.items())) not in self._loaded:
            self._keep_loaded(_MOST_LOADED - 1)
            with ExitStack() as cleanup:
                session = self._backend.load(self._exported(dims, cleanup))
                cleanup.callback(getattr(session, "close", lambda: None))
                self._loaded[key] = session, cleanup.pop_all()
        self._loaded[key] = self._loaded.pop(key)
        return self._loaded[key][0]

    def _keep_loaded(self, count: int) -> None:
        while len(self._loaded) > count:
            # The session goes first, since the runtime may have mapped the files.
            self._loaded.pop(next(iter(self._loaded)))[1].close()

    def _exported(self, dims: dict[str, DimRange], cleanup: ExitStack) -> Path:
        place = _place_for(self._graph, self._setting, dims)
        if place is not None and (kept := _found_in(place)) is not None:
            return kept
        room = _room_beside(place, cleanup) if place is not None else None
        folder = (room or cleanup.enter_context(scratch_folder())) / "files"
        folder.mkdir()
        request = ExportRequest(graph=self._graph, folder=folder, name=self._graph.stem, dims=dims)
        path = Path(self._exporter.create().export(request))
        if place is not None and room is not None and path.is_relative_to(folder):
            with suppress(OSError):  # Another process was first.
                return _keep(path, room, place)
        return path


class _Index(msgspec.Struct):
    main: str
    hashes: dict[str, str]


def _place_for(graph: Path, setting: object, dims: Mapping[str, DimRange]) -> Path | None:
    stored = graph.absolute().parent
    if stored.parent.name != "objects" or not (stored.parents[1] / "store.lock").exists():
        return None
    hashes = (value_hash(key)[:16] for key in ([graph.name, setting], dims))
    return stored.parents[1] / "cache" / "exports" / "-".join([stored.name, *hashes])


def _found_in(place: Path) -> Path | None:
    """A damaged export is deleted."""
    if not place.exists():
        return None
    with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
        index = msgspec.json.decode((place / "index.json").read_bytes(), type=_Index)
        is_whole = all(file_hash(place / name) == known for name, known in index.hashes.items())
        if is_whole and (place / index.main).exists():
            with suppress(OSError):
                os.utime(place)  # What has not been used for long is freed.
            return place / index.main
    delete(place)
    return None


def _room_beside(place: Path, cleanup: ExitStack) -> Path | None:
    """None if the store is read-only, or has enough sizes of this export."""
    with suppress(OSError):
        place.parent.mkdir(parents=True, exist_ok=True)
        if len(list(place.parent.glob(place.name.rpartition("-")[0] + "-*"))) < _MOST_KEPT:
            return cleanup.enter_context(scratch_folder(place.parent))
    return None


def _keep(path: Path, room: Path, place: Path) -> Path:
    files = (file for file in room.rglob("*") if file.is_file())
    hashes = {file.relative_to(room).as_posix(): file_hash(file) for file in files}
    index = _Index(path.relative_to(room).as_posix(), hashes)
    (room / "index.json").write_bytes(msgspec.json.encode(index))
    return room.rename(place) / index.main
