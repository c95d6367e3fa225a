"""The backends of a report."""

import re
from dataclasses import dataclass
from pathlib import Path

from zoo._contract.specs import BackendSpec
from zoo._coverage.cache import ResultCache, code_stamp
from zoo._coverage.machine import machine_stamp
from zoo._host.requirements import installed_as
from zoo._host.targets import Choice
from zoo._host.worker import Worker
from zoo._report import ModelResult, OperatorResult
from zoo._results import BackendInfo
from zoo._running.availability import describe_backend, is_absent


@dataclass(frozen=True)
class Column:
    choice: Choice[BackendSpec]
    info: BackendInfo
    key: object
    """Everything about the backend that a result depends on."""
    is_cached: bool = False
    """Results that were measured before under that key may stand for new ones."""

    @property
    def id(self) -> str:
        return self.info.id

    def may_keep(self, result: ModelResult | OperatorResult) -> bool:
        """Whether the next run would give this result again."""
        spec = self.choice.spec
        if spec.device != "cpu":  # A full or wedged device fails in any number of ways.
            return spec.self_contained and result.status in ("ok", "fallback")
        # A time limit or a lack of memory says more about this run than about the backend.
        is_passing = result.status in ("timeout", "unavailable") or "SIGKILL" in str(result.detail)
        return spec.self_contained and not is_passing


def column_for(
    worker: Worker, cache: ResultCache, choice: Choice[BackendSpec], *, cached: bool = True
) -> Column:
    spec = choice.spec
    installed = [_versions(re.split(r"[^\w.-]", text)[0]) for text in spec.requires]
    key: list[object] = [str(choice), code_stamp(spec.target), installed]
    is_cached, on_gpu = cached and spec.self_contained, spec.device != "cpu"
    # Starting a runtime takes longer than all the rest of a report that is cached. A restart
    # changes the machine's stamp, and is no reason to measure the models again.
    info_key = [*key, machine_stamp()] if on_gpu else key
    info = cache.get(info_key, BackendInfo) if is_cached else None
    if info is None:
        info = describe_backend(worker, choice)
        if spec.self_contained and (info.available or (on_gpu and is_absent(info))):
            cache.put(info_key, info)
    return Column(choice, info, [*key, info.version, info.device], is_cached)


def _versions(distribution: str) -> list[str]:
    """From the metadata folders, which are slow to parse, and new after each installation."""
    return [
        f"{path} {path.stat().st_mtime_ns}" if isinstance(path, Path) else found.version
        for found in installed_as(distribution)
        for path in [getattr(found, "_path", None)]
    ]
