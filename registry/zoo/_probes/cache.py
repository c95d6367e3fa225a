"""Results that were measured before, and the backends whose results may be kept."""

import os
import platform
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from zoo._base.documents import FORMAT, replace_file
from zoo._base.errors import Broken, ZooError
from zoo._base.hashes import value_hash
from zoo._plugins.choice import Choice
from zoo._plugins.discovery import discover
from zoo._plugins.versions import installation_of
from zoo._runtime.availability import found_for, start_backend
from zoo._runtime.backend import Runtime
from zoo._store.store import Store
from zoo._types.results import BackendInfo, Status
from zoo._types.specs import BackendSpec
from zoo._worker.worker import Worker

T = TypeVar("T")

_VARIABLES = ("CUDA_", "NVIDIA_", "HIP_", "ROCR_", "VK_", "MESA_", "DRI_", "ORT_WEBGPU_", "LD_")
_TEXTS = ("/proc/sys/kernel/random/boot_id", "/proc/driver/nvidia/version")
_DEVICES = ("nvidia*", "dri/*", "dxg", "kfd")
_INSTALLED = (
    "/etc/ld.so.cache",
    "/etc/vulkan/icd.d",
    "/etc/xdg/vulkan/icd.d",
    "/usr/share/vulkan/icd.d",
    "/usr/local/share/vulkan/icd.d",
    "~/.config/vulkan/icd.d",
    "~/.local/share/vulkan/icd.d",
    "$SystemRoot/System32/DriverStore/FileRepository",
)


class _Kept(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    checksum: int
    """A flipped bit must not become another result."""
    value: msgspec.Raw


class ResultCache:
    """A damaged or unwritable cache only costs time."""

    def __init__(self, store: Store) -> None:
        self._folder = store.cache / "coverage"
        # zoo's own version and its plugins' decide how probes are cut and which fixes exist.
        self._setting = discover().loaded

    def get(self, key: object, kind: type[T]) -> T | None:
        with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            kept = msgspec.json.decode(self._path(key).read_bytes(), type=_Kept)
            if kept.checksum == zlib.crc32(kept.value):
                return msgspec.json.decode(kept.value, type=kind)
        return None

    def put(self, key: object, value: object) -> None:
        raw = msgspec.Raw(msgspec.json.encode(value))
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            kept = _Kept(checksum=zlib.crc32(raw), value=raw)
            replace_file(self._path(key), msgspec.json.encode(kept))

    def _path(self, key: object) -> Path:
        return self._folder / f"{value_hash([self._setting, key])}.json"


@dataclass(frozen=True)
class InstalledBackend:
    """A backend with its options, as one machine has it."""

    choice: Choice[BackendSpec]
    info: BackendInfo
    key: object
    """Everything about the backend that a result depends on."""
    is_cached: bool = False
    """Results that were measured before under that key may stand for new ones."""

    @property
    def id(self) -> str:
        return self.info.id

    def may_keep(self, status: Status) -> bool:
        """Whether the next run would give this status again, if nothing troubled the machine."""
        spec = self.choice.spec
        if spec.device != "cpu":  # A full or wedged device fails in any number of ways.
            return spec.self_contained and status in ("ok", "fallback")
        # A time limit says more about this run than about the backend.
        return spec.self_contained and status not in ("timeout", "unavailable")


def installed_backend(
    worker: Worker, cache: ResultCache, choice: Choice[BackendSpec], *, cached: bool = True
) -> InstalledBackend:
    spec = choice.spec
    key: list[object] = [str(choice), *installation_of(spec)]
    is_cached, on_gpu = cached and spec.self_contained, spec.device != "cpu"
    if spec.finder:
        with suppress(ZooError):
            key.append(found_for(spec))
    key_tells_version = bool(spec.requires or spec.finder)
    if is_cached and not key_tells_version:
        with suppress(ZooError):
            key.append(worker.call(f"starting {choice}", _identity_of, choice))
    # Starting a runtime takes longer than all the rest of a report that is cached. A restart
    # changes the machine's stamp, and is no reason to measure the models again.
    info_key = [*key, machine_stamp()] if on_gpu else key
    info = cache.get(info_key, BackendInfo) if is_cached and key_tells_version else None
    if info is None:
        info, error = start_backend(worker, choice)
        if spec.self_contained and (error is None or (on_gpu and _is_absent(error))):
            cache.put(info_key, info)
    return InstalledBackend(choice, info, [*key, info.version, info.device], is_cached)


def _identity_of(choice: Choice[BackendSpec]) -> list[str | None]:
    """Runs in a worker."""
    runtime = Runtime(choice)
    return [runtime.version, runtime.device]


def _is_absent(error: ZooError) -> bool:
    """It said what the machine lacks. A failed run may only mean that the GPU was full."""
    return error.hint is not None and error.trouble is None and not isinstance(error, Broken)


def machine_stamp() -> list[object]:
    variables = {name: text for name, text in os.environ.items() if name.startswith(_VARIABLES)}
    named = [part for text in variables.values() for part in text.split(os.pathsep) if part]
    devices = sorted(path for pattern in _DEVICES for path in Path("/dev").glob(pattern))
    return [
        [platform.node(), platform.version()],
        sorted(variables.items()),
        [[str(path), os.access(path, os.R_OK | os.W_OK)] for path in devices],
        list(_traces([*_INSTALLED, *sorted(named)])),
    ]


def _traces(paths: list[str]) -> Iterator[object]:
    for text in _TEXTS:
        with suppress(OSError):
            yield Path(text).read_text()
    for text in paths:
        with suppress(OSError, RuntimeError):
            yield [text, Path(os.path.expandvars(text)).expanduser().stat().st_mtime_ns]
    # CUDA's libraries are distributions too.
    for folder in sys.path:
        with suppress(OSError):
            yield from sorted(n for n in os.listdir(folder) if n.endswith(".dist-info"))  # noqa: PTH208
