"""The backends of a report."""

import re
from contextlib import suppress
from dataclasses import dataclass

from zoo._contract.specs import BackendSpec
from zoo._coverage.cache import ResultCache, code_stamp
from zoo._coverage.machine import machine_stamp
from zoo._errors import ZooError
from zoo._host.discovery import discover
from zoo._host.requirements import installed_as
from zoo._host.targets import Choice
from zoo._host.worker import Worker
from zoo._results import BackendInfo
from zoo._running.availability import describe_backend, is_absent


@dataclass(frozen=True)
class Column:
    choice: Choice[BackendSpec]
    info: BackendInfo
    key: object
    """Everything about the backend that a result depends on."""

    @property
    def id(self) -> str:
        return self.info.id


def column_for(worker: Worker, cache: ResultCache, choice: Choice[BackendSpec]) -> Column:
    spec = choice.spec
    installed = [_versions(re.split(r"[^\w.-]", text)[0]) for text in spec.requires]
    key: list[object] = [str(choice), code_stamp(spec.target), installed]
    # Starting a runtime takes longer than all the rest of a report that is cached. A built-in
    # one is known by its installed version, and by the machine's drivers where it needs a GPU.
    # Any other has to be asked.
    known = bool(installed) and discover().is_built_in(spec)
    if not known:
        with suppress(ZooError):
            key += worker.call(f"starting {choice}", f"{__name__}:identify", choice)
    on_gpu = known and spec.device != "cpu"
    # A restart changes the stamp, and is no reason to measure the models again.
    info_key = [*key, machine_stamp()] if on_gpu else key
    info = cache.get(info_key, BackendInfo)
    if info is None:
        info = describe_backend(worker, choice)
        if info.available or (on_gpu and is_absent(info)):
            cache.put(info_key, info)
    return Column(choice, info, [*key, info.version, info.device])


def identify(choice: Choice[BackendSpec]) -> list[str | None]:
    """Runs in a worker."""
    from zoo._running.loading import Runtime

    runtime = Runtime(choice)
    return [runtime.version, runtime.device]


def _versions(distribution: str) -> list[str]:
    """From the names of the metadata folders, since parsing the metadata is slow."""
    builds = installed_as(distribution)
    return [str(getattr(found, "_path", None) or found.version) for found in builds]
