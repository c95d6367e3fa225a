"""The backends of a report."""

import importlib.metadata
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from zoo._contract.specs import BackendSpec
from zoo._coverage.cache import ResultCache, code_stamp
from zoo._errors import ZooError
from zoo._host.discovery import DISTRIBUTION, discover
from zoo._host.targets import Choice, choose
from zoo._host.worker import Worker
from zoo._results import BackendInfo
from zoo._running.availability import all_backends, describe_backend


@dataclass(frozen=True)
class Column:
    choice: Choice[BackendSpec]
    info: BackendInfo
    key: object
    """Everything about the backend that a result depends on."""

    @property
    def id(self) -> str:
        return self.info.id


def chosen_backends(given: Iterable[str] | None) -> list[Choice[BackendSpec]]:
    choices = all_backends() if given is None else [choose(BackendSpec, text) for text in given]
    return list({str(choice): choice for choice in choices}.values())


def column_for(worker: Worker, cache: ResultCache, choice: Choice[BackendSpec]) -> Column:
    spec = choice.spec
    installed = [_version(re.split(r"[^\w.-]", text)[0]) for text in spec.requires]
    key: list[object] = [str(choice), code_stamp(spec.target), installed]
    # Starting a runtime takes longer than all the rest of a report that is cached. A built-in
    # one on the CPU is known by its installed version; any other has to be asked.
    if not (spec.device == "cpu" and installed and _is_built_in(spec)):
        with suppress(ZooError):
            key += worker.call(f"starting {choice}", f"{__name__}:identify", choice)
    info = cache.get(key, BackendInfo)
    if info is None:
        info = describe_backend(worker, choice)
        if info.available:
            cache.put(key, info)
    return Column(choice, info, [*key, info.version, info.device])


def identify(choice: Choice[BackendSpec]) -> list[str | None]:
    """Runs in a worker."""
    from zoo._running.loading import Runtime

    runtime = Runtime(choice)
    return [runtime.version, runtime.device]


def _version(distribution: str) -> str | None:
    """From the name of its metadata folder, since parsing the metadata is slow."""
    with suppress(importlib.metadata.PackageNotFoundError):
        found = importlib.metadata.distribution(distribution)
        return str(getattr(found, "_path", None) or found.version)
    return None


def _is_built_in(spec: BackendSpec) -> bool:
    own = (plugin for plugin in discover().loaded if plugin.distribution == DISTRIBUTION)
    return any(spec.name in plugin.provides.get("backend", ()) for plugin in own)
