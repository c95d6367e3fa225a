"""How many threads this process has CPUs for. Runtimes count the host's, even in a container."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")
_CPUS = Path("/sys/devices/system/cpu")


def thread_limit() -> int:
    """The cores that affinity and cgroup quotas leave this process, or 0 if it has them all."""
    everything = range(os.cpu_count() or 1)
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else everything
    limit = min([len(allowed), *_quotas()])
    if limit >= len(everything):
        return 0
    return min(limit, len({_core_of(cpu) for cpu in allowed}))


def _core_of(cpu: int) -> str:
    """Runtimes start one thread for the CPUs that share a core."""
    try:
        return (_CPUS / f"cpu{cpu}/topology/thread_siblings_list").read_text()
    except OSError:
        return str(cpu)


def _quotas() -> Iterator[int]:
    """Those of its own group and of each above it. A container sees its own as the root."""
    try:
        lines = _MEMBERSHIP.read_text(errors="replace").splitlines()
    except OSError:
        return
    for line in lines:
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 1 of cgroups has a tree for each controller.
        tree = _GROUPS / "cpu" if controllers else _GROUPS
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # No quota is spelled `max`, or -1.
                text = " ".join((tree / group / file).read_text() for file in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield math.ceil(quota / period)
